/* Dials one process at several addresses. */
#include "base/dialer.h"

#include "base/fd.h"
#include "base/socket.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>

struct attempt {
    struct dialer *dialer;
    struct dial_target target;
    struct watch watch;
    bool connecting;
    struct handshake handshake;
};

struct dialer {
    struct dial dial;
    struct timer timer;
    enum dial_outcome outcome;
    char *why; /* made at the first failure */
    int count, live;
    struct attempt attempts[];
};

void dialer_cancel(struct dialer **handle)
{
    struct dialer *dialer = *handle;

    if (!dialer)
        return;
    for (int i = 0; i < dialer->count; i++)
        poller_discard(dialer->dial.poller, &dialer->attempts[i].watch);
    timer_stop(&dialer->timer);
    free(dialer->why);
    free(dialer);
    *handle = NULL;
}

static void finish(struct dialer *dialer, struct attempt *winner)
{
    struct dial dial = dialer->dial;
    struct dial_result result;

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

static void lose(struct attempt *attempt, enum dial_outcome outcome, const char *what)
{
    struct dialer *dialer = attempt->dialer;
    char where[ADDRESS_TEXT_MAX];

    if (attempt->target.certain && (outcome == DIAL_REFUSED || outcome == DIAL_WRONG_KEY))
        outcome = DIAL_GONE;
    if (outcome > dialer->outcome)
        dialer->outcome = outcome;
    if (!dialer->why)
        dialer->why = calloc(1, ERROR_MAX);
    if (dialer->why)
        text_append(dialer->why, ERROR_MAX, "%s%s %s", *dialer->why ? "; " : "",
                    address_text(&attempt->target.address, where), what);
    poller_discard(dialer->dial.poller, &attempt->watch);
    dialer->live--;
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

    switch (attempt->handshake.verdict) {
    case VERDICT_WRONG_KEY:
        lose(attempt, DIAL_WRONG_KEY, "has another key, or belongs to another job");
        break;
    case VERDICT_NO_DESCRIPTORS:
        snprintf(what, sizeof what,
                 "has no descriptor left (RLIMIT_NOFILE is %u there: raise it with ulimit -n)",
                 detail);
        lose(attempt, DIAL_NO_RESOURCES, what);
        break;
    case VERDICT_WRONG_RANK:
        snprintf(what, sizeof what, "leads to rank %d", (int)detail);
        lose(attempt, DIAL_REFUSED,
             (int)detail < 0 || attempt->handshake.rank < 0 ? "belongs to another job" : what);
        break;
    case VERDICT_GAVE_UP:
        lose(attempt, DIAL_GAVE_UP, "has given up on this rank");
        break;
    case VERDICT_WRONG_VERSION:
        snprintf(what, sizeof what, "speaks protocol version %u, and this process version %d",
                 detail, PROTOCOL_VERSION);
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
    else if (handshake->state == HANDSHAKE_DONE)
        send_proof(attempt);
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct attempt *attempt = container_of(watch, struct attempt, watch);

    (void)events;
    if (attempt->connecting)
        send_hello(attempt);
    else
        read_reply(attempt);
    if (attempt->handshake.state == HANDSHAKE_DONE && watch->fd >= 0)
        finish(attempt->dialer, attempt);
    else if (is_over(attempt->dialer))
        finish(attempt->dialer, NULL);
}

static void on_timer(struct timer *timer)
{
    struct dialer *dialer = container_of(timer, struct dialer, timer);

    for (int i = 0; i < dialer->count; i++) {
        struct attempt *attempt = &dialer->attempts[i];
        if (attempt->watch.fd < 0)
            continue;
        if (attempt->connecting)
            lose(attempt, DIAL_TIMED_OUT, "timed out");
        else if (socket_abandoned(attempt->watch.fd, dialer->dial.peer_timeout))
            lose(attempt, DIAL_TIMED_OUT, "stopped acknowledging");
    }
    if (is_over(dialer))
        finish(dialer, NULL);
    else
        timer_start(dialer->dial.poller, timer, dialer->dial.peer_timeout / 4, on_timer);
}

static void start_attempt(struct dialer *dialer, const struct dial_target *target)
{
    struct attempt *attempt = &dialer->attempts[dialer->count++];
    int fd = socket_connect_from(&target->address, target->source.size ? &target->source : NULL);
    uint8_t nonce[NONCE_SIZE];

    *attempt = (struct attempt){.dialer = dialer, .target = *target, .watch.fd = -1};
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

struct dialer *dialer_start(const struct dial *dial, const struct dial_target *targets, int count)
{
    struct dialer *dialer = malloc(sizeof *dialer + (size_t)count * sizeof(struct attempt));

    if (!dialer)
        return NULL;
    *dialer = (struct dialer){.dial = *dial};
    for (int i = 0; i < count && dialer->outcome < DIAL_DROPPED; i++) {
        start_attempt(dialer, &targets[i]);
        if (dialer->live && !address_is_ip(&targets[i].address))
            break;
    }
    timer_start(dial->poller, &dialer->timer, is_over(dialer) ? 0 : dial->connect_timeout,
                on_timer);
    return dialer;
}
