/* A rank's side of a join at a desk. */
#include "bootstrap/visitor.h"

#include "bootstrap/desk.h"
#include "bootstrap/relay.h"
#include "net/socket.h"
#include "util/fd.h"
#include "util/memfd.h"
#include "util/text.h"

#define FIRST_PAUSE MILLISECOND
#define CONNECT_TIMEOUT (3 * SECOND)
#define GRACE (2 * SECOND) /* for the root's verdict, which comes at the deadline, to get here */

struct visitor {
    struct boot *boot;
    const struct root *root;
    struct identity identity;
    struct check_in check_in;
    uint8_t listing[LISTING_MAX], letter[CHECK_IN_MAX];
    bool relays;
    struct relay relay;
    struct dialer *dialer;
    struct post post;
    struct timer limit;
    int64_t pause, dial_patience;
    int check_ins;
    bool gone;  /* at the last dial, nobody of this job was there */
    int result; /* of this visit: -EINPROGRESS, -EAGAIN, or the join's */
    char why[ERROR_MAX];
};

struct check_in check_in_of(const struct boot *boot)
{
    const struct settings *settings = boot->settings;
    struct check_in check_in = {.rank = settings->rank,
                                .size = settings->size,
                                .min_size = settings->min_size,
                                .seat = -1,
                                .patience = boot->deadline - clock_now()};

    secret_random(check_in.ticket, TICKET_SIZE);
    secret_sign(settings->key, boot->secret, SECRET_SIZE, check_in.key_print);
    return check_in;
}

/* Ends this visit. Other callbacks may run before the loop looks, so keep the error's text. */
static void conclude(struct visitor *visitor, int result)
{
    visitor->result = result;
    if (result < 0)
        text_copy(visitor->why, sizeof visitor->why, error_text());
    post_close(&visitor->post);
}

static void on_limit(struct timer *timer)
{
    (void)timer;
}

static void extend_limit(struct visitor *visitor, int64_t grace)
{
    struct boot *boot = visitor->boot;

    timer_start(boot->poller, &visitor->limit, boot->deadline + grace - clock_now(), on_limit);
}

/* A rank that the tree will serve comes back only in case it does not, and so ever more rarely. */
static void plan_return(struct visitor *visitor, int64_t interval)
{
    int64_t intervals = visitor->relays ? earlier(2L * visitor->check_ins, DESK_INTERVALS_MAX) : 1;
    int64_t left = visitor->boot->deadline - clock_now();

    visitor->pause = later(interval, earlier(intervals * interval, left));
    extend_limit(visitor, GRACE + 4 * interval);
}

static int take_letter(struct visitor *visitor, struct letter *letter)
{
    struct reader reader = reader_on(letter->body, letter->size);
    int number = get_int(&reader);
    char text[ERROR_MAX];
    void *bytes = letter->body;

    switch (letter->type) {
    case LETTER_TABLE:
        letter->body = NULL;
        return boot_take_table(visitor->boot, bytes, letter->size, false);
    case LETTER_SHARED_TABLE:
        if (letter->fd < 0 || number < 1)
            return fail(EMFILE, "no descriptor is left for the table of ranks: raise ulimit -n");
        int rc = memfd_attach(letter->fd, (size_t)number, false, &bytes);
        return rc < 0 ? rc : boot_take_table(visitor->boot, bytes, (size_t)number, true);
    case LETTER_COME_BACK:
        visitor->check_in.seat = number;
        plan_return(visitor, (int64_t)get_number(&reader, 4) * MILLISECOND);
        return fail(EAGAIN, "it %s", number < 0 ? "has closed the join" : "gave no outcome");
    case LETTER_REFUSAL:
        text_from_bytes(text, sizeof text, reader.at, reader.left);
        return fail(number > 0 && number < 4096 && number != EAGAIN && number != EINPROGRESS
                        ? number
                        : EPROTO,
                    "%s", text);
    default:
        return fail(EPROTO, "%s sent something unknown", visitor->root->name);
    }
}

static void on_post(struct post *post, enum post_event event)
{
    struct visitor *visitor = container_of(post, struct visitor, post);

    if (event == POST_SENT) {
        if (visitor->check_in.has_table)
            conclude(visitor, 0);
    } else if (post->lacked_memory) {
        /* The desk counts this rank as served, so coming back would only wait for the deadline. */
        conclude(visitor, fail_memory("the table of ranks"));
    } else if (event != POST_RECEIVED) {
        conclude(visitor, fail(EAGAIN, "it hung up"));
    } else if (visitor->boot->table.size && post->in.type != LETTER_COME_BACK) {
        conclude(visitor, 0); /* the tree was quicker */
    } else {
        conclude(visitor, take_letter(visitor, &post->in));
    }
}

/* Waits for the first contact, since only the desk knows whether the job is local. */
static int make_listing(struct visitor *visitor, int fd, uint32_t features)
{
    struct boot *boot = visitor->boot;
    const struct root *root = visitor->root;
    struct writer writer = writer_on(visitor->listing, sizeof visitor->listing);
    bool local = features & DESK_LOCAL && (!root->is_local || root->is_local(root->arg, fd));

    socket_local_address(fd, &boot->join.own);
    int rc = boot_make_card(boot, local ? REACH_LOCAL : REACH_ANYWHERE);
    if (rc < 0)
        return rc;
    struct listing listing = {.card = reader_on(boot->card, boot->card_size),
                              .rank_address = boot->join.own};
    socket_remote_address(fd, &listing.root_address);
    listing.has_relay =
        features & DESK_RELAY && socket_local_address(fd, &listing.relay) &&
        (local || !address_is_loopback(&listing.relay)) && !address_is_link_local(&listing.relay) &&
        relay_listen(&visitor->relay, boot, &visitor->identity, &listing.relay) == 0;
    visitor->relays = listing.has_relay;
    put_listing(&writer, &listing);
    visitor->check_in.listing = reader_of(&writer);
    return 0;
}

static int check_in(struct visitor *visitor, int fd, uint32_t features)
{
    struct boot *boot = visitor->boot;
    struct writer writer = writer_on(visitor->letter, sizeof visitor->letter);
    int rc = visitor->check_in.listing.left ? 0 : make_listing(visitor, fd, features);

    if (rc < 0) {
        fd_close(&fd);
        return rc;
    }
    if ((rc = post_open(&visitor->post, boot->poller, fd, LETTER_MAX, on_post)) < 0)
        return rc;
    visitor->check_in.patience = boot->deadline - clock_now();
    visitor->check_ins++;
    put_check_in(&writer, &visitor->check_in);
    post_send(&visitor->post, (struct letter){LETTER_CHECK_IN, writer.start, writer.size, -1});
    text_copy(visitor->why, sizeof visitor->why, "it gave no outcome, so it may be stopped");
    if (!visitor->check_in.has_table)
        extend_limit(visitor, GRACE + 4 * desk_interval(visitor->check_in.size));
    return 0;
}

static int explain(const struct root *root, const struct dial_result *result)
{
    if (result->outcome == DIAL_WRONG_KEY)
        return fail(EACCES, "%s refused this process: %s. Give every rank the same key", root->name,
                    result->why);
    if (result->outcome == DIAL_WRONG_VERSION)
        return fail(EPROTONOSUPPORT, "%s refused this process: %s. Use one release of wireup",
                    root->name, result->why);
    if (result->outcome < DIAL_DROPPED && !root->may_be_late)
        return fail(EHOSTUNREACH, "cannot reach %s: %s. %s", root->name, result->why, root->advice);
    return fail(EAGAIN, "%s", result->why);
}

static void on_dialled(void *arg, const struct dial_result *result)
{
    struct visitor *visitor = arg;

    visitor->dialer = NULL;
    visitor->gone = result->outcome < DIAL_DROPPED && result->outcome != DIAL_TIMED_OUT;
    int rc = result->outcome == DIAL_CONNECTED ? check_in(visitor, result->fd, result->features)
                                               : explain(visitor->root, result);
    if (rc < 0)
        conclude(visitor, rc);
}

static int dial_root(struct visitor *visitor)
{
    struct boot *boot = visitor->boot;
    struct dial_target targets[DIAL_TARGETS_MAX];
    int count = visitor->root->locate(visitor->root->arg, targets);
    struct dial dial = {.poller = boot->poller,
                        .self = &visitor->identity,
                        .rank = boot->desk_id,
                        .connect_timeout =
                            earlier(CONNECT_TIMEOUT, boot->settings->join_timeout / 2),
                        .peer_timeout = boot->settings->peer_timeout,
                        .done = on_dialled,
                        .arg = visitor};

    if (count < 0) /* a name may resolve later, but an unknown zone is a mistake */
        return count == -ENODEV ? -EINVAL : -EAGAIN;

    visitor->dialer = dialer_start(&dial, targets, count);
    return visitor->dialer ? -EINPROGRESS : fail_memory("dialling the root");
}

static bool still_waiting(const struct visitor *visitor)
{
    return timer_running(&visitor->limit) &&
           (visitor->check_in.has_table || !visitor->boot->table.size);
}

static void visit_once(struct visitor *visitor)
{
    int64_t patience = clock_after(visitor->dial_patience);

    visitor->result = dial_root(visitor);
    if (visitor->result != -EINPROGRESS)
        conclude(visitor, visitor->result);
    while (visitor->result == -EINPROGRESS && still_waiting(visitor)) {
        /* A silent stranger at one address must not keep us from trying the others again. */
        if (visitor->dialer && clock_now() >= patience) {
            visitor->dial_patience *= 2;
            visitor->result = -EAGAIN;
        } else {
            poller_run(visitor->boot->poller, visitor->dialer ? patience : NEVER);
        }
    }
    dialer_cancel(&visitor->dialer);
}

static void rest(struct visitor *visitor, int64_t span)
{
    for (int64_t end = clock_after(span); still_waiting(visitor) && clock_now() < end;)
        poller_run(visitor->boot->poller, end);
}

static int await_table(struct visitor *visitor)
{
    struct boot *boot = visitor->boot;
    int64_t backoff = FIRST_PAUSE;

    extend_limit(visitor, 0);
    while (still_waiting(visitor)) {
        visitor->pause = backoff;
        backoff = earlier(2 * backoff, desk_interval(visitor->check_in.size));
        visit_once(visitor);
        if (visitor->result != -EAGAIN && visitor->result != -EINPROGRESS)
            break;
        rest(visitor, visitor->pause);
    }
    if (boot->table.size)
        return 0;
    if (visitor->result != -EAGAIN && visitor->result != -EINPROGRESS)
        return fail(-visitor->result, "%s", visitor->why);
    return fail(ETIMEDOUT, "missing %s after join_timeout (%g s): %s. %s", visitor->root->name,
                in_seconds(boot->settings->join_timeout), visitor->why, visitor->root->advice);
}

/* The desk waits to hear that every rank has the table. It knows if it sent it, or when a
 * connection that it holds closes. Only a first check-in is sure to have been read by now. */
static bool hanging_up_tells(struct visitor *visitor)
{
    if (visitor->post.poller)
        poller_run(visitor->boot->poller, 0); /* the desk may have said to come back */
    return visitor->result == 0 || (visitor->post.poller && visitor->check_ins == 1);
}

/* All ranks do this at once, so the desk may be slow. It would wait for us until the deadline. */
static void report_served(struct visitor *visitor)
{
    int64_t overdue = later(clock_now() - visitor->boot->deadline, 0);

    visitor->check_in.has_table = true;
    extend_limit(visitor, overdue + CONNECT_TIMEOUT + GRACE);
    for (int64_t pause = FIRST_PAUSE; still_waiting(visitor);) {
        visit_once(visitor);
        if (visitor->result != -EAGAIN || visitor->gone)
            break;
        pause = earlier(2 * pause, desk_interval(visitor->boot->table.size));
        rest(visitor, pause);
    }
    post_close(&visitor->post);
}

int visit_root(struct boot *boot, const struct root *root)
{
    struct visitor visitor = {.boot = boot,
                              .root = root,
                              .identity.rank = boot->desk_id,
                              .check_in = check_in_of(boot),
                              .dial_patience = CONNECT_TIMEOUT + SECOND,
                              .why = "it does not answer"};

    memcpy(visitor.identity.key, boot->secret, SECRET_SIZE);
    int rc = await_table(&visitor);
    relay_close(&visitor.relay);
    bool must_report = rc == 0 && !hanging_up_tells(&visitor);
    post_close(&visitor.post);
    if (rc == 0 && visitor.relays)
        relay_pass_on(boot, &visitor.identity);
    if (must_report)
        report_served(&visitor);
    timer_stop(&visitor.limit);
    return rc;
}
