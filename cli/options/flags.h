/* The tables of flags, which serve both the parser and the help. */
#ifndef WIREUP_CLI_OPTIONS_FLAGS_H
#define WIREUP_CLI_OPTIONS_FLAGS_H

#include "options/options.h"

#define A_TIME "a time such as 5 (seconds), 20us, 500ms or 2m"

/* What a flag does: it calls `set`, or else stores its value in one member of the options. */
struct flag_action {
    bool (*set)(struct options *options, const char *value);
    enum { STORE_SWITCH, STORE_TIME, STORE_RATE, STORE_FILE } kind;
    size_t offset;
};

#define CALLS(function)   \
    {                     \
        .set = (function) \
    }
#define STORES(what, member)                                 \
    {                                                        \
        NULL, STORE_##what, offsetof(struct options, member) \
    }

struct flag {
    const char *name;
    const char *value; /* its name in the help; in brackets if optional; NULL for a switch */
    enum option_group group;
    struct flag_action action;
    const char *meaning;
    const char *choices;
};

/* Each ends with a row that has no name, and is listed in options.c. */
extern const struct flag rank_flags[], test_flags[], multicast_flags[], report_flags[];

/* The index of `word` among NULL-terminated `names`, or -1. */
int find_word(const char *const *names, const char *word);

#endif
