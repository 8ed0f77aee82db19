/* What the command line says of where a result goes. */
#ifndef WIREUP_CLI_OUTPUT_OUTPUTS_H
#define WIREUP_CLI_OUTPUT_OUTPUTS_H

enum abridge { ABRIDGE_IF_LARGE, ABRIDGE_ALWAYS, ABRIDGE_NEVER };

/* With ABRIDGE_IF_LARGE, JSON keeps every pair up to this many ranks. */
enum { ABRIDGE_ABOVE_RANKS = 256 };

struct outputs {
    const char *json, *csv, *html; /* paths, or NULL */
    enum abridge abridge;
};

#endif
