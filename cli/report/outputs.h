/* What the command line says of where a result goes. */
#ifndef WIREUP_CLI_REPORT_OUTPUTS_H
#define WIREUP_CLI_REPORT_OUTPUTS_H

struct outputs {
    const char *json, *csv; /* paths, or NULL */
};

#endif
