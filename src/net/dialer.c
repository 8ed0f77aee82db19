/* Dials one process at several addresses. */
#include "net/dialer.h"

#include "net/socket.h"
#include "util/fd.h"
#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>

/* The first addresses nearly always work, so the others are not dialled until these have had time.
 */
enum { FIRST_ATTEMPTS = 4, REDIALS_MAX = 2 };
#define HEAD_START (50 * MILLISECOND)

struct attempt {
    struct dialer *dialer;
    struct dial_target target;
    struct watch watch;
    bool connecting, must_redial;
    int redials;
    struct handshake handshake; /* once it is done, the proof waits until the attempt has won */
};

struct dialer {
    struct dial dial;
    struct timer timer, grace;
    enum dial_outcome outcome;
    char *why; /* made at the first failure */
    const struct attempt *best_loser;
    bool best_loser_silent;
    char best_loser_why[DIAL_SKIPPED_MAX];
    int count, started, live;
    struct attempt attempts[];
};

static void advance(struct dialer *dialer);

void dialer_cancel(struct dialer **handle)
{
    struct dialer *dialer = *handle;

    if (!dialer)
        return;
    for (int i = 0; i < dialer->started; i++)
        poller_discard(dialer->dial.poller, &dialer->attempts[i].watch);
    timer_stop(&dialer->timer);
    timer_stop(&dialer->grace);
    free(dialer->why);
    free(dialer);
    *handle = NULL;
}

static void finish(struct dialer *dialer, struct attempt *winner)
{
    struct dial dial = dialer->dial;
    const struct attempt *loser = dialer->best_loser;
    struct dial_result result = {0};

    if (winner && loser && loser->target.priority > winner->target.priority) {
        result.skipped_priority = loser->target.priority;
        result.skipped_silent = dialer->best_loser_silent;
        text_copy(result.skipped, sizeof result.skipped, dialer->best_loser_why);
    }
    result.outcome = winner ? DIAL_CONNECTED : dialer->outcome;
    result.fd = winner ? poller_remove(dial.poller, &winner->watch) : -1;
    result.features = winner ? winner->handshake.features : 0;
    text_copy(result.why, sizeof result.why, dialer->why ? dialer->why : "");
    dialer_cancel(&dialer);
    dial.done(dial.arg, &result);
}

static bool is_over(const struct dialer *dialer)
{
    return dialer->live == 0 || dialer->outcome >= DIAL_GONE;
}

static bool has_answered(const struct attempt *attempt)
{
    return attempt->watch.fd >= 0 && attempt->handshake.state == HANDSHAKE_DONE;
}

/* A crowded listener drops callers, which is no reason to settle for a worse network. */
static bool deserves_redial(const struct attempt *attempt, enum dial_outcome outcome)
{
    const struct dialer *dialer = attempt->dialer;

    return outcome == DIAL_DROPPED && attempt->redials < REDIALS_MAX &&
           attempt->target.priority > dialer->attempts[dialer->count - 1].target.priority;
}

static void lose(struct attempt *attempt, enum dial_outcome outcome, const char *what)
{
    struct dialer *dialer = attempt->dialer;
    char where[ADDRESS_TEXT_MAX];

    poller_discard(dialer->dial.poller, &attempt->watch);
    dialer->live--;
    attempt->must_redial = deserves_redial(attempt, outcome);
    if (attempt->must_redial)
        return;
    if (attempt->target.certain && (outcome == DIAL_REFUSED || outcome == DIAL_WRONG_KEY))
        outcome = DIAL_GONE;
    if (outcome > dialer->outcome)
        dialer->outcome = outcome;
    address_text(&attempt->target.address, where);
    if (!dialer->why)
        dialer->why = calloc(1, ERROR_MAX);
    if (dialer->why)
        text_append(dialer->why, ERROR_MAX, "%s%s %s", *dialer->why ? "; " : "", where, what);
    if (!dialer->best_loser || attempt->target.priority > dialer->best_loser->target.priority) {
        dialer->best_loser = attempt;
        dialer->best_loser_silent = outcome == DIAL_TIMED_OUT;
        *dialer->best_loser_why = '\0';
        text_append(dialer->best_loser_why, DIAL_SKIPPED_MAX, "%s %s", where, what);
    }
}

static void lose_to_errno(struct attempt *attempt, int error)
{
    bool local = !address_is_ip(&attempt->target.address);

    errno = error;
    error_set_errno("failed");
    if (error == ECONNREFUSED || error == ENOENT)
        lose(attempt, DIAL_REFUSED, error == ENOENT ? "does not exist" : "refused the connection");
    else if ((error == EAGAIN && local) || error == ECONNRESET || error == EPIPE)
        lose(attempt, DIAL_DROPPED, "dropped the connection");
    else if (error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS)
        lose(attempt, DIAL_NO_RESOURCES, error_text());
    else
        lose(attempt, error == ETIMEDOUT ? DIAL_TIMED_OUT : DIAL_UNREACHABLE, error_text());
}

static void lose_to_verdict(struct attempt *attempt)
{
    uint32_t detail = attempt->handshake.detail;
    char what[128];

    switch (attempt->handshake.status) {
    case HELLO_WRONG_KEY:
        lose(attempt, DIAL_WRONG_KEY, "has another key, or belongs to another job");
        break;
    case HELLO_NO_DESCRIPTORS:
        snprintf(what, sizeof what,
                 "has no descriptor left (RLIMIT_NOFILE is %u there: raise it with ulimit -n)",
                 detail);
        lose(attempt, DIAL_NO_RESOURCES, what);
        break;
    case HELLO_WRONG_RANK:
        snprintf(what, sizeof what, "leads to rank %d", (int)detail);
        lose(attempt, DIAL_REFUSED,
             (int)detail < 0 || attempt->handshake.rank < 0 ? "belongs to another job" : what);
        break;
    case HELLO_GAVE_UP:
        lose(attempt, DIAL_GAVE_UP, "has given up on this rank");
        break;
    case HELLO_WRONG_VERSION:
        snprintf(what, sizeof what, "runs wireup %s, and this process runs %s",
                 release_name(detail).text, release_name(release_number()).text);
        lose(attempt, DIAL_WRONG_VERSION, what);
        break;
    default:
        lose(attempt, DIAL_REFUSED, "is not wireup");
    }
}

/* Sending is also how we learn whether TCP has connected. */
static void send_hello(struct attempt *attempt)
{
    const struct handshake *handshake = &attempt->handshake;
    ssize_t rc = socket_write_bytes(attempt->watch.fd, handshake->output, handshake->output_size);

    attempt->connecting = rc == -EAGAIN;
    /* Whoever hung up may have said why first, so read on. */
    if (rc < 0 && rc != -EAGAIN && rc != -EPIPE && rc != -ECONNRESET)
        lose_to_errno(attempt, (int)-rc);
    else
        poller_change(attempt->dialer->dial.poller, &attempt->watch,
                      attempt->connecting ? EPOLLOUT : EPOLLIN);
}

static void send_proof(struct attempt *attempt)
{
    const struct handshake *handshake = &attempt->handshake;
    ssize_t rc = socket_write_bytes(attempt->watch.fd, handshake->output, handshake->output_size);

    if (rc != (ssize_t)handshake->output_size)
        lose_to_errno(attempt, rc < 0 && rc != -EAGAIN ? (int)-rc : ENOBUFS);
}

static void read_reply(struct attempt *attempt)
{
    struct handshake *handshake = &attempt->handshake;
    uint8_t bytes[GREETING_SIZE];
    ssize_t got = socket_read_bytes(attempt->watch.fd, bytes, handshake_wants(handshake));

    if (got > 0)
        handshake_input(handshake, bytes, (size_t)got);
    else if (got != -EAGAIN)
        lose_to_errno(attempt, got ? (int)-got : ECONNRESET);
    if (handshake->state == HANDSHAKE_REFUSED)
        lose_to_verdict(attempt);
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct attempt *attempt = container_of(watch, struct attempt, watch);

    (void)events;
    if (attempt->connecting)
        send_hello(attempt);
    else if (has_answered(attempt)) /* it has nothing to say before our proof */
        lose_to_errno(attempt, ECONNRESET);
    else
        read_reply(attempt);
    advance(attempt->dialer);
}

static void on_timer(struct timer *timer)
{
    struct dialer *dialer = container_of(timer, struct dialer, timer);

    for (int i = 0; i < dialer->started; i++) {
        struct attempt *attempt = &dialer->attempts[i];
        if (attempt->watch.fd < 0)
            continue;
        if (attempt->connecting)
            lose(attempt, DIAL_TIMED_OUT, "timed out");
        else if (socket_abandoned(attempt->watch.fd, dialer->dial.peer_timeout))
            lose(attempt, DIAL_TIMED_OUT, "stopped acknowledging");
    }
    timer_start(dialer->dial.poller, timer, dialer->dial.peer_timeout / 4, on_timer);
    advance(dialer);
}

static void start_attempt(struct attempt *attempt)
{
    struct dialer *dialer = attempt->dialer;
    const struct dial_target *target = &attempt->target;
    int fd = socket_connect_from(&target->address, target->source.size ? &target->source : NULL);
    uint8_t nonce[NONCE_SIZE];

    dialer->live++;
    int rc = fd < 0 ? fd : poller_add(dialer->dial.poller, &attempt->watch, fd, EPOLLIN, on_ready);
    if (rc < 0) {
        fd_close(&fd);
        lose_to_errno(attempt, -rc);
        return;
    }
    if (address_is_ip(&target->address))
        socket_tune(fd, dialer->dial.peer_timeout);
    secret_random(nonce, sizeof nonce);
    handshake_dial(&attempt->handshake, dialer->dial.self, dialer->dial.rank, nonce);
    send_hello(attempt);
}

static void redial(struct attempt *attempt)
{
    attempt->must_redial = false;
    attempt->redials++;
    start_attempt(attempt);
}

static void start_the_rest(struct dialer *dialer)
{
    while (dialer->started < dialer->count && dialer->outcome < DIAL_GONE)
        start_attempt(&dialer->attempts[dialer->started++]);
    timer_start(dialer->dial.poller, &dialer->timer, dialer->dial.connect_timeout, on_timer);
}

static void on_head_start_over(struct timer *timer)
{
    struct dialer *dialer = container_of(timer, struct dialer, timer);

    start_the_rest(dialer);
    advance(dialer);
}

static struct attempt *best_answer(struct dialer *dialer)
{
    for (int i = 0; i < dialer->started; i++)
        if (has_answered(&dialer->attempts[i]))
            return &dialer->attempts[i];
    return NULL;
}

/* An attempt that is still open, and would be better than this one. */
static struct attempt *better_than(const struct attempt *attempt)
{
    for (struct attempt *each = attempt->dialer->attempts; each < attempt; each++)
        if (each->watch.fd >= 0 && each->target.priority > attempt->target.priority)
            return each;
    return NULL;
}

/* The process has answered elsewhere, so it is not the one that keeps these waiting. */
static void on_grace_over(struct timer *timer)
{
    struct dialer *dialer = container_of(timer, struct dialer, grace);
    const struct attempt *answer = best_answer(dialer);

    for (struct attempt *silent; answer && (silent = better_than(answer));)
        lose(silent, DIAL_TIMED_OUT, "did not answer");
    advance(dialer);
}

/* Dials what has become due: addresses that dropped us, and the rest once the first have failed. */
static void start_due_attempts(struct dialer *dialer)
{
    for (int i = 0; i < dialer->count && dialer->outcome < DIAL_GONE; i++) {
        if (i == dialer->started && dialer->live == 0)
            start_the_rest(dialer);
        while (dialer->attempts[i].must_redial)
            redial(&dialer->attempts[i]);
    }
}

/* Runs after every event, and may free the dialer. */
static void advance(struct dialer *dialer)
{
    struct attempt *answer;

    for (;;) {
        start_due_attempts(dialer);
        answer = best_answer(dialer);
        if (!answer || (dialer->dial.grace && better_than(answer)))
            break;
        send_proof(answer);
        if (has_answered(answer)) {
            finish(dialer, answer);
            return;
        }
    }
    if (is_over(dialer))
        finish(dialer, NULL);
    else if (answer && !timer_running(&dialer->grace))
        timer_start(dialer->dial.poller, &dialer->grace, dialer->dial.grace, on_grace_over);
}

/* A local socket that has taken the connection, or is busy, is the one to use. */
static void start_local_attempts(struct dialer *dialer)
{
    while (dialer->started < dialer->count &&
           !address_is_ip(&dialer->attempts[dialer->started].target.address)) {
        start_attempt(&dialer->attempts[dialer->started++]);
        if (dialer->live || dialer->outcome >= DIAL_DROPPED)
            dialer->count = dialer->started;
    }
}

static void start_first_attempts(struct dialer *dialer)
{
    int first = dialer->started;

    while (dialer->started < dialer->count && dialer->outcome < DIAL_GONE) {
        struct attempt *next = &dialer->attempts[dialer->started];
        if (dialer->dial.grace && (dialer->started - first == FIRST_ATTEMPTS ||
                                   next->target.priority < dialer->attempts[first].target.priority))
            break;
        dialer->started++;
        start_attempt(next);
    }
}

struct dialer *dialer_start(const struct dial *dial, const struct dial_target *targets, int count)
{
    struct dialer *dialer = malloc(sizeof *dialer + (size_t)count * sizeof(struct attempt));

    if (!dialer)
        return NULL;
    *dialer = (struct dialer){.dial = *dial, .count = count};
    for (int i = 0; i < count; i++)
        dialer->attempts[i] =
            (struct attempt){.dialer = dialer, .target = targets[i], .watch.fd = -1};
    start_local_attempts(dialer);
    start_first_attempts(dialer);
    start_due_attempts(dialer);
    if (is_over(dialer))
        timer_start(dial->poller, &dialer->timer, 0, on_timer);
    else if (dialer->started < dialer->count)
        timer_start(dial->poller, &dialer->timer, HEAD_START, on_head_start_over);
    else
        timer_start(dial->poller, &dialer->timer, dial->connect_timeout, on_timer);
    return dialer;
}
