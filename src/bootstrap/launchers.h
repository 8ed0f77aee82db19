/* The launchers that wireup knows, and what their variables mean. */
#ifndef WIREUP_BOOTSTRAP_LAUNCHERS_H
#define WIREUP_BOOTSTRAP_LAUNCHERS_H

#include "bootstrap/launcher_env.h"

struct launcher_kind {
    const char *name, *method;
    const char *variable; /* set when it has started us */
    /* Optional: set only by the launcher itself, so it shows how near that is. */
    const char *marker;
    const char *rank, *size;
    bool (*confirm)(const struct settings *settings); /* optional, as is the next */
    void (*locate)(struct launcher_env *env);
    /* Optional: how to make it serve PMI or PMIx, for when its variables name no host. */
    const char *with_pmi;
};

extern const struct launcher_kind launcher_kinds[];
extern const size_t launcher_kind_count;

/* A variable's value, or "". */
const char *env_text(const char *name);

#endif
