/* The ranks on this host. */
#include "launch/local/ranks.h"

#include "launch/local/family.h"

#include "util/error.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Pseudo-terminals are few, and shared by the whole host. */
enum { MOST_TERMINALS = 64 };

struct rank {
    pid_t pid; /* 0 once it has ended */
    struct output outputs[2];
};

static int number_of(const struct ranks *ranks, int index)
{
    return ranks->plan.numbers ? ranks->plan.numbers[index] : index;
}

static void signal_ranks(struct crew *crew, int number)
{
    const struct ranks *ranks = container_of(crew, struct ranks, crew);

    if (!crew->any_left || family_signal(number))
        return;
    for (int i = 0; i < ranks->started; i++)
        if (ranks->each[i].pid)
            kill(ranks->each[i].pid, number);
}

static void on_child_ended(struct children *children, pid_t pid, int status)
{
    struct ranks *ranks = container_of(children, struct ranks, children);

    ranks->crew.any_left = children_remain();
    for (int i = 0; i < ranks->started; i++) {
        struct rank *rank = &ranks->each[i];
        if (rank->pid != pid)
            continue;
        rank->pid = 0;
        ranks->crew.running--;
        /* Its last words belong before whatever is said about its end. */
        output_drain(&rank->outputs[0]);
        output_drain(&rank->outputs[1]);
        ranks->plan.ended(ranks->plan.arg, number_of(ranks, i), status);
        launch_rank_ended(ranks->launch, number_of(ranks, i), spawn_describe_end(status).text);
        return;
    }
}

static void build_environment(struct ranks *ranks)
{
    char size[16];

    snprintf(size, sizeof size, "%d", ranks->plan.job_size);
    setenv("WIREUP_SIZE", size, 1);
    setenv(LAUNCH_VARIABLE, launch_ticket(ranks->launch), 1);
    unsetenv("WIREUP_RANK");
    size_t count = count_words(environ);
    ranks->environment = allocate(count + 2, sizeof *environ);
    memcpy(ranks->environment, environ, count * sizeof *environ);
    ranks->environment[count] = ranks->rank_variable;
}

static int open_launch(struct ranks *ranks)
{
    const struct ranks_plan *plan = &ranks->plan;
    /* A rank costs a socket while it joins, and two pipes. */
    int rc = spawn_make_room(plan->count, "rank", plan->sink ? 3 : 1, &ranks->descriptors);

    if (rc < 0)
        return rc;
    return plan->numbers ? launch_open_branch(ranks->poller, plan->log, plan->job_size, plan->token,
                                              plan->head, &ranks->launch)
                         : launch_open(ranks->poller, plan->log, plan->job_size, &ranks->launch);
}

int ranks_open(struct ranks *ranks, struct poller *poller, const struct ranks_plan *plan)
{
    *ranks = (struct ranks){.crew = {signal_ranks, .unstarted = plan->count},
                            .plan = *plan,
                            .poller = poller,
                            .children.watch.fd = -1};
    ranks->each = allocate((size_t)plan->count, sizeof *ranks->each);
    ranks->nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (ranks->nothing < 0)
        return fail_errno("cannot open /dev/null");

    int rc = open_launch(ranks);
    if (rc < 0 || (rc = cores_choose(&ranks->cores, plan->binding, plan->count)) < 0)
        return rc;
    build_environment(ranks);
    return children_watch(&ranks->children, poller, on_child_ended);
}

void ranks_close(struct ranks *ranks)
{
    if (ranks->crew.any_left) {
        signal_ranks(&ranks->crew, SIGKILL);
        family_kill();
    }
    for (int i = 0; i < ranks->plan.count; i++) {
        for (int which = 0; which < 2; which++) {
            output_drain(&ranks->each[i].outputs[which]);
            output_close(&ranks->each[i].outputs[which]);
        }
    }
    poller_discard(ranks->poller, &ranks->children.watch);
    launch_close(ranks->launch);
    if (ranks->nothing >= 0)
        close(ranks->nothing);
    cores_free(&ranks->cores);
    free(ranks->environment);
    free(ranks->each);
}

static int open_outputs(struct ranks *ranks, int index, int standard[3])
{
    const struct ranks_plan *plan = &ranks->plan;

    for (int fd = STDOUT_FILENO; plan->sink && fd <= STDERR_FILENO; fd++) {
        bool terminal = fd == STDOUT_FILENO && index < MOST_TERMINALS && plan->sink->terminal;
        standard[fd] = output_open(&ranks->each[index].outputs[fd - 1], plan->sink,
                                   number_of(ranks, index), fd, terminal);
        if (standard[fd] < 0)
            return standard[fd];
    }
    return 0;
}

int ranks_start_next(struct ranks *ranks)
{
    const struct ranks_plan *plan = &ranks->plan;
    int index = ranks->started, number = number_of(ranks, index);
    struct spawn spawn = {.program = plan->program,
                          .environment = ranks->environment,
                          .standard = {number == 0 ? plan->input : ranks->nothing, -1, -1},
                          .inherited = launch_door(ranks->launch),
                          .cpus = cores_for(&ranks->cores, index),
                          .cpus_size = ranks->cores.set_size,
                          .mask = plan->mask,
                          .descriptors = ranks->descriptors};

    snprintf(ranks->rank_variable, sizeof ranks->rank_variable, "WIREUP_RANK=%d", number);
    int rc = open_outputs(ranks, index, spawn.standard);
    pid_t pid = rc < 0 ? rc : spawn_process(&spawn);
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        if (spawn.standard[fd] >= 0)
            close(spawn.standard[fd]);
    if (pid < 0)
        return pid;
    struct rank *rank = &ranks->each[index];
    rank->pid = rank->outputs[0].pid = rank->outputs[1].pid = pid;
    ranks->started++;
    ranks->crew.unstarted--;
    ranks->crew.running++;
    ranks->crew.any_left = true;
    return 0;
}
