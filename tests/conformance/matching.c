/* Which receive gets which message. */
#include "support/case.h"

CASE(tags_select_messages, .ranks = 2)
{
    static const int64_t tags[] = {0,         1,        INT32_MAX, 1LL << 32, (1LL << 32) + 1,
                                   1LL << 62, INT64_MAX};
    for (size_t i = 0; i < COUNT(tags); i++)
        send_payload(1 - me, tags[i], 8 + i);
    for (size_t i = COUNT(tags); i-- > 0;)
        recv_payload(1 - me, tags[i], 8 + i);
}

CASE(ranks_select_messages, .ranks = 4)
{
    for (int rank = 0; rank < ranks; rank++)
        send_payload(rank, 1, 100);
    for (int rank = ranks; rank-- > 0;)
        recv_payload(rank, 1, 100);
}

/* Mostly small, now and then up to 1 MiB. */
static size_t random_size(uint64_t *state)
{
    uint64_t bits = next_random(state) % (next_random(state) % 8 ? 13 : 21);
    return next_random(state) % ((size_t)1 << bits);
}

/* Receives and sends start in random order, in random numbers, to and from everyone. */
static void mixed_round(uint64_t round)
{
    enum { RANKS = 3, EACH = 40 };
    struct transfer {
        char *buffer;
        size_t size;
        wu_request *request;
    } out[RANKS][EACH], in[RANKS][EACH];
    int sent[RANKS] = {0}, posted[RANKS] = {0};
    uint64_t dice = round * RANKS + (uint64_t)me;

    for (int rank = 0; rank < RANKS; rank++) {
        uint64_t to = seed_of(me * RANKS + rank, (int64_t)round);
        uint64_t from = seed_of(rank * RANKS + me, (int64_t)round);
        for (int i = 0; i < EACH; i++) {
            out[rank][i].size = random_size(&to);
            out[rank][i].buffer = payload_new(out[rank][i].size, seed_of(me, i));
            in[rank][i].size = random_size(&from);
            in[rank][i].buffer = buffer_new(in[rank][i].size);
        }
    }
    for (int started = 0; started < 2 * RANKS * EACH;) {
        int rank = (int)(next_random(&dice) % RANKS);
        uint64_t action = next_random(&dice) % 5;
        if (action < 2 && sent[rank] < EACH) {
            struct transfer *t = &out[rank][sent[rank]++];
            OK(wu_isend(job, rank, 7, t->buffer, t->size, &t->request));
            started++;
        } else if (action < 4 && posted[rank] < EACH) {
            struct transfer *t = &in[rank][posted[rank]++];
            OK(wu_irecv(job, rank, action == 2 ? 7 : WU_ANY_TAG, t->buffer, t->size, &t->request));
            started++;
        } else {
            OK(wu_poll(job, NULL, 0, 0));
        }
    }
    for (int rank = 0; rank < RANKS; rank++)
        for (int i = 0; i < EACH; i++) {
            wu_status status;
            OK(finish(&out[rank][i].request));
            buffer_free(out[rank][i].buffer, out[rank][i].size);
            OK(wu_wait(&in[rank][i].request, &status, WU_FOREVER));
            EQUAL(status.size, in[rank][i].size);
            payload_check(in[rank][i].buffer, status.size, seed_of(rank, i));
            buffer_free(in[rank][i].buffer, status.size);
        }
}

CASE(mixed_sizes_match_in_the_order_sent, .ranks = 3, .start = JOINED)
{
    for (uint64_t round = 0; round < 30; round++) {
        check_context("round %d", (int)round);
        mixed_round(round);
    }
}

CASE(a_long_stream_keeps_its_order, .ranks = 2)
{
    for (long i = 0; i < repeats(100000, 2000); i++) {
        long number = i;
        if (me == 0)
            OK(wu_send(job, 1, 0, &number, sizeof number));
        else
            OK(wu_recv(job, 0, 0, &number, sizeof number, NULL));
        EQUAL(number, i);
    }
}

CASE(the_earliest_fitting_receive_wins, .ranks = 2)
{
    static const struct {
        int rank;
        int64_t tag;
    } receives[] = {{WU_ANY_RANK, 5},          {0, 5}, {0, WU_ANY_TAG},
                    {WU_ANY_RANK, WU_ANY_TAG}, {0, 5}, {WU_ANY_RANK, 5}};
    wu_request *requests[COUNT(receives)] = {0};
    size_t numbers[COUNT(receives)] = {0};

    if (me == 0) {
        await_mark("posted");
        for (size_t i = 0; i < COUNT(receives); i++)
            OK(wu_send(job, 1, 5, &i, sizeof i));
        return;
    }
    for (size_t i = 0; i < COUNT(receives); i++)
        OK(wu_irecv(job, receives[i].rank, receives[i].tag, &numbers[i], sizeof *numbers,
                    &requests[i]));
    mark("posted");
    finish_all(requests, COUNT(requests));
    for (size_t i = 0; i < COUNT(receives); i++)
        EQUAL(numbers[i], i);
}

CASE(wildcards_name_the_sender_and_keep_its_order, .ranks = 4, .start = JOINED)
{
    enum { EACH = 300 };
    if (me != 0) {
        for (int tag = 0; tag < EACH; tag++)
            send_payload(0, tag, tag % 50 ? (size_t)tag : LARGE);
        return;
    }
    int next[4] = {0};
    char *buffer = buffer_new(LARGE);
    for (int i = 0; i < 3 * EACH; i++) {
        wu_status status;
        OK(wu_recv(job, WU_ANY_RANK, WU_ANY_TAG, buffer, LARGE, &status));
        CHECK(status.rank >= 1 && status.rank <= 3);
        EQUAL(status.tag, next[status.rank]++);
        EQUAL(status.size, status.tag % 50 ? status.tag : LARGE);
        payload_check(buffer, status.size, seed_of(status.rank, status.tag));
    }
    buffer_free(buffer, LARGE);
}

CASE(a_posted_receive_matches_behind_thousands_queued, .ranks = 2)
{
    enum { MOST = 5000, SIZE = 3000 };
    int queued = repeats(MOST, 400);
    if (me == 1) {
        recv_payload(0, 2, LARGE);
        recv_payload(0, 3, 8);
        for (int i = 0; i < queued; i++)
            recv_payload(0, 1, SIZE);
        return;
    }
    static wu_request *requests[MOST];
    char *data = payload_new(SIZE, seed_of(0, 1));
    for (int i = 0; i < queued; i++)
        OK(wu_isend(job, 1, 1, data, SIZE, &requests[i]));
    send_payload(1, 2, LARGE);
    send_payload(1, 3, 8);
    finish_all(requests, (size_t)queued);
    buffer_free(data, SIZE);
}

/* Their payloads then come with the RTS, and stay only if a receive is posted. */
CASE(small_messages_match_when_queued_ones_hold_all_credit, .ranks = 2)
{
    enum { QUEUED = 600, SIZE = 1000 };
    static wu_request *requests[QUEUED];
    char *data = payload_new(SIZE, seed_of(0, 1));
    if (me == 0) {
        for (int i = 0; i < QUEUED; i++)
            OK(wu_isend(job, 1, 1, data, SIZE, &requests[i]));
        serve_until_mark("posted");
        send_payload(1, 2, SIZE);
        send_payload(1, 3, SIZE);
        mark("sent");
        finish_all(requests, QUEUED);
    } else {
        char *whole = buffer_new(SIZE), *part = buffer_new(SIZE / 2);
        OK(wu_irecv(job, WU_ANY_RANK, 2, whole, SIZE, &requests[0]));
        OK(wu_irecv(job, 0, 3, part, SIZE / 2, &requests[1]));
        mark("posted");
        OK(finish(&requests[0]));
        EQUAL(finish(&requests[1]), -EMSGSIZE);
        await_mark("sent"); /* with no further call from here */
        payload_check(whole, SIZE, seed_of(0, 2));
        payload_check(part, SIZE / 2, seed_of(0, 3));
        for (int i = 0; i < QUEUED; i++)
            recv_payload(0, 1, SIZE);
        buffer_free(whole, SIZE);
        buffer_free(part, SIZE / 2);
    }
    buffer_free(data, SIZE);
}

CASE(a_probe_leaves_the_message_queued, .ranks = 2)
{
    if (me == 0) {
        await_mark("nothing-yet");
        send_payload(1, 4, 40);
        send_payload(1, 5, LARGE);
        return;
    }
    wu_status status;
    EQUAL(wu_probe(job, 0, WU_ANY_TAG, &status, 0), -ETIMEDOUT);
    EQUAL(wu_probe(job, WU_ANY_RANK, 4, &status, A_WHILE_MS), -ETIMEDOUT);
    mark("nothing-yet");
    OK(wu_probe(job, 0, 5, &status, WU_FOREVER));
    EQUAL(status.size, LARGE);
    for (int i = 0; i < 2; i++) {
        OK(wu_probe(job, WU_ANY_RANK, WU_ANY_TAG, &status, 0));
        EQUAL(status.rank, 0);
        EQUAL(status.tag, 4);
        EQUAL(status.size, 40);
    }
    recv_payload(0, 4, 40);
    recv_payload(0, 5, LARGE);
    EQUAL(wu_probe(job, 0, WU_ANY_TAG, &status, 0), -ETIMEDOUT);
}

CASE(bad_ranks_and_tags_are_refused, .ranks = 2)
{
    wu_request *request;
    wu_status status;
    char byte = 0;
    static const int bad_ranks[] = {-2, 2, INT32_MAX, INT32_MIN};
    for (size_t i = 0; i < COUNT(bad_ranks); i++) {
        int rank = bad_ranks[i];
        check_context("rank %d", rank);
        EQUAL(wu_send(job, rank, 0, &byte, 1), -EINVAL);
        EQUAL(wu_isend(job, rank, 0, &byte, 1, &request), -EINVAL);
        EQUAL(wu_recv(job, rank, 0, &byte, 1, NULL), -EINVAL);
        EQUAL(wu_irecv(job, rank, 0, &byte, 1, &request), -EINVAL);
        EQUAL(wu_probe(job, rank, 0, &status, 0), -EINVAL);
        EQUAL(wu_connect(job, rank, 0), -EINVAL);
        EQUAL(wu_disconnect(job, rank), -EINVAL);
        EQUAL(wu_watch(job, rank, &request), -EINVAL);
        EQUAL(wu_lookup(job, rank, "key", NULL, 0), -EINVAL);
        EQUAL(wu_broadcast(job, rank, &byte, 1), -EINVAL);
        CHECK(wu_peer_info(job, rank, "state") == NULL);
    }
    EQUAL(wu_send(job, WU_ANY_RANK, 0, &byte, 1), -EINVAL);
    EQUAL(wu_send(job, 1 - me, WU_ANY_TAG, &byte, 1), -EINVAL);
    EQUAL(wu_isend(job, 1 - me, INT64_MIN, &byte, 1, &request), -EINVAL);
    EQUAL(wu_recv(job, 1 - me, -2, &byte, 1, NULL), -EINVAL);
    CONTAINS(wu_error(), "tag");
    talk_with(1 - me);
}
