/* The ranks on other hosts. */
#include "launch/remote/ranks.h"

#include "launch/local/children.h"
#include "launch/remote/protocol.h"
#include "launch/remote/shell.h"
#include "launch/remote/ssh.h"
#include "launch/remote/stdin.h"

#include "bootstrap/run_server.h"
#include "util/error.h"
#include "util/secret.h"
#include "util/settings.h"
#include "util/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* Logins at once. Each costs this host, and any jump host, a key exchange. By default sshd drops
 * some when over 10 are under way (MaxStartups), so after the first drop there are fewer. */
enum { FAN_OUT = 32, FAN_OUT_AFTER_A_DROP = 8 };
enum { RETRIES_MAX = 5, DESCRIPTORS_FOR_A_HOST = 3 };

#define FIRST_RETRY_DELAY (100 * MILLISECOND)

struct remote_host {
    struct remote_ranks *ranks;
    struct host *host;
    struct ssh_session ssh;
    int running; /* ranks */
    int unacked; /* bytes of output that the agent has not been told of */
    bool reader_gone[3];
    struct sink_waiter waiter;
    int retries;
    struct timer retry;
    struct list queue_link;
};

struct remote_ranks {
    struct rank_set set;
    struct remote_spec spec;
    struct poller *poller;
    struct settings settings;
    struct spawn spawn;
    struct run_aggregator *aggregator;
    struct remote_host *remotes;
    int count;
    struct list queue; /* of the members that wait for their turn to log in */
    int fan_out;
    int logging_in, retrying, alive; /* hosts: yet to answer; between logins; with a process */
    bool cancelled;
    bool *ended; /* by rank */
    char *directory;
    struct children children;
    struct timer next_step;
    struct stdin_sender input;
};

static void send_to_all(struct remote_ranks *ranks, enum agent_message type, int number,
                        const void *body, size_t size)
{
    for (int i = 0; i < ranks->count; i++)
        if (ranks->remotes[i].ssh.pid)
            wire_send(&ranks->remotes[i].ssh.wire, type, number, body, size);
}

static void send_outcome(void *ranks, const void *bytes, size_t size)
{
    send_to_all(ranks, AGENT_JOIN, 0, bytes, size);
}

static void cancel_all(struct remote_ranks *ranks)
{
    for (int i = 0; !ranks->cancelled && i < ranks->count; i++) {
        ssh_session_cancel(&ranks->remotes[i].ssh);
        timer_stop(&ranks->remotes[i].retry);
    }
    ranks->cancelled = true;
    ranks->set.any_left = ranks->alive > 0;
}

static void signal_ranks(struct rank_set *set, int number)
{
    struct remote_ranks *ranks = container_of(set, struct remote_ranks, set);

    if (!set->unstarted)
        send_to_all(ranks, AGENT_SIGNAL, number, NULL, 0);
    else if (number != SIGUSR1 && number != SIGUSR2)
        cancel_all(ranks);
}

/* Tells the join not to wait for a lost host's ranks. */
static void report_ranks_lost(struct remote_host *remote)
{
    struct remote_ranks *ranks = remote->ranks;
    const struct host *host = remote->host;
    char *spawn = new_text("was lost with its host %s", host->entry->name);

    for (int i = 0; i < host->count; i++)
        if (!ranks->ended[host->ranks[i]])
            run_aggregator_rank_ended(ranks->aggregator, host->ranks[i], spawn);
    ranks->set.running -= remote->running;
    remote->running = 0;
    free(spawn);
}

/* Consumes `why`. */
static void lose_host(struct remote_host *remote, char *why)
{
    struct remote_ranks *ranks = remote->ranks;

    remote->host->trouble = why;
    if (!ranks->set.unstarted)
        report_ranks_lost(remote);
    ranks->spec.lost(ranks->spec.arg, remote->host);
}

/* ---- Messages from the agents ---- */

static void acknowledge(struct sink_waiter *waiter)
{
    struct remote_host *remote = container_of(waiter, struct remote_host, waiter);
    const struct output_sink *sink = &remote->ranks->spec.console->sink;

    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        if (sink->reader_gone[fd] && !remote->reader_gone[fd])
            wire_send(&remote->ssh.wire, AGENT_READER_GONE, fd, NULL, 0);
        remote->reader_gone[fd] = sink->reader_gone[fd];
    }
    wire_send(&remote->ssh.wire, AGENT_OUTPUT_ACK, remote->unacked, NULL, 0);
    remote->unacked = 0;
}

static void take_output(struct remote_host *remote, int fd, int rank, struct reader bytes)
{
    const struct remote_spec *spec = &remote->ranks->spec;
    struct output_sink *sink = &spec->console->sink;

    if (spec->report && rank == 0 && fd == STDOUT_FILENO)
        fwrite(bytes.at, 1, bytes.left, spec->report);
    else
        sink->write(sink, fd, rank, (const char *)bytes.at, bytes.left);
    remote->unacked += (int)bytes.left;
    list_remove(&remote->waiter.link);
    if (sink->busy)
        list_append(&sink->waiters, &remote->waiter.link);
    else
        acknowledge(&remote->waiter);
}

static bool take_end(struct remote_host *remote, int rank, struct reader body)
{
    struct remote_ranks *ranks = remote->ranks;
    int wait_status = get_int(&body);

    if (body.bad || ranks->ended[rank] || !remote->running)
        return false;
    ranks->ended[rank] = true;
    remote->running--;
    ranks->set.running--;
    ranks->spec.ended(ranks->spec.arg, rank, wait_status);
    return true;
}

static void advance_logins(struct timer *timer);

static bool on_message(struct ssh_session *ssh, struct message *message)
{
    struct remote_host *remote = container_of(ssh, struct remote_host, ssh);
    struct remote_ranks *ranks = remote->ranks;
    struct reader body = message->body;
    int rank = message->number;
    bool is_rank = rank >= 0 && rank < ranks->spec.options->ranks;
    char note[ERROR_MAX];

    switch (message->type) {
    case AGENT_HELLO:
        ranks->logging_in--;
        timer_start(ranks->poller, &ranks->next_step, 0, advance_logins);
        return true;
    case AGENT_STDOUT:
    case AGENT_STDERR:
        if (is_rank)
            take_output(remote, message->type == AGENT_STDOUT ? STDOUT_FILENO : STDERR_FILENO, rank,
                        body);
        return is_rank;
    case AGENT_RANK_ENDED:
        return is_rank && take_end(remote, rank, body);
    case AGENT_STDIN_READ:
        stdin_consume(&ranks->input, (size_t)message->number);
        return true;
    case AGENT_STDIN_WANTED:
        stdin_send_next(&ranks->input, &ssh->wire);
        return true;
    case AGENT_LOG:
        text_from_bytes(note, sizeof note, body.at, body.left);
        console_say(ranks->spec.console, "host %s: %s", remote->host->entry->name, note);
        return true;
    case AGENT_JOIN:
        return run_aggregator_receive(ranks->aggregator, body.at, body.left) == 0;
    default:
        return false;
    }
}

static void on_retry(struct timer *timer)
{
    struct remote_host *remote = container_of(timer, struct remote_host, retry);
    struct remote_ranks *ranks = remote->ranks;

    ranks->retrying--;
    list_append(&ranks->queue, &remote->queue_link);
    timer_start(ranks->poller, &ranks->next_step, 0, advance_logins);
}

/* The delay doubles each time. It is random, so that those dropped together return apart. */
static void retry_later(struct remote_host *remote)
{
    struct remote_ranks *ranks = remote->ranks;
    int64_t least = FIRST_RETRY_DELAY << remote->retries++;
    uint32_t jitter;

    secret_random(&jitter, sizeof jitter);
    ranks->fan_out = FAN_OUT_AFTER_A_DROP;
    ranks->retrying++;
    timer_start(ranks->poller, &remote->retry, least + jitter % least, on_retry);
}

static void on_session_ended(struct remote_host *remote, int wait_status)
{
    struct remote_ranks *ranks = remote->ranks;
    char *why = ssh_session_close(
        &remote->ssh, shell_name(ranks->spec.options, remote->host->entry), wait_status);
    bool retries = !ranks->cancelled && remote->ssh.dropped && remote->retries < RETRIES_MAX;

    list_remove(&remote->waiter.link);
    if (ranks->input.wire == &remote->ssh.wire)
        stdin_sender_close(&ranks->input);
    ranks->logging_in -= !remote->ssh.greeted;
    ranks->alive--;
    if (retries)
        retry_later(remote);
    if (!retries && !ranks->cancelled && (remote->running || ranks->set.unstarted))
        lose_host(remote, why);
    else
        free(why);
    if (ranks->set.unstarted && !ranks->cancelled)
        timer_start(ranks->poller, &ranks->next_step, 0, advance_logins);
    else
        ranks->set.any_left = ranks->alive > 0;
}

static void on_child_ended(struct children *children, pid_t pid, int wait_status)
{
    struct remote_ranks *ranks = container_of(children, struct remote_ranks, children);

    for (int i = 0; i < ranks->count; i++)
        if (ranks->remotes[i].ssh.pid == pid)
            on_session_ended(&ranks->remotes[i], wait_status);
}

/* ---- Starting ---- */

static void log_in(struct remote_host *remote)
{
    struct remote_ranks *ranks = remote->ranks;
    struct spawn spawn = ranks->spawn;

    spawn.program = shell_command(ranks->spec.options, remote->host->entry,
                                  in_seconds(ranks->settings.peer_timeout));
    if (ssh_session_open(&remote->ssh, ranks->poller, spawn, ranks->settings.join_timeout) < 0) {
        lose_host(remote, new_text("%s", error_text()));
    } else {
        ranks->logging_in++;
        ranks->alive++;
    }
    free_words(spawn.program);
}

static void start_ranks(struct remote_ranks *ranks)
{
    struct options *options = ranks->spec.options;
    const struct output_sink *sink = &ranks->spec.console->sink;
    bool own_test = ranks->spec.report != NULL;
    const char *login = getenv("SSH_CONNECTION");
    struct agent_spec spec = {.job_size = options->ranks,
                              .binding = options->binding,
                              .own_test = own_test,
                              .terminal = sink->terminal && !own_test,
                              .typing = sink->typing,
                              .token = run_aggregator_token(ranks->aggregator),
                              .directory = ranks->directory,
                              .launcher_ssh_connection = login ? login : "",
                              .program = options->program,
                              .variables = agent_spec_variables(options)};

    if (own_test)
        placement_rescue_rank_0(&options->placement);
    for (struct remote_host *each = ranks->remotes; each < ranks->remotes + ranks->count; each++) {
        spec.host = each->host->entry->name;
        spec.ranks = each->host->ranks;
        spec.count = each->host->count;
        if (each->host->trouble) {
            report_ranks_lost(each);
        } else {
            agent_spec_send(&spec, &each->ssh.wire);
            ranks->set.running += each->running = spec.count;
        }
    }
    free_words(spec.variables);
    ranks->set.unstarted = 0;
    ranks->set.any_left = ranks->alive > 0;
}

static struct words name_with_port(const struct entry *entry)
{
    struct words name = {""};

    text_append(name.text, sizeof name, "%s", entry->name);
    if (entry->port)
        text_append(name.text, sizeof name, " port=%d", entry->port);
    return name;
}

/* Whether the list has two names or ports that lead to one network stack. A test would measure
 * memory there, and pass it off as the network. If so, sets the error text. */
static bool names_a_host_twice(const struct remote_ranks *ranks)
{
    json_t *first_at = json_object(); /* a place, to the index of its first member */
    const struct entry *first = NULL, *second = NULL;

    for (int i = 0; !first && i < ranks->count; i++) {
        const struct place *place = &ranks->remotes[i].ssh.place;
        char key[40];
        if (ranks->remotes[i].host->trouble || !place->kernel || !place->net_ns)
            continue;
        snprintf(key, sizeof key, "%" PRIx64 " %" PRIx64, place->kernel, place->net_ns);
        if (!json_object_get(first_at, key))
            json_object_set_new(first_at, key, json_integer(i));
        first = ranks->remotes[json_integer_value(json_object_get(first_at, key))].host->entry;
        second = ranks->remotes[i].host->entry;
        if (first->port == second->port && strcasecmp(first->name, second->name) == 0)
            first = NULL;
    }
    json_decref(first_at);
    if (first)
        error_set("%s and %s are one host, so a test between them would not cross the network. "
                  "List each host once; to test within a host, give it slots, as in HOST:2",
                  name_with_port(first).text, name_with_port(second).text);
    return first != NULL;
}

static void advance_logins(struct timer *timer)
{
    struct remote_ranks *ranks = container_of(timer, struct remote_ranks, next_step);

    while (!ranks->cancelled && !list_empty(&ranks->queue) && ranks->logging_in < ranks->fan_out)
        log_in(container_of(list_pop(&ranks->queue), struct remote_host, queue_link));
    if (ranks->cancelled || ranks->logging_in || ranks->retrying || !ranks->set.unstarted)
        return;
    if (ranks->spec.report && names_a_host_twice(ranks))
        ranks->spec.refused(ranks->spec.arg, error_text());
    else
        start_ranks(ranks);
}

static int prepare(struct remote_ranks *ranks)
{
    int rc = spawn_make_room(ranks->count, "ssh connection", DESCRIPTORS_FOR_A_HOST,
                             &ranks->spawn.descriptors);

    if (rc < 0 || (rc = settings_load(&ranks->settings, NULL)) < 0 || (rc = secret_init()) < 0)
        return rc;
    /* As the shell names it: behind a link, other hosts may mount it elsewhere. */
    if (!(ranks->directory = get_current_dir_name()))
        return fail_errno("cannot find the working directory");
    if ((rc = children_watch(&ranks->children, ranks->poller, on_child_ended)) < 0)
        return rc;
    return run_aggregator_open(ranks->poller, ranks->spec.options->ranks,
                               (struct run_link){send_outcome, ranks}, &ranks->aggregator);
}

int remote_ranks_open(const struct remote_spec *spec, struct rank_set **set)
{
    const struct placement *placement = &spec->options->placement;
    struct remote_ranks *ranks = allocate(1, sizeof *ranks);

    *ranks = (struct remote_ranks){
        .set = {signal_ranks, .unstarted = spec->options->ranks, .any_left = true, .remote = true},
        .spec = *spec,
        .poller = spec->console->sink.poller,
        .spawn.mask = spec->mask,
        .remotes = allocate((size_t)placement->count, sizeof *ranks->remotes),
        .count = placement->count,
        .ended = allocate((size_t)spec->options->ranks, sizeof *ranks->ended),
        .fan_out = FAN_OUT,
        .children.watch.fd = -1};
    list_init(&ranks->queue);
    for (int i = 0; i < ranks->count; i++) {
        ranks->remotes[i] = (struct remote_host){
            ranks, &placement->hosts[i], .ssh.receive = on_message, .waiter.resume = acknowledge};
        list_init(&ranks->remotes[i].waiter.link);
        list_append(&ranks->queue, &ranks->remotes[i].queue_link);
    }
    int rc = prepare(ranks);
    if (rc < 0) {
        remote_ranks_close(&ranks->set);
        return rc;
    }
    timer_start(ranks->poller, &ranks->next_step, 0, advance_logins);
    *set = &ranks->set;
    return 0;
}

void remote_ranks_close(struct rank_set *set)
{
    struct remote_ranks *ranks = container_of(set, struct remote_ranks, set);

    cancel_all(ranks);
    while (ranks->alive)
        poller_run(ranks->poller, NEVER);
    timer_stop(&ranks->next_step);
    poller_discard(ranks->poller, &ranks->children.watch);
    run_aggregator_close(ranks->aggregator);
    free(ranks->directory);
    free(ranks->ended);
    free(ranks->remotes);
    free(ranks);
}
