/* One rank's part in the test of one ordered pair: verified messages, each within a time limit. */
#include "bench/matrix/pair_test.h"

#include "bench/coordinator/pattern.h"
#include "bench/coordinator/startup.h"
#include "bench/matrix/probes.h"

#include "api/fresh_path.h"

#include <stdlib.h>
#include <string.h>

/* Once a path is open, this many seconds without its message mean a stall. */
#define STALL_SECONDS 4.0
#define DATAGRAM_SECONDS 1.0

/* A reply must fit one packet. */
enum { REASON_MAX = 800, FALLBACK_MAX = 400 };

const struct field pair_order_fields[] = {FIELD(struct pair_order, kind),
                                          FIELD(struct pair_order, partner),
                                          FIELD(struct pair_order, sends),
                                          FIELD(struct pair_order, seconds),
                                          FIELD(struct pair_order, tries_datagrams),
                                          FIELD(struct pair_order, port),
                                          FIELD(struct pair_order, rdma),
                                          FIELD(struct pair_order, probes),
                                          FIELD(struct pair_order, probe_patience),
                                          FIELD(struct pair_order, reports_cpu_wait),
                                          FIELD(struct pair_order, common_seconds),
                                          FIELD(struct pair_order, source),
                                          FIELD(struct pair_order, target),
                                          {0}};

/* Keeps at most `longest` bytes of it, and cuts between two words. */
static const char *shorten(const char *text, size_t longest)
{
    if (!text || strlen(text) <= longest)
        return keep_text(text);
    const char *space = memrchr(text, ' ', longest);
    return keep_format("%.*s ...", (int)(space ? (size_t)(space - text) : longest), text);
}

void pair_test_set_failure(struct pair_test *test, enum outcome outcome, const char *why)
{
    if (test->reply.outcome != PASSED)
        return;
    test->reply.outcome = outcome;
    test->reply.failure = shorten(why, REASON_MAX);
}

bool pair_test_sync(struct pair_test *test, struct bytes *bytes, double seconds)
{
    struct pair_message message = {.outcome = test->reply.outcome};

    if (bytes)
        message.bytes = *bytes;
    /* The partner may still need what this rank has only queued. */
    wu_poll(test->path.job, NULL, 0, 0);
    message = relay_exchange(test->relay, message, seconds);
    if (bytes)
        *bytes = message.bytes;
    if (test->reply.outcome == PASSED)
        test->reply.outcome = message.outcome;
    return test->reply.outcome == PASSED;
}

/* ---- The path ---- */

static bool exchange_addresses(void *arg, const void *mine, void *theirs, size_t size)
{
    struct pair_test *test = arg;
    struct pair_message message = {.bytes.size = size};

    _Static_assert(sizeof message.bytes.data >= FRESH_PATH_EXCHANGE_MAX, "an address must fit");
    memcpy(message.bytes.data, mine, size);
    message = relay_exchange(test->relay, message, test->order.seconds);
    memcpy(theirs, message.bytes.data, size);
    return message.bytes.size == size;
}

static void open_path(struct pair_test *test)
{
    const struct pair_order *order = &test->order;
    wu_job *job = test->relay->coordinator->job;
    const char *settings[8] = {0}, **next = settings;

    /* Under connect=all, the call goes on to connect. */
    *next++ = keep_format("join_timeout=%.3f", order->seconds);
    /* Other networks would make up for a bad one. */
    job_stop_striping(job);
    *next++ = "paths=1";
    *next++ = "reconnect=off";
    *next++ = STARTUP_SEGMENTS_AT_ONCE;
    /* What one pair would warn of, all would, and the result says it once. */
    if (!getenv("WIREUP_LOG"))
        *next++ = "log=error";
    if (order->port) {
        *next++ = order->rdma ? "transports=verbs" : "transports=tcp";
        *next = keep_format("%s=%s", order->rdma ? "device" : "interfaces", order->port);
    }
    test->path.limit = order->seconds;
    int rc =
        fresh_path_open(job, order->partner, settings, exchange_addresses, test, &test->path.job);
    /* The ports setting may leave no room for another listener. The job's own path must do then. */
    if (rc == -EADDRINUSE && !order->port)
        test->path.job = job;
    else if (rc == -EADDRINUSE && !test->plan->options->each_port)
        test->reply.outcome = UNTESTED;
    else if (rc < 0)
        pair_test_fail(test, UNREACHABLE, "%s", wu_error());
}

static void close_path(struct pair_test *test)
{
    if (!test->path.job || test->path.job == test->relay->coordinator->job)
        return;
    /* Both have finished, so there is no need to wait for a goodbye to arrive. */
    wu_disconnect(test->path.job, test->order.partner);
    wu_leave(test->path.job);
}

/* Why the path has failed, or NULL if it has not. */
static const char *path_failure(const struct pair_test *test)
{
    return job_peer_failure(test->path.job, test->order.partner).cause;
}

static void describe_path(struct pair_test *test)
{
    wu_job *job = test->path.job;
    int partner = test->order.partner;

    test->reply.device = keep_text(wu_peer_info(job, partner, "device"));
    if (!test->order.sends) /* the sender's word on the rest is enough */
        return;
    test->reply.transport = keep_text(wu_peer_info(job, partner, "transport"));
    test->reply.method = keep_text(wu_peer_info(job, partner, "method"));
    test->reply.reason = shorten(wu_peer_info(job, partner, "reason"), REASON_MAX);
    test->reply.fallback = shorten(wu_peer_info(job, partner, "fallback"), FALLBACK_MAX);
}

/* ---- Messages ---- */

static double seconds_for(const struct pair_test *test, int index)
{
    if (index == 0 || index == test->plan->count)
        return test->order.seconds;
    return fmin(test->order.seconds, STALL_SECONDS) +
           (double)test->plan->sizes[index] / SLOWEST_RATE;
}

/* A receive from any rank dials nobody, but neither does it end when the path fails. */
static int await(struct pair_test *test, wu_request **request, wu_status *status, double seconds)
{
    double deadline = now() + seconds;
    int rc;

    do
        rc = coordinator_wait(&test->path, request, status, 0);
    while (rc == -ETIMEDOUT && now() < deadline && !path_failure(test));
    return rc;
}

static void check_completion(struct pair_test *test, int index, int rc, const wu_status *status)
{
    size_t size = test->plan->sizes[index];
    enum outcome lost = index == 0 ? UNREACHABLE : STALLED;
    const char *cause = path_failure(test);

    if (rc == -EINTR)
        test->reply.outcome = UNTESTED;
    else if (rc == -ETIMEDOUT && !cause)
        pair_test_fail(test, lost, "a message of %s did not arrive in %s", show_size(size).text,
                       show_seconds(seconds_for(test, index)).text);
    else if (rc < 0 && rc != -EMSGSIZE)
        pair_test_fail(test, lost, "a message of %s failed: %s", show_size(size).text,
                       cause ? cause : wu_error());
    else if (!test->order.sends && status->size != size)
        pair_test_fail(test, CORRUPT, "a message of %zu bytes arrived with %zu", size,
                       status->size);
}

/* Leaves *request running if the message is stuck. */
static void pass_message(struct pair_test *test, int index, char *buffer, wu_request **request)
{
    bool sends = test->order.sends;
    int own = test->relay->coordinator->rank, partner = test->order.partner;
    int from = sends ? own : partner;
    size_t size = test->plan->sizes[index], good;
    uint64_t seed = ((uint64_t)from << 40 | (uint64_t)(own + partner) << 20) + size;
    int64_t tag = TAG_FIRST_SENDER + from;
    wu_status status = {0};

    (sends ? pattern_fill : pattern_spoil)(buffer, size, seed);
    int rc = sends ? wu_isend(test->path.job, partner, tag, buffer, size, request)
                   : wu_irecv(test->path.job, WU_ANY_RANK, tag, buffer, size, request);
    if (rc == 0)
        rc = await(test, request, &status, seconds_for(test, index));
    check_completion(test, index, rc, &status);
    if (test->reply.outcome != PASSED)
        return;
    if (!sends && (good = pattern_check(buffer, size, seed)) < size)
        pair_test_fail(test, CORRUPT, "a message of %s arrived with byte %zu wrong",
                       show_size(size).text, good);
    if (!path_failure(test))
        describe_path(test);
}

static void replace_buffer(struct pair_test *test, char **buffer, size_t size)
{
    free(*buffer);
    if ((*buffer = malloc(size + 1)))
        return;
    test->reply.outcome = UNTESTED;
    test->reply.error = keep_format("no memory for a message of %s", show_size(size).text);
}

/* Leaves a buffer for the next message, so that the partner hears now if there is no memory. */
static void verify(struct pair_test *test, int index, char **buffer)
{
    wu_request *request = NULL;

    pass_message(test, index, *buffer, &request);
    if (test->reply.outcome == PASSED && index + 1 < test->plan->count)
        replace_buffer(test, buffer, test->plan->sizes[index + 1]);
    /* A stuck path is given up only once the partner has had its time too. That would otherwise
     * see a broken path where it should see a stalled one. */
    pair_test_sync(test, NULL, seconds_for(test, index + 1));
    if (request && wu_cancel(request) == 0)
        wu_wait(&request, NULL, WU_FOREVER);
    if (request)
        coordinator_abandon(&test->path, test->order.partner, &request, 1);
}

static void try_datagrams(struct pair_test *test)
{
    struct pair_message own = {0};
    int fd = datagram_test_open(test->order.port, &own.datagram);
    struct pair_message other = relay_exchange(test->relay, own, DATAGRAM_SECONDS);

    if (fd >= 0 && other.datagram.addresses)
        datagram_test_send(fd, &other.datagram);
    relay_exchange(test->relay, (struct pair_message){0}, 0);
    bool heard = fd >= 0 && datagram_test_close(fd, &own.datagram);
    if (own.datagram.addresses && other.datagram.addresses)
        test->reply.datagrams = heard ? DATAGRAMS_PASS : DATAGRAMS_LOST;
}

struct pair_reply pair_test_run(const struct pair_plan *plan, struct relay *relay,
                                struct pair_order order)
{
    const struct pair_plan opening = {plan->options, 1, {SMALL_SIZE}, false};

    plan = order.kind == ORDER_PROBES ? &opening : plan;
    struct pair_test test = {plan, order, relay, .reply.outcome = PASSED};
    char *buffer = allocate(SMALL_SIZE, 1);

    open_path(&test);
    for (int i = 0; i < plan->count && test.reply.outcome == PASSED; i++)
        verify(&test, i, &buffer);
    free(buffer);
    if (test.reply.outcome == UNREACHABLE && test.path.job && order.tries_datagrams)
        try_datagrams(&test);
    if (test.reply.outcome == PASSED && order.probes)
        probe_pair(&test);
    if (test.reply.outcome == PASSED && plan->measures)
        measure_pair(&test);
    close_path(&test);
    if (test.reply.outcome != PASSED)
        test.reply.reason = NULL;
    return test.reply;
}
