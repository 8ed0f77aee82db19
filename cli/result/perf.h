#ifndef WIREUP_CLI_RESULT_PERF_H
#define WIREUP_CLI_RESULT_PERF_H
struct perf_result {
    int unused;
};
#endif
