/* Finds the launcher that started this process, and reads what its variables say. */
#ifndef WIREUP_BOOTSTRAP_LAUNCHER_ENV_H
#define WIREUP_BOOTSTRAP_LAUNCHER_ENV_H

#include "net/address.h"
#include "util/settings.h"

struct launcher_env {
    const char *launcher; /* for messages; NULL if there is none */
    const char *method;   /* the boot method that serves it */
    const char *variable; /* the one by which it was recognised */
    int rank, size;       /* RANK_UNSET and 0 where its variables do not say */
    int likely_size;      /* a guess, where `size` is 0 and only its server knows */

    /* For launchers that give nothing but variables: */
    char host[HOST_TEXT_MAX];   /* rank 0's; may be empty */
    bool host_is_named;         /* by the user, and not by the launcher */
    int local_size;             /* the ranks on this host; 0 if unknown */
    char job[SETTING_TEXT_MAX]; /* tells this job from others, and from its own past */
    int avoid_port;             /* the launcher's own */
};

/* Finds the innermost launcher that the settings allow. Variables that make no sense together give
 * -EINVAL: taking them for a job of one rank would hide the mistake. */
int launcher_env_detect(struct launcher_env *env, const struct settings *settings);

/* The process that started this host's ranks: the launcher's local daemon, or a script. 0 if that
 * is not known. */
pid_t launcher_pid(void);

/* A variable's value; NULL if it is unset or empty. */
const char *env_value(const char *name);

/* The same with "" in place of NULL. */
const char *env_text(const char *name);

/* The parent of any process, according to /proc; 0 if that does not say. */
pid_t process_parent(long pid);

/* ---- The launchers that wireup knows (launcher_kinds.c) ---- */

struct launcher_kind {
    const char *name, *method;
    const char *variable; /* is set when this launcher has started us */
    /* Optional: a variable that only the launcher itself sets, and that wrappers do not copy. */
    const char *marker;
    const char *rank, *size;
    bool (*confirm)(const struct settings *settings); /* optional, like `locate` */
    void (*locate)(struct launcher_env *env);
    /* Optional: how to make it serve PMI or PMIx, for when its variables name no host. */
    const char *with_pmi;
};

extern const struct launcher_kind launcher_kinds[]; /* the last has no name */

#endif
