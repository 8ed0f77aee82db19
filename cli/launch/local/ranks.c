/* The ranks on this host. */
#include "launch/local/ranks.h"

#include "launch/local/descendants.h"

#include "util/error.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Pseudo-terminals are few, and shared by the whole host. */
enum { MOST_TERMINALS = 64 };

struct local_rank {
    pid_t pid; /* 0 once it has ended */
    struct rank_output outputs[2];
};

static int number_of(const struct local_ranks *ranks, int index)
{
    return ranks->spec.numbers ? ranks->spec.numbers[index] : index;
}

static void signal_ranks(struct rank_set *set, int number)
{
    const struct local_ranks *ranks = container_of(set, struct local_ranks, set);

    if (!set->any_left || descendants_signal(number))
        return;
    for (int i = 0; i < ranks->started; i++)
        if (ranks->each[i].pid)
            kill(ranks->each[i].pid, number);
}

static void on_child_ended(struct children *children, pid_t pid, int status)
{
    struct local_ranks *ranks = container_of(children, struct local_ranks, children);

    ranks->set.any_left = children_remain();
    for (int i = 0; i < ranks->started; i++) {
        struct local_rank *rank = &ranks->each[i];
        if (rank->pid != pid)
            continue;
        rank->pid = 0;
        ranks->set.running--;
        /* Its last output belongs before any message about its end. */
        rank_output_drain(&rank->outputs[0]);
        rank_output_drain(&rank->outputs[1]);
        ranks->spec.ended(ranks->spec.arg, number_of(ranks, i), status);
        run_server_rank_ended(ranks->server, number_of(ranks, i), spawn_describe_end(status).text);
        return;
    }
}

static void build_environment(struct local_ranks *ranks)
{
    char size[16];

    snprintf(size, sizeof size, "%d", ranks->spec.job_size);
    setenv("WIREUP_SIZE", size, 1);
    setenv(RUN_CONTACT_VARIABLE, run_server_contact(ranks->server), 1);
    unsetenv("WIREUP_RANK");
    size_t count = count_words(environ);
    ranks->environment = allocate(count + 2, sizeof *environ);
    memcpy(ranks->environment, environ, count * sizeof *environ);
    ranks->environment[count] = ranks->rank_variable;
}

static int open_server(struct local_ranks *ranks)
{
    const struct local_spec *spec = &ranks->spec;
    /* A rank costs a socket while it joins, and two pipes. */
    int rc = spawn_make_room(spec->count, "rank", spec->sink ? 3 : 1, &ranks->descriptors);

    if (rc < 0)
        return rc;
    return run_server_open(ranks->poller, spec->log, spec->job_size, spec->token, spec->aggregator,
                           &ranks->server);
}

int local_ranks_open(struct local_ranks *ranks, struct poller *poller,
                     const struct local_spec *spec)
{
    *ranks = (struct local_ranks){.set = {signal_ranks, .unstarted = spec->count},
                                  .spec = *spec,
                                  .poller = poller,
                                  .children.watch.fd = -1};
    ranks->each = allocate((size_t)spec->count, sizeof *ranks->each);
    ranks->dev_null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (ranks->dev_null < 0)
        return fail_errno("cannot open /dev/null");

    int rc = open_server(ranks);
    if (rc < 0 || (rc = cores_choose(&ranks->cores, spec->binding, spec->count)) < 0)
        return rc;
    build_environment(ranks);
    return children_watch(&ranks->children, poller, on_child_ended);
}

void local_ranks_close(struct local_ranks *ranks)
{
    if (ranks->set.any_left) {
        signal_ranks(&ranks->set, SIGKILL);
        descendants_kill();
    }
    for (int i = 0; i < ranks->spec.count; i++) {
        for (int which = 0; which < 2; which++) {
            rank_output_drain(&ranks->each[i].outputs[which]);
            rank_output_close(&ranks->each[i].outputs[which]);
        }
    }
    poller_discard(ranks->poller, &ranks->children.watch);
    run_server_close(ranks->server);
    if (ranks->dev_null >= 0)
        close(ranks->dev_null);
    cores_free(&ranks->cores);
    free(ranks->environment);
    free(ranks->each);
}

static int open_outputs(struct local_ranks *ranks, int index, int standard[3])
{
    const struct local_spec *spec = &ranks->spec;

    for (int fd = STDOUT_FILENO; spec->sink && fd <= STDERR_FILENO; fd++) {
        bool terminal = fd == STDOUT_FILENO && index < MOST_TERMINALS && spec->sink->terminal;
        standard[fd] = rank_output_open(&ranks->each[index].outputs[fd - 1], spec->sink,
                                        number_of(ranks, index), fd, terminal);
        if (standard[fd] < 0)
            return standard[fd];
    }
    return 0;
}

int local_ranks_start_next(struct local_ranks *ranks)
{
    const struct local_spec *spec = &ranks->spec;
    int index = ranks->started, number = number_of(ranks, index);
    struct spawn spawn = {.program = spec->program,
                          .environment = ranks->environment,
                          .standard = {number == 0 ? spec->input : ranks->dev_null, -1, -1},
                          .inherited = run_server_inherited_fd(ranks->server),
                          .cpus = cores_for(&ranks->cores, index),
                          .cpus_size = ranks->cores.set_size,
                          .mask = spec->mask,
                          .descriptors = ranks->descriptors};

    snprintf(ranks->rank_variable, sizeof ranks->rank_variable, "WIREUP_RANK=%d", number);
    int rc = open_outputs(ranks, index, spawn.standard);
    pid_t pid = rc < 0 ? rc : spawn_process(&spawn);
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        if (spawn.standard[fd] >= 0)
            close(spawn.standard[fd]);
    if (pid < 0)
        return pid;
    struct local_rank *rank = &ranks->each[index];
    rank->pid = rank->outputs[0].pid = rank->outputs[1].pid = pid;
    ranks->started++;
    ranks->set.unstarted--;
    ranks->set.running++;
    ranks->set.any_left = true;
    return 0;
}
