/* Numbered messages in parts, which either end may abort. Any may go missing, but those that arrive
 * must be whole and in order. The rest of the chaos test shows that the pair is kept. */
#include "scenarios/chaos_aborts.h"

enum { BIGGEST = 1 << 19 };
enum kind { SEND, RECEIVE, GET, KINDS };

struct operation {
    wu_request *request;
    uint64_t number; /* a send's header; for a receive, the lowest that may still come */
    char *buffer;
    size_t size;
    void *received;
};

static struct operation (*operations)[KINDS];
static int64_t own_tag;
static uint64_t dice;

static size_t size_of(uint64_t number)
{
    return next_random(&number) % (BIGGEST >> number % 3 * 3);
}

static void start(struct operation *op, enum kind kind, int rank, wu_remote *remote)
{
    if (kind == SEND) {
        op->size = size_of(++op->number);
        op->buffer = payload_new(op->size, seed_of(me, (int64_t)op->number));
        struct iovec parts[] = {{&op->number, sizeof op->number}, {op->buffer, op->size}};
        OK(wu_isendv(job, rank, own_tag, parts, 2, &op->request));
    } else if (kind == RECEIVE) {
        OK(wu_irecv_alloc(job, rank, own_tag, SIZE_MAX, &op->received, &op->request));
    } else if (remote) {
        op->size = size_of(next_random(&dice));
        op->buffer = buffer_new(op->size);
        OK(wu_get(remote, 0, op->buffer, op->size, &op->request));
    }
}

static void check_message(struct operation *op, const wu_status *status)
{
    uint64_t number;

    memcpy(&number, op->received, sizeof number);
    check_context("message %llu of those that rank %d may abort", (unsigned long long)number,
                  status->rank);
    CHECK(number >= op->number);
    EQUAL(status->size, sizeof number + size_of(number));
    payload_check((char *)op->received + sizeof number, size_of(number),
                  seed_of(status->rank, (int64_t)number));
    op->number = number + 1;
}

/* Freeing the buffer spoils it, so a later use shows here or under the sanitizers. */
static void collect(struct operation *op, bool aborts)
{
    wu_status status;

    if (aborts)
        OK(wu_abort(op->request));
    int rc = wu_wait(&op->request, &status, 0);
    if (rc == -ETIMEDOUT && !aborts)
        return;
    CHECK(!rc || rc == -ECONNRESET || rc == -EHOSTUNREACH || (rc == -ECANCELED && aborts));
    CHECK(!rc || !op->received);
    if (op->received)
        check_message(op, &status);
    if (op->buffer)
        buffer_free(op->buffer, op->size);
    free(op->received);
    op->received = op->buffer = NULL;
}

void chaos_aborts_start(int64_t tag, uint64_t seed)
{
    operations = calloc((size_t)ranks, sizeof *operations);
    CHECK(operations);
    own_tag = tag;
    dice = seed;
}

void chaos_aborts_step(int rank, wu_remote *remote)
{
    enum kind kind = next_random(&dice) % KINDS;
    struct operation *op = &operations[rank][kind];

    if (op->request) {
        collect(op, next_random(&dice) % 2);
        return;
    }
    start(op, kind, rank, remote);
    if (op->request && next_random(&dice) % 4 == 0)
        collect(op, true);
}

void chaos_aborts_finish(void)
{
    for (int rank = 0; rank < ranks; rank++)
        for (enum kind kind = 0; kind < KINDS; kind++)
            if (operations[rank][kind].request)
                collect(&operations[rank][kind], true);
    free(operations);
}
