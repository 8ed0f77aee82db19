/* The launcher's deputy on one host. */
#include "launch/remote/agent.h"

#include "launch/launcher.h"
#include "launch/local/guard.h"
#include "launch/local/ranks.h"
#include "launch/remote/advertise.h"
#include "launch/remote/protocol.h"
#include "launch/remote/stdin.h"

#include "util/error.h"
#include "util/fd.h"
#include "util/place.h"
#include "util/settings.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Bytes of output on their way to the launcher's reader, above which the ranks must wait. */
enum { WINDOW = 256 * KIB };

#define FLUSH_TIME SECOND

struct agent {
    struct poller poller;
    struct wire wire;
    struct watch signals;
    struct output_sink sink;
    long unacked;
    struct stdin_receiver input;
    sigset_t mask;

    uint8_t *spec_bytes;
    struct agent_spec spec;
    struct log log;
    struct local_ranks ranks;
    bool started;
    int64_t end_by; /* NEVER until the job is to be killed */
};

static void begin_exit(struct agent *agent)
{
    agent->end_by = earlier(agent->end_by, clock_after(FLUSH_TIME));
}

static void give_up(struct agent *agent, const char *why)
{
    wire_send(&agent->wire, AGENT_FAILED, 0, why, strlen(why));
    begin_exit(agent);
}

/* ---- To the launcher ---- */

static void send_hello(struct wire *wire)
{
    struct words version = agent_version();
    struct place place = place_here();
    uint8_t bytes[sizeof version + sizeof place];
    struct writer writer = writer_on(bytes, sizeof bytes);

    put_bytes(&writer, version.text, strlen(version.text) + 1);
    put_number(&writer, place.kernel, sizeof place.kernel);
    put_number(&writer, place.net_ns, sizeof place.net_ns);
    wire_send(wire, AGENT_HELLO, AGENT_MAGIC, bytes, writer.size);
}

static void send_output(struct output_sink *sink, int fd, int rank, const char *bytes, size_t size)
{
    struct agent *agent = container_of(sink, struct agent, sink);

    wire_send(&agent->wire, fd == STDOUT_FILENO ? AGENT_STDOUT : AGENT_STDERR, rank, bytes, size);
    agent->unacked += (long)size;
    sink->busy = agent->unacked >= WINDOW;
}

static void send_end(void *arg, int rank, int wait_status)
{
    struct agent *agent = arg;
    uint8_t bytes[4];
    struct writer writer = writer_on(bytes, sizeof bytes);

    put_number(&writer, (uint32_t)wait_status, sizeof bytes);
    stdin_report_read(&agent->input); /* the launcher may not listen for long after this */
    wire_send(&agent->wire, AGENT_RANK_ENDED, rank, bytes, sizeof bytes);
}

static void send_join(void *wire, const void *bytes, size_t size)
{
    wire_send(wire, AGENT_JOIN, 0, bytes, size);
}

static void send_log(void *wire, int level, const char *text)
{
    (void)level;
    wire_send(wire, AGENT_LOG, 0, text, strlen(text));
}

/* ---- From the launcher ---- */

static int apply_environment(const struct agent_spec *spec)
{
    launcher_forget_outer_job();
    unsetenv("WIREUP_KEY");
    /* A test needs no files, and should work on hosts that share none. */
    if (chdir(spec->directory) == 0)
        setenv("PWD", spec->directory, 1);
    else if (!spec->own_test)
        return fail(errno,
                    "cannot enter the working directory %s: %s. Start the job from a directory "
                    "that every host has",
                    spec->directory, strerror(errno));
    for (char **variable = spec->variables; *variable; variable++) {
        char *value = *variable;
        const char *name = strsep(&value, "=");
        setenv(name, value ? value : "", 1);
    }
    unsetenv("WIREUP_KEY_FILE");
    advertise_named_address(spec);
    return 0;
}

static int open_ranks(struct agent *agent, int input)
{
    const struct agent_spec *spec = &agent->spec;
    struct settings settings;

    settings_load(&settings, NULL); /* a bad one is for the ranks to report */
    agent->log = (struct log){settings.log_level, -1, send_log, &agent->wire};
    agent->sink.terminal = spec->terminal;
    agent->sink.typing = spec->typing;
    agent->started = true;
    if (spec->own_test)
        spec->program[0] = own_path();
    return local_ranks_open(&agent->ranks, &agent->poller,
                            &(struct local_spec){.program = spec->program,
                                                 .numbers = spec->ranks,
                                                 .count = spec->count,
                                                 .job_size = spec->job_size,
                                                 .log = &agent->log,
                                                 .token = spec->token,
                                                 .aggregator = {send_join, &agent->wire},
                                                 .binding = spec->binding,
                                                 .input = input,
                                                 .sink = &agent->sink,
                                                 .mask = agent->mask,
                                                 .ended = send_end,
                                                 .arg = agent});
}

static int start_ranks(struct agent *agent)
{
    int input = -1, rc = apply_environment(&agent->spec);

    if (rc == 0 && agent->spec.ranks[0] == 0 && !agent->spec.own_test)
        rc = input = stdin_receiver_open(&agent->input, &agent->wire);
    if (rc >= 0)
        rc = open_ranks(agent, input);
    while (rc == 0 && agent->ranks.set.unstarted)
        rc = local_ranks_start_next(&agent->ranks);
    fd_close(&input);
    return rc;
}

static bool take_spec(struct agent *agent, struct reader body)
{
    size_t size = body.left;

    agent->spec_bytes = allocate(size, 1);
    get_bytes(&body, agent->spec_bytes, size);
    if (!agent_spec_read(&agent->spec, reader_on(agent->spec_bytes, size)))
        return false;
    if (start_ranks(agent) < 0)
        give_up(agent, error_text());
    return true;
}

static bool on_message(struct wire *wire, struct message *message)
{
    struct agent *agent = container_of(wire, struct agent, wire);
    struct reader body = message->body;

    if (agent->end_by != NEVER)
        return true;
    if (!agent->spec_bytes)
        return message->type == AGENT_SPEC && take_spec(agent, body);
    if (!agent->started) /* any more */
        return true;
    switch (message->type) {
    case AGENT_JOIN:
        return run_server_receive(agent->ranks.server, body.at, body.left) == 0;
    case AGENT_SIGNAL:
        rank_set_signal(&agent->ranks.set, message->number);
        return true;
    case AGENT_STDIN:
        return stdin_receive(&agent->input, body);
    case AGENT_OUTPUT_ACK:
        agent->unacked -= message->number;
        agent->sink.busy = agent->unacked >= WINDOW;
        sink_resume(&agent->sink);
        return true;
    case AGENT_READER_GONE:
        agent->sink.reader_gone[message->number == STDOUT_FILENO ? STDOUT_FILENO : STDERR_FILENO] =
            true;
        return true;
    default:
        return false;
    }
}

static void on_wire_ended(struct wire *wire, bool garbled)
{
    struct agent *agent = container_of(wire, struct agent, wire);

    if (garbled)
        give_up(agent, "the launcher's messages arrive damaged: --rsh must pass bytes unchanged");
    begin_exit(agent);
}

static void on_forwarded_signal(struct watch *watch, uint32_t events)
{
    struct agent *agent = container_of(watch, struct agent, signals);
    struct forwarded_signal signal = {.number = SIGKILL};
    char why[80];

    (void)events;
    if (read(watch->fd, &signal, sizeof signal) == 0)
        poller_discard(&agent->poller, watch);
    snprintf(why, sizeof why, "its wireup got signal %d (%s)", signal.number,
             strsignal(signal.number));
    give_up(agent, why);
}

/* Moves the wire off the standard descriptors, which ranks would inherit. */
static int open_wire(struct agent *agent)
{
    int in = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0),
        out = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);

    agent->wire = (struct wire){&agent->poller, on_message, .ended = on_wire_ended};
    int rc = wire_open(&agent->wire, in, out);
    if (rc < 0)
        return rc;
    if (!freopen("/dev/null", "r", stdin) || !freopen("/dev/null", "w", stdout))
        return fail_errno("cannot open /dev/null");
    send_hello(&agent->wire);
    return 0;
}

static void serve(struct agent *agent)
{
    while (agent->end_by == NEVER && (!agent->started || agent->ranks.set.any_left))
        poller_run(&agent->poller, NEVER);
    if (agent->started)
        local_ranks_close(&agent->ranks);
    agent->started = false;
    stdin_receiver_close(&agent->input);
    while (wire_busy(&agent->wire) && clock_now() < agent->end_by)
        poller_run(&agent->poller, agent->end_by);
}

static int supervisor_main(void *arg, int signals, const sigset_t *mask)
{
    struct agent *agent = arg;

    *agent = (struct agent){
        .sink = {.poller = &agent->poller, .write = send_output}, .mask = *mask, .end_by = NEVER};
    list_init(&agent->sink.waiters);
    if (poller_open(&agent->poller) < 0 ||
        poller_add(&agent->poller, &agent->signals, signals, EPOLLIN, on_forwarded_signal) < 0 ||
        open_wire(agent) < 0) {
        say("%s", error_text());
        return STATUS_CANNOT_RUN;
    }
    serve(agent);
    wire_close(&agent->wire);
    poller_close(&agent->poller);
    agent_spec_free(&agent->spec);
    free(agent->spec_bytes);
    return agent->end_by == NEVER ? STATUS_OK : STATUS_CANNOT_RUN;
}

int agent_main(void)
{
    static struct agent agent;

    if (isatty(STDIN_FILENO)) {
        say("the agent is what --hosts starts on each host, and cannot work on a terminal: "
            "leave -t out of --rsh");
        return STATUS_USAGE;
    }
    int status = run_under_watchdog(supervisor_main, &agent);
    if (status < 0)
        say("%s", error_text());
    return status < 0 ? STATUS_CANNOT_RUN : status;
}
