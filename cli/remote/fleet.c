/* The ranks on other hosts. */
#include "remote/fleet.h"

#include "remote/input.h"
#include "remote/plan.h"
#include "remote/shell.h"
#include "remote/tether.h"
#include "run/children.h"

#include "base/error.h"
#include "base/settings.h"
#include "base/text.h"
#include "boot/head.h"

#include <stdlib.h>
#include <unistd.h>

/* Logins at once. Each costs this host, and any jump host, a key exchange. */
enum { FAN_OUT = 32, DESCRIPTORS_FOR_A_HOST = 3 };

struct member {
    struct fleet *fleet;
    struct host *host;
    struct tether tether;
    int running; /* ranks */
    int unshown; /* bytes of output that the agent has not been told of */
    bool unread[3];
    struct sink_waiter waiter;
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
    int dialled, dialling, alive; /* hosts: ever; yet to answer; with a process */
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
    for (int i = 0; !fleet->disbanded && i < fleet->count; i++)
        tether_cut(&fleet->members[i].tether);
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

static void conclude(struct member *member, int wait_status)
{
    struct fleet *fleet = member->fleet;
    const wordexp_t *rsh = &fleet->plan.options->rsh;
    char *why =
        tether_close(&member->tether, rsh->we_wordc ? rsh->we_wordv[0] : "ssh", wait_status);

    list_remove(&member->waiter.link);
    if (fleet->feed.wire == &member->tether.wire)
        feed_close(&fleet->feed);
    fleet->dialling -= !member->tether.greeted;
    fleet->alive--;
    if (!fleet->disbanded && (member->running || fleet->crew.unstarted))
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

    for (int i = 0; i < fleet->dialled; i++)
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
    struct plan plan = {.job_size = options->ranks,
                        .binding = options->binding,
                        .own_test = own_test,
                        .terminal = sink->terminal && !own_test,
                        .typing = sink->typing,
                        .token = head_token(fleet->head),
                        .directory = fleet->directory,
                        .program = options->program,
                        .variables = plan_variables(options)};

    if (own_test)
        placement_rescue_rank_0(&options->placement);
    for (struct member *each = fleet->members; each < fleet->members + fleet->count; each++) {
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

static void take_step(struct timer *timer)
{
    struct fleet *fleet = container_of(timer, struct fleet, next_step);

    while (!fleet->disbanded && fleet->dialled < fleet->count && fleet->dialling < FAN_OUT)
        dial(&fleet->members[fleet->dialled++]);
    if (!fleet->disbanded && !fleet->dialling && fleet->crew.unstarted)
        start_ranks(fleet);
}

static int prepare(struct fleet *fleet)
{
    int rc = spawn_make_room(fleet->count, "ssh connection", DESCRIPTORS_FOR_A_HOST,
                             &fleet->how.descriptors);

    if (rc < 0 || (rc = settings_load(&fleet->settings, NULL)) < 0)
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
        .children.watch.fd = -1};
    for (int i = 0; i < fleet->count; i++) {
        fleet->members[i] = (struct member){fleet, &placement->hosts[i], .tether.take = on_message,
                                            .waiter.resume = acknowledge};
        list_init(&fleet->members[i].waiter.link);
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
