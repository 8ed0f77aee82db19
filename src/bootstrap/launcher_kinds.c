/* The launchers that wireup knows, and what each one's variables mean. */
#include "bootstrap/launcher_env.h"

#include "bootstrap/run_server.h"
#include "util/text.h"

#include <netdb.h>
#include <stdlib.h>
#include <unistd.h>

#define SLURM_SPECIAL_STEPS 0xfffffff0LL /* the batch script, salloc's shell and the like */

static bool confirm_torch(const struct settings *settings)
{
    return env_value("WORLD_SIZE") && (env_value("MASTER_ADDR") || *settings->root);
}

static bool confirm_slurm(const struct settings *settings)
{
    long long step = strtoll(env_text("SLURM_STEP_ID"), NULL, 10);

    (void)settings;
    return step >= 0 && step < SLURM_SPECIAL_STEPS;
}

/* The first name of a list such as "r[2-3]n[01-04,07],x9". */
static void first_host(const char *list, char host[HOST_TEXT_MAX])
{
    while (*list && *list != ',') {
        size_t length = *list == '[' ? strcspn(list + 1, ",-]") : strcspn(list, ",[");
        text_append(host, HOST_TEXT_MAX, "%.*s", (int)length, list + (*list == '['));
        list += *list == '[' ? strcspn(list, "]") : length;
        list += *list == ']';
    }
}

static void name_slurm_step(struct launcher_env *env)
{
    text_append(env->job, sizeof env->job, "slurm %s %s %s %s", env_text("SLURM_CLUSTER_NAME"),
                env_text("SLURM_JOB_ID"), env_text("SLURM_STEP_ID"),
                env_text("SLURM_RESTART_COUNT"));
}

static void locate_slurm(struct launcher_env *env)
{
    bool one_node = strcmp(env_text("SLURM_STEP_NUM_NODES"), "1") == 0;

    name_slurm_step(env);
    /* Under --distribution=arbitrary, only rank 0 knows that it is not on the first node. */
    if (env->rank > 0 || strtol(env_text("SLURM_NODEID"), NULL, 10) == 0)
        first_host(one_node ? "localhost" : env_text("SLURM_STEP_NODELIST"), env->host);
}

/* The run id may be the word "none", but two live jobs cannot share PyTorch's port. The restart
 * count is no part of the name, since each host's torchrun counts only its own workers' failures.
 */
static void locate_torch(struct launcher_env *env)
{
    const char *host = env_text("MASTER_ADDR");
    long port = 0, local_size;

    host += *host == '[';
    text_append(env->host, sizeof env->host, "%.*s", (int)strcspn(host, "]"), host);
    env->host_is_named = true;
    if (text_to_int(env_text("LOCAL_WORLD_SIZE"), 1, RANKS_MAX, &local_size))
        env->local_size = (int)local_size;
    text_append(env->job, sizeof env->job, "torch %s %s", env_text("MASTER_PORT"),
                env_text("TORCHELASTIC_RUN_ID"));
    /* A wrapper that copies srun's variables may give every job one port, which nobody binds. */
    if (!env_value("TORCHELASTIC_RUN_ID") &&
        strcmp(env_text("WORLD_SIZE"), env_text("SLURM_STEP_NUM_TASKS")) == 0)
        name_slurm_step(env);
    if (text_to_int(env_text("MASTER_PORT"), 1, 65535, &port))
        env->avoid_port = (int)port;
}

/* Whether `id`, which is "JOB.STEP", names an earlier step, from which this one was started. */
static bool is_outer_step(const char *id)
{
    const char *job = env_value("SLURM_JOB_ID"), *step = env_value("SLURM_STEP_ID");

    return id && job && step && strncmp(id, job, strlen(job)) == 0 && id[strlen(job)] == '.' &&
           strtoll(id + strlen(job) + 1, NULL, 10) != strtoll(step, NULL, 10);
}

/* "JOB.STEP" if the PMIx server is Slurm's; else NULL. */
static const char *step_of_pmix(void)
{
    static const char prefix[] = "slurm.pmix.";
    const char *name = env_text("PMIX_NAMESPACE");

    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

static bool confirm_pmix(const struct settings *settings)
{
    (void)settings;
    return !is_outer_step(step_of_pmix());
}

/* Slurm's PMIx gives the size only to those who join, but the step's variables have it. */
static void locate_pmix(struct launcher_env *env)
{
    long size;

    text_append(env->job, sizeof env->job, "pmix %s", env_text("PMIX_NAMESPACE"));
    if (step_of_pmix() && text_to_int(env_text("SLURM_STEP_NUM_TASKS"), 1, RANKS_MAX, &size))
        env->likely_size = (int)size;
}

/* Hydra sets MPI_LOCALNRANKS, and leaves an outer step's PMI_JOBID as it is. */
static bool confirm_pmi(const struct settings *settings)
{
    (void)settings;
    return env_value("MPI_LOCALNRANKS") || !is_outer_step(env_value("PMI_JOBID"));
}

static void locate_pmi(struct launcher_env *env)
{
    text_append(env->job, sizeof env->job, "pmi %s", env_text("PMI_JOBID"));
}

/* A pod is called JOB-INDEX, and has the headless Service as its domain. */
static void locate_pod(struct launcher_env *env)
{
    struct addrinfo wanted = {.ai_flags = AI_CANONNAME}, *own;
    char name[HOST_TEXT_MAX] = "";

    if (env_value("MASTER_ADDR")) {
        locate_torch(env);
        return;
    }
    gethostname(name, sizeof name - 1);
    if (getaddrinfo(name, NULL, &wanted, &own) == 0) {
        text_copy(name, sizeof name, own->ai_canonname ? own->ai_canonname : "");
        freeaddrinfo(own);
    }
    size_t end = strcspn(name, ".");
    const char *dash = memrchr(name, '-', end);
    if (!dash || strtol(dash + 1, NULL, 10) != env->rank)
        return;
    text_append(env->host, sizeof env->host, "%.*s-0%s", (int)(dash - name), name, name + end);
    text_append(env->job, sizeof env->job, "pod %.*s", (int)(dash - name), name);
}

/* Each group of a LeaderWorkerSet has a leader of its own, whose index is 0. */
static void locate_leader(struct launcher_env *env)
{
    text_copy(env->host, sizeof env->host, env_text("LWS_LEADER_ADDRESS"));
    text_append(env->job, sizeof env->job, "lws %s", env->host);
}

/* For launchers that can also serve PMI or PMIx, which is the better way to join. */
static bool serves_no_pmi(const struct settings *settings)
{
    return !(env_value("PMIX_NAMESPACE") && confirm_pmix(settings)) &&
           !(env_value("PMI_FD") && confirm_pmi(settings)) && !env_value("PMI_PORT");
}

/* A job's id is unique only within one Flux instance. The path has those of the outer ones. */
static void locate_flux(struct launcher_env *env)
{
    text_append(env->job, sizeof env->job, "flux %s %s", env_text("FLUX_JOB_ID"),
                env_text("FLUX_JOB_ID_PATH"));
    if (strcmp(env_text("FLUX_JOB_NNODES"), "1") == 0)
        text_copy(env->host, sizeof env->host, "localhost");
}

static void locate_pals(struct launcher_env *env)
{
    text_append(env->job, sizeof env->job, "pals %s", env_text("PALS_APID"));
    if (env->size && strtol(env_text("PALS_LOCAL_SIZE"), NULL, 10) == env->size)
        text_copy(env->host, sizeof env->host, "localhost");
}

/* Of two launchers that are equally near, the earlier in this table wins. It is either the better
 * way to join under the same launcher, or the one that is usually started from the other. */
const struct launcher_kind launcher_kinds[] = {
    {"wireup run", "launcher", RUN_CONTACT_VARIABLE, RUN_CONTACT_VARIABLE, NULL, NULL, NULL, NULL,
     NULL},
    {"the PMIx launcher", "pmix", "PMIX_NAMESPACE", "PMIX_NAMESPACE", "PMIX_RANK",
     "OMPI_COMM_WORLD_SIZE", confirm_pmix, locate_pmix, NULL},
    {"the PMI launcher", "pmi1", "PMI_FD", "PMI_FD", "PMI_RANK", "PMI_SIZE", confirm_pmi,
     locate_pmi, NULL},
    {"the PMI launcher", "pmi1", "PMI_PORT", "PMI_PORT", "PMI_ID", NULL, NULL, NULL, NULL},
    {"the launcher", "tcp", "RANK", "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", confirm_torch,
     locate_torch, NULL},
    {"srun", "tcp", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
     confirm_slurm, locate_slurm, "srun --mpi=pmi2"},
    {"Flux", "tcp", "FLUX_TASK_RANK", "FLUX_TASK_RANK", "FLUX_TASK_RANK", "FLUX_JOB_SIZE",
     serves_no_pmi, locate_flux, "flux run -o pmi=simple"},
    {"Cray PALS", "tcp", "PALS_RANKID", "PALS_APID", "PALS_RANKID", "PMI_SIZE", serves_no_pmi,
     locate_pals, "mpiexec --pmi=pmix"},
    {"Kubernetes", "tcp", "JOB_COMPLETION_INDEX", NULL, "JOB_COMPLETION_INDEX", "WORLD_SIZE", NULL,
     locate_pod, NULL},
    {"LeaderWorkerSet", "tcp", "LWS_WORKER_INDEX", NULL, "LWS_WORKER_INDEX", "LWS_GROUP_SIZE", NULL,
     locate_leader, NULL},
    {0},
};
