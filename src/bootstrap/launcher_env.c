/* Finds the launcher that started this process. A rank inherits the variables of every launcher
 * above it, so the environments of its ancestors must tell which one is nearest. */
#include "bootstrap/launcher_env.h"

#include "util/error.h"
#include "util/text.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- The ancestors ---- */

enum { DEPTH_MAX = 32 };

static bool started_with(long pid, const char *name, const char *value)
{
    size_t capacity = 0, length = strlen(name);
    char path[48], *line = NULL;
    bool found = false;

    snprintf(path, sizeof path, "/proc/%ld/environ", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    while (!found && getdelim(&line, &capacity, '\0', file) > 0)
        found = strncmp(line, name, length) == 0 && line[length] == '=' &&
                strcmp(line + length + 1, value) == 0;
    free(line);
    fclose(file);
    return found;
}

/* The file reads "pid (name) state parent ...", and the name may hold anything. */
pid_t process_parent(long pid)
{
    char path[48], stat[2048];

    snprintf(path, sizeof path, "/proc/%ld/stat", pid);
    const char *end = text_read_file(path, stat, sizeof stat) > 0 ? strrchr(stat, ')') : NULL;
    return end && strlen(end) > 4 ? (pid_t)strtol(end + 4, NULL, 10) : 0;
}

/* How many of this process's ancestors in a row were started with the same value of the variable.
 * An ancestor that /proc does not show ends the row. */
static int ancestry_depth(const char *variable)
{
    const char *value = getenv(variable);
    int depth = 0;

    for (long pid = getppid(); value && depth < DEPTH_MAX && started_with(pid, variable, value);
         pid = process_parent(pid))
        depth++;
    return depth;
}

/* ---- The launcher ---- */

const char *env_value(const char *name)
{
    const char *value = name ? getenv(name) : NULL;

    return value && *value ? value : NULL;
}

const char *env_text(const char *name)
{
    const char *value = env_value(name);

    return value ? value : "";
}

#define PASS_ON(needs) "that takes " needs " too: pass on all of the launcher's variables"
#define BY_HAND(launcher) \
    launcher " does not say where rank 0 is: set WIREUP_RANK, WIREUP_SIZE and WIREUP_ROOT"

/* Variables that show a job of several ranks by a value above `alone`, and why that is not enough
 * for a join. */
static const struct {
    const char *name;
    int alone;
    const char *lack;
} hints[] = {
    {"PMIX_RANK", -1, PASS_ON("PMIX_NAMESPACE")},
    {"OMPI_COMM_WORLD_SIZE", 1, PASS_ON("PMIX_NAMESPACE")},
    {"JSM_NAMESPACE_SIZE", 1, BY_HAND("jsrun without PMIx")},
    {"MV2_COMM_WORLD_SIZE", 1, BY_HAND("mpirun_rsh")},
    {"ALPS_APP_PE", 0, BY_HAND("aprun")},
    {"MP_CHILD", 0, BY_HAND("IBM POE")},
    {"AWS_BATCH_JOB_NODE_INDEX", 0,
     "wireup does not read AWS Batch's variables: set WIREUP_RANK, WIREUP_SIZE and WIREUP_ROOT"},
    {"HOROVOD_SIZE", 1, BY_HAND("horovodrun without MPI")},
    {"PMI_RANK", 0, PASS_ON("PMI_FD or PMI_PORT")},
    {"PMI_SIZE", 1, PASS_ON("PMI_FD or PMI_PORT")},
    {"RANK", 0, PASS_ON("WORLD_SIZE and MASTER_ADDR")},
    {"WORLD_SIZE", 1, PASS_ON("RANK and MASTER_ADDR")},
    {"SLURM_PROCID", 0, PASS_ON("SLURM_STEP_NUM_TASKS and the other variables of a step")},
    {"FLUX_JOB_SIZE", 1, PASS_ON("FLUX_TASK_RANK")},
    {"LWS_GROUP_SIZE", 1, PASS_ON("LWS_WORKER_INDEX")},
    /* A batch script has these too, as 0. Torque sets both, and PBS Professional the second. */
    {"PBS_VNODENUM", 0, BY_HAND("pbsdsh")},
    {"PBS_NODENUM", 0, BY_HAND("pbsdsh")},
};

/* Whether `rival` gives another number of ranks than the launcher whose variables it inherits. */
static bool differs_in_size(const struct launcher_kind *rival, const struct launcher_kind *launcher)
{
    const char *size = env_value(launcher->size);

    if (!size) /* Slurm's PMIx has no such variable of its own */
        size = env_value(launcher->rank ? "SLURM_STEP_NUM_TASKS" : "WIREUP_SIZE");
    return size && env_value(rival->size) && strcmp(size, env_value(rival->size)) != 0;
}

/* Without its marker, a launcher's variable may come from a wrapper that copies such variables, or
 * from a script that starts ranks of its own. The number of ranks tells these apart. */
static bool is_nearer(const struct launcher_kind *rival, const struct launcher_kind *best)
{
    bool marked = env_value(rival->marker);

    return env_value(best->marker) && (marked || differs_in_size(rival, best)) &&
           ancestry_depth(marked ? rival->marker : rival->variable) < ancestry_depth(best->marker);
}

static const struct launcher_kind *innermost(const struct settings *settings)
{
    const struct launcher_kind *best = NULL;

    for (const struct launcher_kind *each = launcher_kinds; each->name; each++) {
        if (!env_value(each->variable) || (each->confirm && !each->confirm(settings)) ||
            (*settings->boot && !*settings->root && strcmp(settings->boot, each->method) != 0))
            continue;
        if (!best || is_nearer(each, best))
            best = each;
    }
    return best;
}

static int check_leftovers(void)
{
    long value;

    for (size_t i = 0; i < COUNT_OF(hints); i++)
        if (text_to_int(env_text(hints[i].name), hints[i].alone + 1L, LONG_MAX, &value))
            return fail(EINVAL,
                        "%s=%ld says that this is one of several ranks, but %s, or set "
                        "WIREUP_BOOT=single to run alone",
                        hints[i].name, value, hints[i].lack);
    return 0;
}

/* Variables that anybody may have exported must not turn each rank of a job into a job of one. */
static int check_alone(const struct launcher_kind *chosen)
{
    long size;

    for (const struct launcher_kind *each = launcher_kinds; each->name; each++)
        if (text_to_int(env_text(each->size), 2, LONG_MAX, &size))
            return fail(EINVAL,
                        "the launchers' variables contradict each other: %s=1, but %s=%ld. Unset "
                        "the wrong one, or set WIREUP_BOOT=single to run alone",
                        chosen->size, each->size, size);
    return 0;
}

static int read_number(const char *name, int least, int *number)
{
    const char *text = env_value(name);
    long value;

    if (!text)
        return 0;
    if (!text_to_int(text, least, RANKS_MAX - 1L + least, &value))
        return fail(EINVAL, "the launcher's variable %s is \"%.40s\", but it takes %d to %d", name,
                    text, least, RANKS_MAX - 1 + least);
    *number = (int)value;
    return 0;
}

static int read_launcher(struct launcher_env *env, const struct launcher_kind *launcher)
{
    int rc;

    env->launcher = launcher->name;
    env->method = launcher->method;
    env->variable = launcher->variable;
    if ((rc = read_number(launcher->rank, 0, &env->rank)) ||
        (rc = read_number(launcher->size, 1, &env->size)))
        return rc;
    if (launcher->rank && env->rank == RANK_UNSET)
        return fail(EINVAL, "%s is set, but %s is not: pass on all of the launcher's variables",
                    launcher->variable, launcher->rank);
    if (env->size && env->rank >= env->size)
        return fail(EINVAL, "the launcher's variables contradict each other: %s=%d, but %s=%d",
                    launcher->rank, env->rank, launcher->size, env->size);
    if (launcher->locate)
        launcher->locate(env);
    return 0;
}

static int check_host(struct launcher_env *env, const struct launcher_kind *launcher,
                      const struct settings *settings)
{
    int size = env->size ? env->size : settings->size;

    if (*env->host || *settings->root)
        return 0;
    if (size == 1)
        text_copy(env->host, sizeof env->host, "localhost");
    else if (launcher->with_pmi)
        return fail(EINVAL,
                    "%s has started this process as rank %d, but does not say where rank 0 is: "
                    "start the ranks with %s. Or set WIREUP_ROOT to host:port%s, or "
                    "WIREUP_BOOT=single to run alone",
                    launcher->name, env->rank, launcher->with_pmi,
                    size ? "" : " and WIREUP_SIZE to the number of ranks");
    return 0;
}

int launcher_env_detect(struct launcher_env *env, const struct settings *settings)
{
    bool by_hand = *settings->root && settings->rank != RANK_UNSET;

    *env = (struct launcher_env){.rank = RANK_UNSET};
    if (by_hand || strcmp(settings->boot, "single") == 0)
        return 0;
    const struct launcher_kind *launcher = innermost(settings);
    if (!launcher)
        return *settings->boot ? 0 : check_leftovers();
    int rc = read_launcher(env, launcher);
    if (rc == 0 && env->size == 1 && !env_value(launcher->marker))
        rc = check_alone(launcher);
    return rc < 0 ? rc : check_host(env, launcher, settings);
}

/* An ancestor that already has this rank's number is only a wrapper, such as a shell. */
pid_t launcher_pid(void)
{
    int wrappers = INT_MAX;

    for (const struct launcher_kind *each = launcher_kinds; each->name; each++) {
        const char *rank = each->rank ? each->rank : "WIREUP_RANK";
        if (env_value(each->marker) && env_value(rank)) {
            int depth = ancestry_depth(rank);
            wrappers = depth < wrappers ? depth : wrappers;
        }
    }
    if (wrappers == INT_MAX)
        wrappers = ancestry_depth(env_value("WIREUP_RANK") ? "WIREUP_RANK" : "RANK");
    pid_t pid = getppid();
    for (; wrappers > 0 && pid > 0; wrappers--)
        pid = process_parent(pid);
    return pid > 1 ? pid : 0; /* every process descends from pid 1 */
}
