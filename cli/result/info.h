#ifndef WIREUP_CLI_RESULT_INFO_H
#define WIREUP_CLI_RESULT_INFO_H
struct info_result {
    int unused;
};
#endif
