/* The launchers that wireup knows, and what their variables mean. */
#ifndef WIREUP_BOOTSTRAP_LAUNCHERS_H
#define WIREUP_BOOTSTRAP_LAUNCHERS_H

#include "bootstrap/site.h"

struct launcher {
    const char *name, *method;
    const char *sign; /* set when it has started us */
    /* Optional: set only by the launcher itself, so it shows how near that is. */
    const char *marker;
    const char *rank, *size;
    bool (*confirm)(const struct settings *settings); /* optional, as is the next */
    void (*locate)(struct site *site);
    /* Optional: how to make it serve PMI or PMIx, for when its variables name no host. */
    const char *with_pmi;
};

extern const struct launcher launcher_table[];
extern const size_t launcher_count;

/* A variable's value, or "". */
const char *or_blank(const char *name);

#endif
