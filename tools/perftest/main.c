/* wireup-perftest: one side of one of perftest's six tests. */
#include "common/perftest_names.h"
#include "perftest/context.h"
#include "perftest/output.h"
#include "perftest/traffic.h"

#include "util/util.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { WARM_UP_COUNT = 128 };

/* Both sides use the lowest MTU and number of reads, and warm up if either asks to. */
static void negotiate(struct perftest_context *ctx, struct perftest_params *params)
{
    remotes_send(&(union control_message){
        .proposal = {(double)ctx->mtu, (double)ctx->reads, params->warm_up}});
    remotes_receive();
    each_remote(remote)
    {
        if (remote->message.proposal.mtu >= 256 && remote->message.proposal.mtu < (double)ctx->mtu)
            ctx->mtu = (long)remote->message.proposal.mtu;
        if (remote->message.proposal.reads >= 1 &&
            remote->message.proposal.reads < (double)ctx->reads)
            ctx->reads = (long)remote->message.proposal.reads;
        params->warm_up |= remote->message.proposal.warm_up != 0;
    }
}

static struct pass_result measure(struct perftest_context *ctx, struct perftest_pass pass,
                                  bool shown)
{
    const struct perftest_params *params = ctx->params;

    if (!params->latency)
        return bandwidth_measure(ctx, pass);
    bool samples_here = runs_as_client(params) && pass.count != UNSET;
    double *samples = samples_here ? allocate((size_t)pass.count, sizeof *samples) : NULL;
    for (long i = 0; samples && i < pass.count; i++)
        samples[i] = 1; /* no page faults while timing */
    struct pass_result result = latency_measure(ctx, pass, samples);
    if (samples && shown && (params->sorted_samples || params->unsorted_samples)) {
        if (params->sorted_samples)
            latency_sort(samples, pass.count);
        output_samples(samples, pass.count);
        output_header(params);
    }
    free(samples);
    return result;
}

/* Loss alone is no fault, but a receiver that got nothing is. */
static bool all_received(const struct result_row *row)
{
    const struct perftest_params *params = row->ctx->params;
    bool heard = true;

    if (params->connection != CONNECTION_UD || params->latency)
        return true;
    each_remote(remote)
    {
        if ((row->ctx->receives ? row->result.arrived : remote->message.result.arrived) > 0)
            continue;
        say("%s received no datagram: check the switches, the firewall and the MTU between us",
            row->ctx->receives ? "this side" : remote->name);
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

static bool meets_limits(const struct perftest_params *params, long size,
                         const struct pass_result *result)
{
    bool fast = reaches("--limit_bw", output_bandwidth(params, size, result->rate),
                        params->least_bandwidth);

    return reaches("--limit_msgrate", result->rate / 1e6, params->least_rate) && fast;
}

/* Warnings come before the row, so that it stays the last line but one. */
static bool run_size(struct perftest_context *ctx, long size)
{
    const struct perftest_params *params = ctx->params;
    struct result_row row = {ctx, size,
                             measure(ctx, (struct perftest_pass){size, params->iterations}, true)};
    bool ok = all_received(&row);

    each_remote(remote) ok &=
        meets_limits(params, size, remote_count > 1 ? &remote->message.result : &row.result);
    output_row(&row);
    return ok;
}

static bool run(struct perftest_context *ctx)
{
    const struct perftest_params *params = ctx->params;
    bool ok = true;

    output_banner(ctx);
    if (!runs_as_client(params) || !(params->sorted_samples || params->unsorted_samples))
        output_header(params);
    for (long size = params->all_sizes ? 2 : ctx->largest; size <= ctx->largest; size *= 2) {
        if (params->warm_up)
            measure(ctx,
                    (struct perftest_pass){
                        size, (long)min_size(WARM_UP_COUNT, (size_t)params->iterations)},
                    false);
        do
            ok &= run_size(ctx, size);
        while (params->endless);
    }
    output_end(params);
    remotes_barrier(params); /* neither side's QPs go while the other still uses its own */
    for (int i = 0; i < remote_count; i++)
        ok &= !remotes[i].gone;
    return ok;
}

/* Soft-iWARP raises SIGPIPE in a send to a side that has just died, and we must live to report
 * that. If nobody reads our standard output, as after `| head`, the signal still ends us. */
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
    static struct perftest_params params;
    static struct perftest_context ctx;

    (void)argc;
    if (!words) {
        say("name a test: " PERFTEST_NAMES);
        return STATUS_USAGE;
    }
    catch_sigpipe();
    setvbuf(stdout, NULL, _IOLBF, 0);
    setenv("WIREUP_LOG", "error", false); /* scripts read standard error too */
    params_read(&params, words);
    context_check_port(&params);
    if (!runs_as_client(&params))
        output_waiting(&params);
    remotes_join(&params);
    context_open(&ctx, &params);
    negotiate(&ctx, &params);
    context_connect(&ctx);
    bool ok = run(&ctx);
    context_close(&ctx);
    remotes_leave();
    if (ferror(stdout)) {
        say("cannot write the results to standard output");
        return STATUS_CANNOT_RUN;
    }
    return ok ? STATUS_OK : STATUS_FAULT;
}
