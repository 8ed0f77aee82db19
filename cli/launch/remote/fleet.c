/* The ranks on other hosts. */
#include "launch/remote/fleet.h"

#include "launch/local/children.h"
#include "launch/remote/input.h"
#include "launch/remote/plan.h"
#include "launch/remote/shell.h"
#include "launch/remote/tether.h"

#include "bootstrap/head.h"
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

struct member {
    struct fleet *fleet;
    struct host *host;
    struct tether tether;
    int running; /* ranks */
    int unshown; /* bytes of output that the agent has not been told of */
    bool unread[3];
    struct sink_waiter waiter;
    int retries;
    struct timer retry;
    struct list queue_link;
};

struct fleet {
    struct crew crew;
    struct fleet_plan plan;
    struct poller *poller;
    struct settings settings;
    struct spawn how;
    struct head *head;
    struct member *members;
    int count;
    struct list queue; /* of the members that wait for their turn to log in */
    int fan_out;
    int dialling, retrying, alive; /* hosts: yet to answer; between logins; with a process */
    bool disbanded;
    bool *ended; /* by rank */
    char *directory;
    struct children children;
    struct timer next_step;
    struct feed feed;
};

static void send_to_all(struct fleet *fleet, enum message_type type, int number, const void *body,
                        size_t size)
{
    for (int i = 0; i < fleet->count; i++)
        if (fleet->members[i].tether.pid)
            wire_send(&fleet->members[i].tether.wire, type, number, body, size);
}

static void send_outcome(void *fleet, const void *bytes, size_t size)
{
    send_to_all(fleet, MESSAGE_JOIN, 0, bytes, size);
}

static void disband(struct fleet *fleet)
{
    for (int i = 0; !fleet->disbanded && i < fleet->count; i++) {
        tether_cut(&fleet->members[i].tether);
        timer_stop(&fleet->members[i].retry);
    }
    fleet->disbanded = true;
    fleet->crew.any_left = fleet->alive > 0;
}

static void signal_ranks(struct crew *crew, int number)
{
    struct fleet *fleet = container_of(crew, struct fleet, crew);

    if (!crew->unstarted)
        send_to_all(fleet, MESSAGE_SIGNAL, number, NULL, 0);
    else if (number != SIGUSR1 && number != SIGUSR2)
        disband(fleet);
}

/* Tells the join not to wait for a lost host's ranks. */
static void write_off(struct member *member)
{
    struct fleet *fleet = member->fleet;
    const struct host *host = member->host;
    char *how = new_text("was lost with its host %s", host->entry->name);

    for (int i = 0; i < host->count; i++)
        if (!fleet->ended[host->ranks[i]])
            head_rank_ended(fleet->head, host->ranks[i], how);
    fleet->crew.running -= member->running;
    member->running = 0;
    free(how);
}

/* Consumes `why`. */
static void lose(struct member *member, char *why)
{
    struct fleet *fleet = member->fleet;

    member->host->trouble = why;
    if (!fleet->crew.unstarted)
        write_off(member);
    fleet->plan.lost(fleet->plan.arg, member->host);
}

/* ---- Messages from the agents ---- */

static void acknowledge(struct sink_waiter *waiter)
{
    struct member *member = container_of(waiter, struct member, waiter);
    const struct sink *sink = &member->fleet->plan.console->sink;

    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        if (sink->unread[fd] && !member->unread[fd])
            wire_send(&member->tether.wire, MESSAGE_UNREAD, fd, NULL, 0);
        member->unread[fd] = sink->unread[fd];
    }
    wire_send(&member->tether.wire, MESSAGE_SHOWN, member->unshown, NULL, 0);
    member->unshown = 0;
}

static void take_output(struct member *member, int fd, int rank, struct reader bytes)
{
    const struct fleet_plan *plan = &member->fleet->plan;
    struct sink *sink = &plan->console->sink;

    if (plan->report && rank == 0 && fd == STDOUT_FILENO)
        fwrite(bytes.at, 1, bytes.left, plan->report);
    else
        sink->write(sink, fd, rank, (const char *)bytes.at, bytes.left);
    member->unshown += (int)bytes.left;
    list_remove(&member->waiter.link);
    if (sink->busy)
        list_append(&sink->waiters, &member->waiter.link);
    else
        acknowledge(&member->waiter);
}

static bool take_end(struct member *member, int rank, struct reader body)
{
    struct fleet *fleet = member->fleet;
    int wait_status = get_int(&body);

    if (body.bad || fleet->ended[rank] || !member->running)
        return false;
    fleet->ended[rank] = true;
    member->running--;
    fleet->crew.running--;
    fleet->plan.ended(fleet->plan.arg, rank, wait_status);
    return true;
}

static void take_step(struct timer *timer);

static bool on_message(struct tether *tether, struct message *message)
{
    struct member *member = container_of(tether, struct member, tether);
    struct fleet *fleet = member->fleet;
    struct reader body = message->body;
    int rank = message->number;
    bool is_rank = rank >= 0 && rank < fleet->plan.options->ranks;
    char note[ERROR_MAX];

    switch (message->type) {
    case MESSAGE_HELLO:
        fleet->dialling--;
        timer_start(fleet->poller, &fleet->next_step, 0, take_step);
        return true;
    case MESSAGE_STDOUT:
    case MESSAGE_STDERR:
        if (is_rank)
            take_output(member, message->type == MESSAGE_STDOUT ? STDOUT_FILENO : STDERR_FILENO,
                        rank, body);
        return is_rank;
    case MESSAGE_ENDED:
        return is_rank && take_end(member, rank, body);
    case MESSAGE_CONSUMED:
        feed_consume(&fleet->feed, (size_t)message->number);
        return true;
    case MESSAGE_HUNGRY:
        feed_more(&fleet->feed, &tether->wire);
        return true;
    case MESSAGE_NOTE:
        text_from_bytes(note, sizeof note, body.at, body.left);
        console_say(fleet->plan.console, "host %s: %s", member->host->entry->name, note);
        return true;
    case MESSAGE_JOIN:
        return head_receive(fleet->head, body.at, body.left) == 0;
    default:
        return false;
    }
}

static void on_retry(struct timer *timer)
{
    struct member *member = container_of(timer, struct member, retry);
    struct fleet *fleet = member->fleet;

    fleet->retrying--;
    list_append(&fleet->queue, &member->queue_link);
    timer_start(fleet->poller, &fleet->next_step, 0, take_step);
}

/* The delay doubles each time. It is random, so that those dropped together return apart. */
static void retry_later(struct member *member)
{
    struct fleet *fleet = member->fleet;
    int64_t least = FIRST_RETRY_DELAY << member->retries++;
    uint32_t jitter;

    secret_random(&jitter, sizeof jitter);
    fleet->fan_out = FAN_OUT_AFTER_A_DROP;
    fleet->retrying++;
    timer_start(fleet->poller, &member->retry, least + jitter % least, on_retry);
}

static void conclude(struct member *member, int wait_status)
{
    struct fleet *fleet = member->fleet;
    char *why = tether_close(&member->tether, shell_name(fleet->plan.options, member->host->entry),
                             wait_status);
    bool retries = !fleet->disbanded && member->tether.dropped && member->retries < RETRIES_MAX;

    list_remove(&member->waiter.link);
    if (fleet->feed.wire == &member->tether.wire)
        feed_close(&fleet->feed);
    fleet->dialling -= !member->tether.greeted;
    fleet->alive--;
    if (retries)
        retry_later(member);
    if (!retries && !fleet->disbanded && (member->running || fleet->crew.unstarted))
        lose(member, why);
    else
        free(why);
    if (fleet->crew.unstarted && !fleet->disbanded)
        timer_start(fleet->poller, &fleet->next_step, 0, take_step);
    else
        fleet->crew.any_left = fleet->alive > 0;
}

static void on_child_ended(struct children *children, pid_t pid, int wait_status)
{
    struct fleet *fleet = container_of(children, struct fleet, children);

    for (int i = 0; i < fleet->count; i++)
        if (fleet->members[i].tether.pid == pid)
            conclude(&fleet->members[i], wait_status);
}

/* ---- Starting ---- */

static void dial(struct member *member)
{
    struct fleet *fleet = member->fleet;
    struct spawn how = fleet->how;

    how.program = shell_command(fleet->plan.options, member->host->entry,
                                in_seconds(fleet->settings.peer_timeout));
    if (tether_open(&member->tether, fleet->poller, how, fleet->settings.join_timeout) < 0) {
        lose(member, new_text("%s", error_text()));
    } else {
        fleet->dialling++;
        fleet->alive++;
    }
    free_words(how.program);
}

static void start_ranks(struct fleet *fleet)
{
    struct options *options = fleet->plan.options;
    const struct sink *sink = &fleet->plan.console->sink;
    bool own_test = fleet->plan.report != NULL;
    const char *login = getenv("SSH_CONNECTION");
    struct plan plan = {.job_size = options->ranks,
                        .binding = options->binding,
                        .own_test = own_test,
                        .terminal = sink->terminal && !own_test,
                        .typing = sink->typing,
                        .token = head_token(fleet->head),
                        .directory = fleet->directory,
                        .launcher_ssh_connection = login ? login : "",
                        .program = options->program,
                        .variables = plan_variables(options)};

    if (own_test)
        placement_rescue_rank_0(&options->placement);
    for (struct member *each = fleet->members; each < fleet->members + fleet->count; each++) {
        plan.host = each->host->entry->name;
        plan.ranks = each->host->ranks;
        plan.count = each->host->count;
        if (each->host->trouble) {
            write_off(each);
        } else {
            plan_send(&plan, &each->tether.wire);
            fleet->crew.running += each->running = plan.count;
        }
    }
    free_words(plan.variables);
    fleet->crew.unstarted = 0;
    fleet->crew.any_left = fleet->alive > 0;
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
static bool names_a_host_twice(const struct fleet *fleet)
{
    json_t *first_at = json_object(); /* a place, to the index of its first member */
    const struct entry *first = NULL, *second = NULL;

    for (int i = 0; !first && i < fleet->count; i++) {
        const struct place *place = &fleet->members[i].tether.place;
        char key[40];
        if (fleet->members[i].host->trouble || !place->kernel || !place->net_ns)
            continue;
        snprintf(key, sizeof key, "%" PRIx64 " %" PRIx64, place->kernel, place->net_ns);
        if (!json_object_get(first_at, key))
            json_object_set_new(first_at, key, json_integer(i));
        first = fleet->members[json_integer_value(json_object_get(first_at, key))].host->entry;
        second = fleet->members[i].host->entry;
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

static void take_step(struct timer *timer)
{
    struct fleet *fleet = container_of(timer, struct fleet, next_step);

    while (!fleet->disbanded && !list_empty(&fleet->queue) && fleet->dialling < fleet->fan_out)
        dial(container_of(list_pop(&fleet->queue), struct member, queue_link));
    if (fleet->disbanded || fleet->dialling || fleet->retrying || !fleet->crew.unstarted)
        return;
    if (fleet->plan.report && names_a_host_twice(fleet))
        fleet->plan.refused(fleet->plan.arg, error_text());
    else
        start_ranks(fleet);
}

static int prepare(struct fleet *fleet)
{
    int rc = spawn_make_room(fleet->count, "ssh connection", DESCRIPTORS_FOR_A_HOST,
                             &fleet->how.descriptors);

    if (rc < 0 || (rc = settings_load(&fleet->settings, NULL)) < 0 || (rc = secret_init()) < 0)
        return rc;
    /* As the shell names it: behind a link, other hosts may mount it elsewhere. */
    if (!(fleet->directory = get_current_dir_name()))
        return fail_errno("cannot find the working directory");
    if ((rc = children_watch(&fleet->children, fleet->poller, on_child_ended)) < 0)
        return rc;
    return head_open(fleet->poller, fleet->plan.options->ranks,
                     (struct launch_link){send_outcome, fleet}, &fleet->head);
}

int fleet_open(const struct fleet_plan *plan, struct crew **crew)
{
    const struct placement *placement = &plan->options->placement;
    struct fleet *fleet = allocate(1, sizeof *fleet);

    *fleet = (struct fleet){
        .crew = {signal_ranks, .unstarted = plan->options->ranks, .any_left = true, .remote = true},
        .plan = *plan,
        .poller = plan->console->sink.poller,
        .how.mask = plan->mask,
        .members = allocate((size_t)placement->count, sizeof *fleet->members),
        .count = placement->count,
        .ended = allocate((size_t)plan->options->ranks, sizeof *fleet->ended),
        .fan_out = FAN_OUT,
        .children.watch.fd = -1};
    list_init(&fleet->queue);
    for (int i = 0; i < fleet->count; i++) {
        fleet->members[i] = (struct member){fleet, &placement->hosts[i], .tether.take = on_message,
                                            .waiter.resume = acknowledge};
        list_init(&fleet->members[i].waiter.link);
        list_append(&fleet->queue, &fleet->members[i].queue_link);
    }
    int rc = prepare(fleet);
    if (rc < 0) {
        fleet_close(&fleet->crew);
        return rc;
    }
    timer_start(fleet->poller, &fleet->next_step, 0, take_step);
    *crew = &fleet->crew;
    return 0;
}

void fleet_close(struct crew *crew)
{
    struct fleet *fleet = container_of(crew, struct fleet, crew);

    disband(fleet);
    while (fleet->alive)
        poller_run(fleet->poller, NEVER);
    timer_stop(&fleet->next_step);
    poller_discard(fleet->poller, &fleet->children.watch);
    head_close(fleet->head);
    free(fleet->directory);
    free(fleet->ended);
    free(fleet->members);
    free(fleet);
}
