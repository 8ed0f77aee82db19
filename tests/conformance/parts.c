/* Messages in parts, and messages of unknown size. */
#include "support/case.h"

enum { PARTS_MAX = 1024 };

/* Each part is an allocation of its own, between guards. */
struct cut {
    struct iovec parts[PARTS_MAX];
    int count;
};

enum style { WHOLE, HEADER_FIRST, FEW, MIXED, EVEN, STYLES };

static size_t next_part(enum style style, int index, size_t size, uint64_t *dice)
{
    switch (style) {
    case HEADER_FIRST:
        return index ? size : 24;
    case FEW:
        return next_random(dice) % (size / 2 + 2);
    case MIXED:
        return next_random(dice) % (index % 7 < 5 ? 3 << index % 12 : 100000);
    case EVEN:
        return size / PARTS_MAX + 1;
    default:
        return size;
    }
}

static struct cut *cut_new(enum style style, size_t size, uint64_t dice)
{
    struct cut *cut = calloc(1, sizeof *cut);

    CHECK(cut);
    for (size_t left = size; left || !cut->count; cut->count++) {
        size_t part = next_part(style, cut->count, size, &dice);
        if (part > left || cut->count == PARTS_MAX - 1)
            part = left;
        cut->parts[cut->count] = (struct iovec){part ? buffer_new(part) : NULL, part};
        left -= part;
    }
    return cut;
}

static void cut_copy(struct cut *cut, char *whole, bool into_parts)
{
    for (struct iovec *part = cut->parts; part < cut->parts + cut->count; part++) {
        if (part->iov_len)
            memcpy(into_parts ? part->iov_base : whole, into_parts ? whole : part->iov_base,
                   part->iov_len);
        whole += part->iov_len;
    }
}

static void cut_free(struct cut *cut)
{
    for (int i = 0; i < cut->count; i++)
        if (cut->parts[i].iov_base)
            buffer_free(cut->parts[i].iov_base, cut->parts[i].iov_len);
    free(cut);
}

/* The array is spoilt as soon as the call returns. */
static wu_request *start(const struct cut *cut, bool sends, int rank)
{
    static struct iovec parts[PARTS_MAX];
    wu_request *request;

    memcpy(parts, cut->parts, sizeof parts);
    OK((sends ? wu_isendv : wu_irecvv)(job, rank, 1, parts, cut->count, &request));
    memset(parts, 0xff, sizeof parts);
    return request;
}

static void exchange(int rank, size_t size, size_t capacity, int round)
{
    struct cut *out = cut_new(round % STYLES, size, (uint64_t)round);
    struct cut *in = cut_new((round + round / STYLES) % STYLES, capacity, (uint64_t)round + 99);
    char *sent = payload_new(size, (uint64_t)round), *got = buffer_new(capacity);
    size_t kept = size < capacity ? size : capacity;
    wu_status status;

    check_context("round %d: %zu bytes into %zu, from rank %d", round, size, capacity, rank);
    cut_copy(out, sent, true);
    wu_request *send = start(out, true, rank);
    if (round % 2)
        OK(wu_probe(job, rank, 1, NULL, WU_FOREVER));
    wu_request *receive = start(in, false, rank);
    EQUAL(wu_wait(&receive, &status, WU_FOREVER), size > capacity ? -EMSGSIZE : 0);
    EQUAL(status.size, size);
    OK(finish(&send));
    cut_copy(in, got, false);
    CHECK(memcmp(got, sent, kept) == 0);
    check_all_bytes(got + kept, capacity - kept, BLANK);
    cut_free(out);
    cut_free(in);
    buffer_free(sent, size);
    buffer_free(got, capacity);
}

CASE(the_two_ends_cut_a_message_differently, .ranks = 2)
{
    static const size_t small[] = {0, 9, 1500, 65536, 65537, 140000};
    int round = 0;

    for (int i = 0; i < repeats(STYLES * STYLES, STYLES); i++, round++)
        exchange(1 - me, 300000, 300000, round);
    for (size_t i = 0; i < 2 * COUNT(small); i++, round++)
        exchange(i % 4 == 3 ? me : 1 - me, small[i / 2], small[i / 2] + i % 3, round);
    for (int i = 0; i < STYLES; i++, round++)
        exchange(i == 2 ? me : 1 - me, 400000, (size_t)i * 70001, round);
    for (int i = 0; i < repeats(2, 0); i++, round += 6)
        exchange(1 - me, LARGE + 5, LARGE + 5, round);
}

static void receive_unknown(int64_t tag, size_t size, size_t limit, int rank)
{
    void *data = &data;
    wu_request *request;
    wu_status status;

    OK(wu_irecv_alloc(job, rank, tag, limit, &data, &request));
    if (size > limit) {
        REFUSED(wu_wait(&request, &status, WU_FOREVER), EMSGSIZE, "over the limit");
        CHECK(!data);
    } else {
        OK(wu_wait(&request, &status, WU_FOREVER));
        CHECK(data);
        payload_check(data, size, seed_of(0, tag));
    }
    EQUAL(status.size, size);
    free(data);
}

CASE(a_message_of_unknown_size_is_allocated_or_consumed, .ranks = 2)
{
    static const size_t sizes[] = {0, 8, 5000, 300000};
    int64_t tag = 0;

    for (size_t i = 0; i < COUNT(sizes); i++) {
        size_t limits[] = {SIZE_MAX, sizes[i], sizes[i] / 2};
        for (size_t k = 0; k < COUNT(limits); k++, tag++) {
            if (me == 1 && k == 1)
                OK(wu_probe(job, 0, tag, NULL, WU_FOREVER));
            if (me == 0)
                send_payload(1, tag, sizes[i]);
            else
                receive_unknown(tag, sizes[i], limits[k], i % 2 ? 0 : WU_ANY_RANK);
        }
    }
    void *data = &data;
    wu_request *request;
    OK(wu_irecv_alloc(job, 1 - me, 999, 100, &data, &request));
    OK(wu_cancel(request));
    EQUAL(finish(&request), -ECANCELED);
    CHECK(!data);
}
