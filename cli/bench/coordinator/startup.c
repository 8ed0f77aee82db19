/* Where a test's ranks come from, and joining them. */
#include "bench/coordinator/startup.h"

#include "common/terminal.h"
#include "launch/launcher.h"
#include "launch/local/spawn.h"
#include "launch/remote/orders.h"

#include "bootstrap/launcher_env.h"
#include "util/clock.h"
#include "util/error.h"
#include "util/place.h"
#include "util/settings.h"
#include "util/text.h"

#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A test is meant to find dead paths, so it waits for them less than a job would. */
#define PEER_TIMEOUT "10"
/* Seconds more, so that the library's explanation comes before our own time-out. */
#define MARGIN 3.0

struct join_attempt {
    const char *const *settings;
    struct settings loaded;
    wu_job *job;
    int rc;
    char error[ERROR_MAX];
};

/* What the environment says of this process's place in a job. */
struct rank_identity {
    bool is_rank;
    bool launched;  /* and not started by hand */
    int rank, size; /* as in the settings */
};

static struct rank_identity find_identity(void)
{
    struct settings settings;
    struct launcher_env env;

    settings_load(&settings, NULL);
    /* The join will fail and say why. To start ranks instead would make a job of each process. */
    if (launcher_env_detect(&env, &settings) < 0)
        return (struct rank_identity){.is_rank = true, .rank = RANK_UNSET};
    if (env.rank >= 0) {
        int size = env.size ? env.size : env.likely_size;
        return (struct rank_identity){true, true, env.rank, size};
    }
    bool is_rank = env.launcher || settings.rank != RANK_UNSET || *settings.root;
    return (struct rank_identity){is_rank, env.launcher != NULL, settings.rank, settings.size};
}

bool startup_is_rank(const struct options *options)
{
    struct rank_identity identity = find_identity();
    /* Such as the shell of `srun --pty`, whose user asks for a job of their own. */
    bool alone = identity.launched && identity.size == 1;

    return identity.is_rank && !(alone && (options->ranks > 1 || options->hosts.count));
}

void startup_use_allocation(struct options *options)
{
    const char *list = env_value("SLURM_JOB_NODELIST");
    struct host_list nodes = {0};

    if (!list || options->error || options->hosts.count || options->ranks || options->listen ||
        options->join || startup_is_rank(options))
        return;
    if (host_list_parse(&nodes, list) < 0)
        options_refuse(options, "SLURM_JOB_NODELIST: %s. Give --hosts", error_text());
    if (options->error || nodes.count < 2) {
        free(nodes.all);
        return;
    }
    say("testing the %zu nodes of this Slurm job over ssh; where ssh is not allowed, start it "
        "with srun",
        nodes.count);
    options->hosts = nodes;
}

bool startup_has_agent(void)
{
    return env_value(AGENT_SOCKET_VARIABLE);
}

bool startup_prints(void)
{
    struct rank_identity identity = find_identity();

    return !identity.launched || identity.rank <= 0;
}

bool startup_saves(const struct options *options)
{
    int rank = find_identity().rank;

    return options->join || rank == 0 || rank == RANK_UNSET;
}

static void set_default(const char *variable, const char *value)
{
    setenv(variable, value, !env_value(variable));
}

static void set_up_manual_join(struct options *options)
{
    char size[16];

    if (options->listen && options->join)
        options_refuse(options, "give --listen on rank 0 and --join on the others, not both");
    if (options->binding == BIND_CORE)
        options_refuse(options, "--bind is for ranks that wireup starts: use taskset instead");
    spawn_forget_outer_job();
    setenv("WIREUP_ROOT", options->root.text, 1);
    setenv("WIREUP_RANK", options->listen ? "0" : "auto", 1);
    snprintf(size, sizeof size, "%d", options->ranks ? options->ranks : DEFAULT_RANKS);
    if (options->listen || options->ranks)
        setenv("WIREUP_SIZE", size, 1);
}

bool startup_prepare(struct options *options, const struct test *test)
{
    struct settings settings;

    if (options->listen || options->join)
        set_up_manual_join(options);
    if (!options_export_settings(options))
        return false;
    set_default("WIREUP_PEER_TIMEOUT", PEER_TIMEOUT);
    /* A test carries only patterns, and measures the network, not the cipher. */
    set_default("WIREUP_ENCRYPT", "off");
    if (test && test->judges_paths)
        set_default("WIREUP_PATHS", "1");
    if (test && test->allows_absent && !options->join)
        set_default("WIREUP_MIN_SIZE", "1");
    settings_load(&settings, NULL);

    int size = startup_is_rank(options) ? find_identity().size
               : options->ranks         ? options->ranks
                                        : DEFAULT_RANKS;
    if (options->hosts.count && startup_is_rank(options))
        options_refuse(
            options, "--hosts and --hostfile start ranks, but this is a rank already: "
                     "use them without a launcher, --listen or --join. For labels, give --labels");
    if (size && options->ranks && size != options->ranks)
        options_refuse(options, "-n is %d, but this is a rank of a job of %d: leave -n out",
                       options->ranks, size);
    if (size && test && size < test->fewest_ranks)
        options_refuse(options, "this test needs -n to be %d or more, and it is %d",
                       test->fewest_ranks, size);
    if (size && settings.min_size > size)
        options_refuse(options, "bad setting min_size=%d: it takes 1 to the number of ranks, %d",
                       settings.min_size, size);
    return !options->error;
}

struct words startup_host_id(void)
{
    struct place place = place_here();
    char host[HOST_NAME_MAX + 1] = "";
    struct words words;

    /* Without /proc, names are all that there is to go by. */
    if (!place.kernel || !place.net_ns)
        gethostname(host, sizeof host - 1);
    terminal_sanitize(host);
    snprintf(words.text, sizeof words.text, "%" PRIx64 " %" PRIx64 " %s", place.kernel,
             place.net_ns, host);
    return words;
}

bool startup_prefers_shm(void)
{
    struct settings settings;

    return settings_load(&settings, NULL) == 0 && settings.transports[0] == TRANSPORT_SHM;
}

int startup_multicast_buffer(void)
{
    struct settings settings;

    settings_load(&settings, NULL);
    return settings.multicast_buffer;
}

/* As connect=all does, except that a path which does not open is left for the test to report. */
static void try_all_paths(wu_job *job, int64_t join_timeout)
{
    int64_t deadline = clock_after(join_timeout);

    for (int rank = 0; rank < wu_size(job); rank++)
        wu_connect(job, rank, 0);
    for (int rank = 0; rank < wu_size(job); rank++)
        while (wu_connect(job, rank, COORDINATOR_SLICE_MS) == -ETIMEDOUT && clock_now() < deadline)
            continue;
}

static void *run_join(void *arg)
{
    struct join_attempt *join = arg;
    size_t count = join->settings ? count_words((char *const *)join->settings) : 0;
    const char **settings = allocate(count + 4, sizeof *settings);

    for (size_t i = 0; i < count; i++)
        settings[i] = join->settings[i];
    /* A test must report the connection that breaks, and not measure another. */
    if (!getenv("WIREUP_RECONNECT"))
        settings[count++] = "reconnect=off";
    settings[count++] = STARTUP_SEGMENTS_AT_ONCE;
    settings[count] = join->loaded.connect_all ? "connect=lazy" : NULL;
    join->rc = wu_join(settings, &join->job);
    free(settings);
    text_copy(join->error, sizeof join->error, wu_error());
    if (join->rc == 0 && join->loaded.connect_all)
        try_all_paths(join->job, join->loaded.join_timeout);
    return NULL;
}

/* No signal ends wu_join, so it gets a thread that can be left behind. Returns false if it was. */
static bool join_until_signal(struct join_attempt *join)
{
    pthread_t thread;

    if (pthread_create(&thread, NULL, run_join, join) != 0) {
        run_join(join);
        return true;
    }
    while (!interrupt_signal()) {
        int64_t due = clock_read(CLOCK_REALTIME) + COORDINATOR_SLICE_MS * MILLISECOND;
        if (pthread_timedjoin_np(thread, NULL, &(struct timespec){due / SECOND, due % SECOND}) == 0)
            return true;
    }
    pthread_detach(thread);
    return false;
}

bool startup_join(struct coordinator *coordinator, const char *const *settings,
                  struct result *result)
{
    static struct join_attempt join; /* the thread may outlive this call */

    join.settings = settings;
    settings_load(&join.loaded, settings);
    if (!join_until_signal(&join)) {
        if (startup_prints())
            say("interrupted while waiting for the other ranks");
        result_interrupted(result);
        return false;
    }
    if (join.rc < 0) {
        result_fail(result, join.rc == -EINVAL ? STATUS_USAGE : STATUS_CANNOT_RUN, NULL, "%s",
                    join.error);
        return false;
    }
    coordinator_open(coordinator, join.job, in_seconds(join.loaded.peer_timeout) + MARGIN);
    return true;
}
