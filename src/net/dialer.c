/* Dials one process at several addresses. */
#include "net/dialer.h"

#include "net/encryption.h"
#include "net/socket.h"
#include "util/fd.h"
#include "util/text.h"

#include <stdlib.h>

/* The first few addresses nearly always work, so the others are dialled only after a while. */
enum { FIRST_ATTEMPTS = 4, REDIALS_MAX = 2 };
#define HEAD_START (50 * MILLISECOND)

/* Where an attempt failed. */
enum attempt_failure {
    NOT_FAILED,
    FAILED_IN_SOCKET,    /* see `error` */
    FAILED_IN_HANDSHAKE, /* see `handshake` */
    FAILED_TO_LOAD_TLS,
    FAILED_TO_CONNECT, /* within connect_timeout */
    FAILED_TO_ACKNOWLEDGE,
    FAILED_TO_ANSWER, /* while another address had */
};

/* The dialling of one address. */
struct attempt {
    struct dialer *dialer;
    struct dial_target target;
    struct watch watch;
    bool connecting, must_redial;
    int redials;
    struct handshake handshake; /* once it is done, the proof waits until this attempt is chosen */
    struct tls *tls;            /* after the proof */
    enum attempt_failure failure;
    int error; /* a positive errno */
};

struct dialer {
    struct dial dial;
    struct timer timer, grace;
    enum dial_outcome outcome; /* the most telling failure so far */
    int count, started, live;
    struct attempt *chosen;  /* it has sent its proof */
    bool chosen_is_ready;    /* and has finished any TLS handshake */
    struct error load_error; /* for FAILED_TO_LOAD_TLS */
    struct attempt attempts[];
};

static void advance(struct dialer *dialer);

static void close_attempt(struct attempt *attempt)
{
    tls_close(attempt->tls);
    attempt->tls = NULL;
    poller_discard(attempt->dialer->dial.poller, &attempt->watch);
}

void dialer_cancel(struct dialer **handle)
{
    struct dialer *dialer = *handle;

    if (!dialer)
        return;
    for (int i = 0; i < dialer->started; i++)
        close_attempt(&dialer->attempts[i]);
    error_clear(&dialer->load_error);
    timer_stop(&dialer->timer);
    timer_stop(&dialer->grace);
    free(dialer);
    *handle = NULL;
}

/* ---- Failures ---- */

static enum dial_outcome outcome_of_errno(const struct attempt *attempt)
{
    int error = attempt->error;

    if (error == ECONNREFUSED || error == ENOENT)
        return DIAL_REFUSED;
    if (error == ECONNRESET || error == EPIPE || error == EBADMSG ||
        (error == EAGAIN && !address_is_ip(&attempt->target.address)))
        return DIAL_DROPPED;
    if (error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS)
        return DIAL_NO_RESOURCES;
    return error == ETIMEDOUT ? DIAL_TIMED_OUT : DIAL_UNREACHABLE;
}

static enum dial_outcome outcome_of(const struct attempt *attempt)
{
    static const enum dial_outcome by_status[] = {[HELLO_WRONG_KEY] = DIAL_WRONG_KEY,
                                                  [HELLO_NO_DESCRIPTORS] = DIAL_NO_RESOURCES,
                                                  [HELLO_WRONG_RANK] = DIAL_REFUSED,
                                                  [HELLO_GAVE_UP] = DIAL_GAVE_UP,
                                                  [HELLO_WRONG_VERSION] = DIAL_WRONG_VERSION,
                                                  [HELLO_MALFORMED] = DIAL_REFUSED,
                                                  [HELLO_LEAVING] = DIAL_GONE,
                                                  [HELLO_ENCRYPT_DIFFERS] = DIAL_CANNOT_ENCRYPT,
                                                  [HELLO_CANNOT_ENCRYPT] = DIAL_CANNOT_ENCRYPT};

    if (attempt->failure == FAILED_TO_LOAD_TLS)
        return DIAL_CANNOT_ENCRYPT;
    if (attempt->failure == FAILED_IN_HANDSHAKE)
        return by_status[attempt->handshake.status];
    return attempt->failure == FAILED_IN_SOCKET ? outcome_of_errno(attempt) : DIAL_TIMED_OUT;
}

static void describe_refusal(const struct handshake *handshake, char *text, size_t capacity)
{
    uint32_t detail = handshake->detail;

    if (handshake->status == HELLO_WRONG_KEY)
        text_append(text, capacity, "has another key, or belongs to another job");
    else if (handshake->status == HELLO_NO_DESCRIPTORS)
        text_append(text, capacity,
                    "has no descriptor left (RLIMIT_NOFILE is %u there: raise it with ulimit -n)",
                    detail);
    else if (handshake->status == HELLO_WRONG_RANK && ((int)detail < 0 || handshake->rank < 0))
        text_append(text, capacity, "belongs to another job");
    else if (handshake->status == HELLO_WRONG_RANK)
        text_append(text, capacity, "leads to rank %d", (int)detail);
    else if (handshake->status == HELLO_LEAVING)
        text_append(text, capacity, "is leaving the job");
    else if (handshake->status == HELLO_ENCRYPT_DIFFERS)
        encryption_describe_difference(handshake, text, capacity);
    else if (handshake->status == HELLO_CANNOT_ENCRYPT)
        text_append(text, capacity, "cannot encrypt: there, " ENCRYPTION_REMEDY);
    else if (handshake->status == HELLO_GAVE_UP)
        text_append(text, capacity, "has given up on this rank");
    else if (handshake->status == HELLO_WRONG_VERSION)
        text_append(text, capacity, "runs wireup %s, and this process runs %s",
                    release_name(detail).text, release_name(release_number()).text);
    else
        text_append(text, capacity, "is not wireup");
}

static const char *describe_errno(const struct attempt *attempt)
{
    if (outcome_of(attempt) == DIAL_REFUSED)
        return attempt->error == ENOENT ? "does not exist" : "refused the connection";
    if (outcome_of(attempt) == DIAL_DROPPED)
        return attempt->error == EBADMSG ? "failed the TLS handshake" : "dropped the connection";
    errno = attempt->error;
    error_set_errno("failed");
    return error_text();
}

/* Appends the address, and what happened there. */
static void describe_failure(const struct attempt *attempt, char *text, size_t capacity)
{
    static const char *const timeouts[] = {[FAILED_TO_CONNECT] = "timed out",
                                           [FAILED_TO_ACKNOWLEDGE] = "stopped acknowledging",
                                           [FAILED_TO_ANSWER] = "did not answer"};
    char where[ADDRESS_TEXT_MAX];

    text_append(text, capacity, "%s%s ", *text ? "; " : "",
                address_text(&attempt->target.address, where));
    if (attempt->failure == FAILED_IN_HANDSHAKE)
        describe_refusal(&attempt->handshake, text, capacity);
    else if (attempt->failure == FAILED_TO_LOAD_TLS)
        text_append(text, capacity, "is on another host, and %s",
                    error_detail(&attempt->dialer->load_error));
    else
        text_append(text, capacity, "%s",
                    attempt->failure == FAILED_IN_SOCKET ? describe_errno(attempt)
                                                         : timeouts[attempt->failure]);
}

/* An overloaded listener drops connections, which is no reason to settle for a worse network. */
static bool deserves_redial(const struct attempt *attempt)
{
    const struct dialer *dialer = attempt->dialer;

    return outcome_of(attempt) == DIAL_DROPPED && attempt->redials < REDIALS_MAX &&
           attempt->target.priority > dialer->attempts[dialer->count - 1].target.priority;
}

static void fail_attempt(struct attempt *attempt, enum attempt_failure failure)
{
    struct dialer *dialer = attempt->dialer;

    close_attempt(attempt);
    if (dialer->chosen == attempt)
        dialer->chosen = NULL;
    dialer->live--;
    attempt->failure = failure;
    attempt->must_redial = deserves_redial(attempt);
    if (attempt->must_redial) {
        attempt->failure = NOT_FAILED;
        return;
    }
    enum dial_outcome outcome = outcome_of(attempt);
    if (attempt->target.certain && (outcome == DIAL_REFUSED || outcome == DIAL_WRONG_KEY))
        outcome = DIAL_GONE;
    if (outcome > dialer->outcome)
        dialer->outcome = outcome;
}

static void fail_with_errno(struct attempt *attempt, int error)
{
    attempt->error = error;
    fail_attempt(attempt, FAILED_IN_SOCKET);
}

/* ---- Dialling ---- */

/* `chosen` is NULL if every attempt has failed. */
static void finish(struct dialer *dialer, struct attempt *chosen)
{
    struct dial dial = dialer->dial;
    struct dial_result result = {.outcome = dialer->outcome, .connection.fd = -1};
    const struct attempt *best_failed = NULL;

    for (struct attempt *each = dialer->attempts; each < dialer->attempts + dialer->started;
         each++) {
        if (!each->failure)
            continue;
        describe_failure(each, result.why, sizeof result.why);
        if (!best_failed || each->target.priority > best_failed->target.priority)
            best_failed = each;
    }
    if (best_failed)
        result.target = best_failed->target;
    if (chosen) {
        result.outcome = DIAL_CONNECTED;
        result.connection =
            connection_take(dial.poller, &chosen->watch, chosen->tls, dial.keeps_in_poller);
        chosen->tls = NULL;
        result.features = chosen->handshake.features;
        result.target = chosen->target;
    }
    if (chosen && chosen->handshake.state == HANDSHAKE_REFERRED) {
        result.outcome = DIAL_REFERRED;
        memcpy(result.referral, handshake_referral(&chosen->handshake), REFERRAL_SIZE);
    }
    if (chosen && best_failed && best_failed->target.priority > chosen->target.priority) {
        result.skipped_priority = best_failed->target.priority;
        result.skipped_silent = outcome_of(best_failed) == DIAL_TIMED_OUT;
        describe_failure(best_failed, result.skipped, sizeof result.skipped);
    }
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

/* Sending is also how we learn whether TCP has connected. */
static void send_hello(struct attempt *attempt)
{
    const struct handshake *handshake = &attempt->handshake;
    ssize_t rc = socket_write_bytes(attempt->watch.fd, handshake->output, handshake->output_size);

    attempt->connecting = rc == -EAGAIN;
    /* An acceptor that closed the connection may have sent its reason first, so read on. */
    if (rc < 0 && rc != -EAGAIN && rc != -EPIPE && rc != -ECONNRESET)
        fail_with_errno(attempt, (int)-rc);
    else
        poller_change(attempt->dialer->dial.poller, &attempt->watch,
                      attempt->connecting ? EPOLLOUT : EPOLLIN);
}

static void encrypt_chosen(struct attempt *attempt)
{
    int rc = encryption_start(&attempt->handshake, attempt->watch.fd, true, &attempt->tls);

    attempt->dialer->chosen_is_ready = rc == 0;
    if (rc < 0 && rc != -EAGAIN)
        fail_with_errno(attempt, -rc);
}

/* Sends the proof, and starts TLS. */
static void choose(struct attempt *attempt)
{
    const struct handshake *handshake = &attempt->handshake;
    ssize_t rc = encryption_prepare(handshake);

    if (rc < 0) {
        error_store(&attempt->dialer->load_error, (int)rc);
        fail_attempt(attempt, FAILED_TO_LOAD_TLS);
        return;
    }
    attempt->dialer->chosen = attempt;
    rc = socket_write_bytes(attempt->watch.fd, handshake->output, handshake->output_size);
    if (rc == (ssize_t)handshake->output_size)
        encrypt_chosen(attempt);
    else
        fail_with_errno(attempt, rc < 0 && rc != -EAGAIN ? (int)-rc : ENOBUFS);
}

static void read_reply(struct attempt *attempt)
{
    struct handshake *handshake = &attempt->handshake;
    uint8_t bytes[sizeof handshake->transcript];
    ssize_t got = socket_read_bytes(attempt->watch.fd, bytes, handshake_wants(handshake));

    if (got > 0)
        handshake_input(handshake, bytes, (size_t)got);
    else if (got != -EAGAIN)
        fail_with_errno(attempt, got ? (int)-got : ECONNRESET);
    if (handshake->state == HANDSHAKE_REFUSED)
        fail_attempt(attempt, FAILED_IN_HANDSHAKE);
    if (handshake->state == HANDSHAKE_REFERRED && attempt->dialer->chosen) {
        fail_with_errno(attempt, ECONNRESET);
    } else if (handshake->state == HANDSHAKE_REFERRED) {
        attempt->dialer->chosen = attempt;
        attempt->dialer->chosen_is_ready = true;
    }
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct attempt *attempt = container_of(watch, struct attempt, watch);

    (void)events;
    if (attempt->connecting)
        send_hello(attempt);
    else if (attempt == attempt->dialer->chosen)
        encrypt_chosen(attempt);
    else if (has_answered(attempt)) /* it has nothing to say before our proof */
        fail_with_errno(attempt, ECONNRESET);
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
            fail_attempt(attempt, FAILED_TO_CONNECT);
        else if (socket_abandoned(attempt->watch.fd, dialer->dial.peer_timeout))
            fail_attempt(attempt, FAILED_TO_ACKNOWLEDGE);
    }
    timer_start(dialer->dial.poller, timer, dialer->dial.peer_timeout / 4, on_timer);
    advance(dialer);
}

static void start_attempt(struct attempt *attempt)
{
    struct dialer *dialer = attempt->dialer;
    const struct dial_target *target = &attempt->target;
    int fd = socket_connect(&target->address, target->source.size ? &target->source : NULL);
    uint8_t nonce[NONCE_SIZE];

    dialer->live++;
    int crosses_hosts = fd < 0 ? fd : socket_crosses_hosts(fd, &target->address);
    int rc = crosses_hosts < 0
                 ? crosses_hosts
                 : poller_add(dialer->dial.poller, &attempt->watch, fd, EPOLLIN, on_ready);
    if (rc < 0) {
        fd_close(&fd);
        fail_with_errno(attempt, -rc);
        return;
    }
    if (address_is_ip(&target->address))
        socket_tune(fd, dialer->dial.peer_timeout);
    secret_random(nonce, sizeof nonce);
    handshake_dial(&attempt->handshake, dialer->dial.self, dialer->dial.rank, dialer->dial.purpose,
                   crosses_hosts, nonce);
    send_hello(attempt);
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

/* The process has answered at another address, so the silence at these is the network's. */
static void on_grace_over(struct timer *timer)
{
    struct dialer *dialer = container_of(timer, struct dialer, grace);
    const struct attempt *answer = best_answer(dialer);

    for (struct attempt *silent; answer && !dialer->chosen && (silent = better_than(answer));)
        fail_attempt(silent, FAILED_TO_ANSWER);
    advance(dialer);
}

/* Dials what has become due: addresses that dropped us, and the rest once the first have failed. */
static void start_due_attempts(struct dialer *dialer)
{
    for (int i = 0; i < dialer->count && dialer->outcome < DIAL_GONE; i++) {
        if (i == dialer->started && dialer->live == 0)
            start_the_rest(dialer);
        for (struct attempt *attempt = &dialer->attempts[i]; attempt->must_redial;) {
            attempt->must_redial = false;
            attempt->redials++;
            start_attempt(attempt);
        }
    }
}

/* Runs after every event, and may free the dialer. */
static void advance(struct dialer *dialer)
{
    struct attempt *answer = NULL;

    while (!dialer->chosen && dialer->outcome != DIAL_CANNOT_ENCRYPT) {
        start_due_attempts(dialer);
        answer = best_answer(dialer);
        if (!answer || (dialer->dial.grace && better_than(answer)))
            break;
        choose(answer);
    }
    if (dialer->chosen && dialer->chosen_is_ready)
        finish(dialer, dialer->chosen);
    else if (!dialer->chosen && is_over(dialer))
        finish(dialer, NULL);
    else if (!dialer->chosen && answer && !timer_running(&dialer->grace))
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
