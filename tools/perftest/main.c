/* wireup-perftest: one side of one of perftest's six tests. */
#include "perftest/connect.h"
#include "perftest/output.h"
#include "perftest/traffic.h"
#include "perftest_names.h"

#include "util/util.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { WARM_UP_COUNT = 128 };

/* The lowest MTU and number of reads hold, and one side's warm-up needs the other. */
static void share_wishes(struct link *link, struct plan *plan)
{
    peers_tell(&(union note){.wishes = {(double)link->mtu, (double)link->reads, plan->warm_up}});
    peers_hear();
    each_peer(peer) {
        if (peer->note.wishes.mtu >= 256 && peer->note.wishes.mtu < (double)link->mtu)
            link->mtu = (long)peer->note.wishes.mtu;
        if (peer->note.wishes.reads >= 1 && peer->note.wishes.reads < (double)link->reads)
            link->reads = (long)peer->note.wishes.reads;
        plan->warm_up |= peer->note.wishes.warm_up != 0;
    }
}

static struct figures measure(struct link *link, struct pass pass, bool shown)
{
    const struct plan *plan = link->plan;

    if (!plan->latency)
        return bandwidth_measure(link, pass);
    bool samples_here = plan_is_client(plan) && pass.count != UNSET;
    double *samples = samples_here ? allocate((size_t)pass.count, sizeof *samples) : NULL;
    for (long i = 0; samples && i < pass.count; i++)
        samples[i] = 1; /* no page faults while timing */
    struct figures figures = latency_measure(link, pass, samples);
    if (samples && shown && (plan->sorted_samples || plan->unsorted_samples)) {
        if (plan->sorted_samples)
            latency_sort(samples, pass.count);
        output_samples(samples, pass.count);
        output_header(plan);
    }
    free(samples);
    return figures;
}

/* Loss alone is no fault, but a receiver that got nothing is. */
static bool all_heard(const struct row *row)
{
    const struct plan *plan = row->link->plan;
    bool heard = true;

    if (plan->connection != CONNECTION_UD || plan->latency)
        return true;
    each_peer(peer) {
        if ((row->link->receives ? row->figures.arrived : peer->note.figures.arrived) > 0)
            continue;
        say("%s received no datagram: check the switches, the firewall and the MTU between us",
            row->link->receives ? "this side" : peer->name);
        heard = false;
    }
    return heard;
}

static bool reaches(const char *flag, double value, double least)
{
    if (value < least)
        say("the result, %g, is below %s=%g", value, flag, least);
    return value >= least;
}

static bool meets_limits(const struct plan *plan, long size, const struct figures *figures)
{
    bool fast =
        reaches("--limit_bw", output_bandwidth(plan, size, figures->rate), plan->least_bandwidth);

    return reaches("--limit_msgrate", figures->rate / 1e6, plan->least_rate) && fast;
}

/* Complaints come before the row, so that it stays the last line but one. */
static bool run_size(struct link *link, long size)
{
    const struct plan *plan = link->plan;
    struct row row = {link, size, measure(link, (struct pass){size, plan->iterations}, true)};
    bool well = all_heard(&row);

    each_peer(peer)
        well &= meets_limits(plan, size, peer_count > 1 ? &peer->note.figures : &row.figures);
    output_row(&row);
    return well;
}

static bool run(struct link *link)
{
    const struct plan *plan = link->plan;
    bool well = true;

    output_banner(link);
    if (!plan_is_client(plan) || !(plan->sorted_samples || plan->unsorted_samples))
        output_header(plan);
    for (long size = plan->all_sizes ? 2 : link->largest; size <= link->largest; size *= 2) {
        if (plan->warm_up)
            measure(link,
                    (struct pass){size, (long)min_size(WARM_UP_COUNT, (size_t)plan->iterations)},
                    false);
        do
            well &= run_size(link, size);
        while (plan->endless);
    }
    output_end(plan);
    peers_start_together(plan); /* neither side's QPs go while the other still uses its own */
    for (int i = 0; i < peer_count; i++)
        well &= !peers[i].gone;
    return well;
}

/* Soft-iWARP raises it in a send to a side that has just died, which we live to name. A standard
 * output that nobody reads still ends us, as it does any command before `| head`. */
static void on_sigpipe(int number)
{
    struct pollfd output = {.fd = STDOUT_FILENO};
    int code = errno;

    if (poll(&output, 1, 0) > 0 && output.revents & (POLLERR | POLLHUP)) {
        signal(number, SIG_DFL);
        raise(number);
    }
    errno = code;
}

static void catch_sigpipe(void)
{
    struct sigaction action = {.sa_handler = on_sigpipe, .sa_flags = SA_RESTART}, before;

    if (sigaction(SIGPIPE, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
        sigaction(SIGPIPE, &action, NULL);
}

int main(int argc, char **argv)
{
    char **words = perftest_arguments(argv);
    static struct plan plan;
    static struct link link;

    (void)argc;
    if (!words) {
        say("name a test: " PERFTEST_NAMES);
        return STATUS_USAGE;
    }
    catch_sigpipe();
    setvbuf(stdout, NULL, _IOLBF, 0);
    setenv("WIREUP_LOG", "error", false); /* scripts read standard error too */
    plan_read(&plan, words);
    connect_try_port(&plan);
    if (!plan_is_client(&plan))
        output_waiting(&plan);
    peers_meet(&plan);
    link_open(&link, &plan);
    share_wishes(&link, &plan);
    link_connect(&link);
    bool well = run(&link);
    link_close(&link);
    peers_leave();
    if (ferror(stdout)) {
        say("cannot write the results to standard output");
        return STATUS_CANNOT_RUN;
    }
    return well ? STATUS_OK : STATUS_FAULT;
}
