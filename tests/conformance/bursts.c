/* Runs of tiny messages, which transports pack together. */
#include "support/case.h"

enum { MOST = 200, TINY = 17 /* one past what shared memory packs */ };

struct message {
    int64_t tag, asked_tag;
    size_t size, capacity;
    int asked_rank;
    bool detached;
    char *buffer;
    wu_request *request;
};

/* Both ranks make the same plan. Most receives are plain, so that the odd ones interrupt a run. */
static size_t plan(struct message *messages, uint64_t dice)
{
    size_t count = 1 + next_random(&dice) % MOST;
    uint64_t odd_one_in = 5 + next_random(&dice) % 200;

    for (struct message *m = messages; m < messages + count; m++) {
        uint64_t oddity = next_random(&dice) % odd_one_in;
        *m = (struct message){.tag = (int64_t)(next_random(&dice) % 3), .detached = oddity == 0};
        m->size = next_random(&dice) % TINY + (oddity == 1 ? TINY : 0);
        m->capacity = oddity == 2 ? m->size / 2 : m->size + next_random(&dice) % 2;
        m->asked_tag = oddity == 3 ? WU_ANY_TAG : m->tag;
        m->asked_rank = oddity == 4 ? WU_ANY_RANK : 0;
    }
    return count;
}

static void send_all(struct message *messages, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct message *m = &messages[i];
        m->buffer = payload_new(m->size, i);
        OK(wu_isend(job, 1, m->tag, m->buffer, m->size, &m->request));
    }
    for (struct message *m = messages; m < messages + count; m++) {
        OK(finish(&m->request));
        buffer_free(m->buffer, m->size);
    }
}

static void post(struct message *m)
{
    m->buffer = buffer_new(m->capacity);
    OK(wu_irecv(job, m->asked_rank, m->asked_tag, m->buffer, m->capacity, &m->request));
    if (m->detached)
        wu_detach(m->request, m);
}

static void collect(struct message *m, uint64_t seed)
{
    int error = m->size > m->capacity ? -EMSGSIZE : 0;
    wu_status status;

    if (m->detached) {
        while (wu_poll(job, &status, 1, WU_FOREVER) != 1)
            continue;
        CHECK(status.context == m);
    } else {
        EQUAL(wu_wait(&m->request, &status, WU_FOREVER), error);
    }
    EQUAL(status.rank, 0);
    EQUAL(status.tag, m->tag);
    EQUAL(status.size, m->size);
    if (!error) {
        payload_check(m->buffer, m->size, seed);
        check_all_bytes(m->buffer + m->size, m->capacity - m->size, BLANK);
    }
    buffer_free(m->buffer, m->capacity);
}

CASE(a_burst_of_tiny_messages_matches_every_kind_of_receive, .ranks = 2)
{
    static struct message messages[MOST];

    for (int round = 0; round < repeats(300, 6); round++) {
        size_t count = plan(messages, (uint64_t)round), early = round % 3 ? count : count / 2;
        check_context("round %d", round);
        for (size_t i = 0; me == 1 && i < early; i++)
            post(&messages[i]);
        OK(wu_barrier(job));
        if (me == 0)
            send_all(messages, count);
        for (size_t i = 0; me == 1 && i < count; i++) {
            if (i >= early)
                post(&messages[i]);
            collect(&messages[i], i);
        }
    }
}
