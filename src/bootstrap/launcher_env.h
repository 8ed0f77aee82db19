/* What the environment says of the launcher that started this process. */
#ifndef WIREUP_BOOTSTRAP_LAUNCHER_ENV_H
#define WIREUP_BOOTSTRAP_LAUNCHER_ENV_H

#include "util/address.h"
#include "util/settings.h"

struct launcher_env {
    const char *launcher;       /* for messages; NULL if there is none */
    const char *method;         /* the boot method that serves it */
    const char *variable;       /* the variable by which it was known */
    int rank, size;             /* RANK_UNSET and 0 where its variables do not say */
    int likely_size;            /* where `size` is 0, and only its server would know for sure */
                                /* Where variables are all that the launcher gives: */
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

#endif
