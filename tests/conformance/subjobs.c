/* Sub-jobs have their own ranks, tags and collectives, on their parent's connections. */
#include "support/case.h"

static wu_job *split(wu_job *parent, int color, int order)
{
    wu_job *part;

    OK(wu_split(parent, color, order, &part));
    return part;
}

static wu_job *subset(wu_job *parent, const int *members, int count)
{
    wu_job *part;

    OK(wu_subset(parent, members, count, &part));
    return part;
}

/* `members` are the ranks in the joined job. */
static void expect_members(wu_job *part, const int *members, int count)
{
    int all[8], sum = 0, total, left = (wu_rank(part) + count - 1) % count;
    char *data = payload_new(LARGE / 16, seed_of(me, 5)), *buffer = buffer_new(LARGE / 16);
    wu_request *send;
    wu_status status;

    EQUAL(wu_size(part), count);
    EQUAL(members[wu_rank(part)], me);
    OK(wu_allgather(part, &me, sizeof me, all));
    for (int rank = 0; rank < count; rank++) {
        EQUAL(all[rank], members[rank]);
        sum += members[rank];
    }
    OK(wu_allreduce(part, &me, &total, 1, WU_INT32, WU_SUM));
    EQUAL(total, sum);
    total = me;
    OK(wu_broadcast(part, count - 1, &total, sizeof total));
    EQUAL(total, members[count - 1]);

    OK(wu_isend(part, (wu_rank(part) + 1) % count, 5, data, LARGE / 16, &send));
    OK(wu_probe(part, WU_ANY_RANK, 5, &status, WU_FOREVER));
    EQUAL(status.rank, left);
    OK(wu_recv(part, WU_ANY_RANK, WU_ANY_TAG, buffer, LARGE / 16, &status));
    EQUAL(status.rank, left);
    payload_check(buffer, LARGE / 16, seed_of(members[left], 5));
    OK(wu_wait(&send, &status, WU_FOREVER));
    EQUAL(status.rank, (wu_rank(part) + 1) % count);
    buffer_free(data, LARGE / 16);
    buffer_free(buffer, LARGE / 16);
}

CASE(subjobs_have_their_own_ranks_and_open_no_connection, .ranks = 4)
{
    int sockets = count_descriptors(is_connected_socket), value;
    wu_job *half = split(job, me % 2, -me), *most = split(job, me == 1 ? -5 : INT32_MAX, 7);

    expect_members(half, (int[]){me % 2 + 2, me % 2}, 2);
    EQUAL(wu_parent_rank(half, 0), me % 2 + 2);
    REFUSED(wu_send(half, 2, 0, NULL, 0), EINVAL, "ranks 0 to 1");
    expect_members(split(half, me, 0), &me, 1);
    EQUAL(most == NULL, me == 1);
    if (most) {
        expect_members(most, (int[]){0, 2, 3}, 3);
        OK(wu_publish(most, WU_SCOPE_ALL, "who", &me, sizeof me));
        OK(wu_fence(most));
        EQUAL(wu_lookup(most, 1, "who", &value, sizeof value), sizeof value);
        EQUAL(value, 2);
        EQUAL(wu_lookup(job, 2, "who", NULL, 0), -ENOENT);
        wu_job *pair = me == 2 ? NULL : subset(most, (int[]){2, 0}, 2);
        OK(wu_leave(most)); /* its own sub-job lives on */
        if (pair) {
            expect_members(pair, (int[]){3, 0}, 2);
            EQUAL(wu_parent_rank(pair, 0), 2);
        }
    }
    for (int without = 0; without < ranks; without++) {
        int members[] = {(without + 3) % 4, (without + 1) % 4, (without + 2) % 4};
        if (me != without)
            expect_members(subset(job, members, 3), members, 3);
    }
    AT_MOST(count_descriptors(is_connected_socket), sockets);
}

CASE(subjobs_share_progress_and_regions_but_no_tags, .ranks = 2)
{
    wu_job *copy = split(job, 0, -me);
    char *data = payload_new(LARGE, 1), key[256];
    wu_request *request;
    wu_region *region;
    wu_remote *remote;
    wu_status status;

    OK(wu_region_alloc(copy, 8, WU_REMOTE_WRITE, &region));
    ssize_t key_size = wu_region_key(region, key, sizeof key);
    OK(wu_broadcast(copy, 0, key, sizeof key));
    if (me == 0) {
        OK(wu_send(job, 1, 1, "job", 4));
        OK(wu_send(copy, 0, 1, data, LARGE)); /* the other rank is in a barrier of `job` */
        OK(wu_barrier(job));
        OK(wu_remote_open(copy, key, (size_t)key_size, &remote));
        OK(wu_put(remote, 0, "put", 4, &request));
        OK(wu_wait(&request, &status, WU_FOREVER));
        EQUAL(status.rank, 0);
        OK(wu_notify(remote, 2, NULL, 0, &request));
        OK(finish(&request));
    } else {
        memset(data, 0, LARGE);
        OK(wu_irecv(copy, 1, WU_ANY_TAG, data, LARGE, &request));
        wu_detach(request, data);
        OK(wu_barrier(job));
        while (wu_poll(copy, &status, 1, WU_FOREVER) == 0)
            continue;
        EQUAL(status.rank, 1);
        CHECK(status.context == data);
        payload_check(data, LARGE, 1);
        OK(wu_recv(copy, 1, WU_ANY_TAG, NULL, 0, &status));
        EQUAL(status.tag, 2);
        SAME_TEXT(wu_region_memory(region), "put");
        OK(wu_recv(job, 0, WU_ANY_TAG, key, sizeof key, NULL));
        SAME_TEXT(key, "job");
    }
    OK(wu_leave(copy));
    OK(wu_region_close(region));
    buffer_free(data, LARGE);
}

CASE(leaving_a_subjob_ends_only_what_waits_in_it, .ranks = 2)
{
    wu_job *part = split(job, 0, 0), *unused = split(job, 0, 0);
    char *data = payload_new(LARGE, 1);
    wu_request *send, *receive, *watch;

    OK(wu_isend(part, 1 - me, 1, data, LARGE, &send));
    OK(wu_irecv(part, 1 - me, 2, NULL, 0, &receive));
    OK(wu_watch(part, 1 - me, &watch));
    OK(wu_send(part, 1 - me, 3, "last", 5));
    OK(wu_barrier(job));
    if (me == 1) {
        OK(wu_leave(part));
        OK(wu_leave(unused));
    } else {
        char text[8];
        OK(finish(&watch));
        REFUSED(finish(&receive), ECONNRESET, "has left this sub-job");
        REFUSED(finish(&send), ECONNRESET, "has left this sub-job");
        OK(wu_recv(part, 1, 3, text, sizeof text, NULL));
        SAME_TEXT(text, "last");
        REFUSED(wu_send(part, 1, 4, NULL, 0), ECONNRESET, "has left this sub-job");
        REFUSED(wu_probe(part, 1, 4, NULL, WU_FOREVER), ECONNRESET, "has left this sub-job");
        REFUSED(wu_recv(unused, WU_ANY_RANK, 0, NULL, 0, NULL), ECONNRESET, "every other rank");
        EQUAL(wu_barrier(unused), -ECONNRESET);
        OK(wu_leave(part));
    }
    buffer_free(data, LARGE);
    /* The next takes over the ids. It must see nothing of the last, nor run out of credit. */
    for (int turn = 0; turn < repeats(300, 20); turn++) {
        int got[SMALL / sizeof(int)] = {turn};
        part = subset(job, (int[]){1, 0}, 2);
        OK(wu_send(part, me, 0, got, sizeof got));
        OK(wu_recv(part, me, WU_ANY_TAG, got, sizeof got, NULL));
        EQUAL(got[0], turn);
        int rc = wu_send(part, me, 0, got, sizeof got);
        CHECK(rc == 0 || rc == -ECONNRESET);
        OK(wu_leave(part));
    }
    talk_with(1 - me);
}

CASE(ranks_that_list_other_members_are_told_so, .ranks = 4)
{
    static const struct {
        int lists[2][4], counts[2]; /* the second is one rank's alone */
        int odd_rank;
    } slips[] = {{{{0, 1, 2, 3}, {1, 0, 2, 3}}, {4, 4}, 1},
                 {{{0, 1, 2, 3}, {3, 2, 1, 0}}, {4, 4}, 3},
                 {{{0, 1, 2, 3}, {0, 1, 2}}, {4, 3}, 2},
                 {{{0, 1, 2, 3}, {0, 3}}, {4, 2}, 0}};
    wu_job *part = job;

    REFUSED(wu_subset(job, (int[]){me, me}, 2, &part), EINVAL, "listed twice");
    CHECK(!part);
    REFUSED(wu_subset(job, (int[]){(me + 1) % 4}, 1, &part), EINVAL, "is not listed");
    REFUSED(wu_subset(job, (int[]){me, 4}, 2, &part), EINVAL, "there is no");
    REFUSED(wu_subset(job, &me, 0, &part), EINVAL, "`count`");
    REFUSED(wu_parent_rank(job, 0), EINVAL, "no parent");
    for (size_t i = 0; i < COUNT(slips); i++) {
        bool is_odd = me == slips[i].odd_rank;
        check_context("slip %zu", i);
        REFUSED(wu_subset(job, slips[i].lists[is_odd], slips[i].counts[is_odd], &part), EINVAL,
                "the members disagree");
        for (int rank = 0; rank < ranks; rank++) /* until every rank's call has ended */
            swap_payloads(rank, 1, 0);
        expect_members(subset(job, slips[0].lists[0], 4), slips[0].lists[0], 4);
    }
    REFUSED(wu_group_open(subset(job, &me, 1), NULL, &(wu_group *){NULL}), EOPNOTSUPP, "sub-job");
}

CASE(the_survivors_of_a_death_go_on_in_a_subjob, .ranks = 4, .parts = true,
     .setting = "peer_timeout=600")
{
    wu_job *half = split(job, me / 2, 0), *three, *two, *same;
    wu_status status;

    OK(wu_barrier(job));
    mark(numbered("ready", me));
    for (int rank = 0; me == 0 && rank < ranks; rank++)
        serve_until_mark(numbered("ready", rank));
    if (me == 0)
        die();
    EQUAL(wu_barrier(job), -ECONNRESET);
    if (me == 1) {
        EQUAL(wu_recv(half, WU_ANY_RANK, 0, NULL, 0, &status), -ECONNRESET);
        EQUAL(status.rank, 0);
    } else {
        expect_members(half, (int[]){2, 3}, 2);
    }
    REFUSED(wu_subset(job, (int[]){0, 1, 2, 3}, 4, &three), ECONNRESET, "rank 0");
    OK(wu_shrink(job, &three));
    expect_members(three, (int[]){1, 2, 3}, 3);
    EQUAL(wu_parent_rank(three, 0), 1);
    if (me == 2) { /* a rank that has left counts as gone too */
        OK(wu_leave(three));
    } else {
        OK(wu_shrink(three, &two));
        OK(wu_leave(three));
        expect_members(two, (int[]){1, 3}, 2);
    }
    OK(wu_shrink(job, &same));
    expect_members(same, (int[]){1, 2, 3}, 3);
    OK(wu_barrier(same));
}

/* ---- Leaving at any moment ---- */

enum { MEMBERS_MAX = 4, UNDER_WAY = 10 };

static size_t draw(uint64_t *seed, size_t below)
{
    return next_random(seed) % below;
}

static size_t draw_size(uint64_t *seed)
{
    static const size_t limits[] = {100, 10000, 100000, 1500000};
    size_t size = 1 + draw(seed, limits[draw(seed, COUNT(limits))]);

    return size < max_size / MEMBERS_MAX ? size : max_size / MEMBERS_MAX;
}

/* Every rank draws the same. NULL at those that are not members. */
static wu_job *draw_subjob(uint64_t *seed)
{
    int members[MEMBERS_MAX] = {0}, count = 2 + (int)draw(seed, MEMBERS_MAX - 1), place = 0;

    for (int rank = 0; rank < MEMBERS_MAX; rank++) {
        size_t at = draw(seed, (size_t)rank + 1);
        members[rank] = members[at];
        members[at] = rank;
    }
    while (members[place] != me)
        place++;
    if (draw(seed, 4) == 0)
        return split(job, place < count ? 0 : -1, place);
    return place < count ? subset(job, members, count) : NULL;
}

static void finish_a_collective_and_leave(wu_job *part, uint64_t seed)
{
    size_t size = draw_size(&seed), count = (size_t)wu_size(part);
    int root = (int)draw(&seed, count);
    char *in = buffer_new(count * size), *out = buffer_new(count * size);
    size_t kind = draw(&seed, 4);

    memset(in, 1, count * size);
    memset(out, wu_rank(part) == root ? (int)count : 0, size);
    OK(kind == 0   ? wu_allreduce(part, in, out, size, WU_UINT8, WU_SUM)
       : kind == 1 ? wu_reduce_scatter(part, in, out, size, WU_UINT8, WU_SUM)
       : kind == 2 ? wu_broadcast(part, root, out, size)
                   : wu_allgather(part, in, size, out));
    OK(wu_leave(part));
    check_all_bytes(out, kind == 3 ? count * size : size, kind == 3 ? 1 : (int)count);
    buffer_free(in, count * size);
    buffer_free(out, count * size);
}

/* Leaves `left`, which is the sub-job or the joined job. All members draw the same from `seed`. */
static void leave_with_much_under_way(wu_job *part, wu_job *left, uint64_t seed)
{
    int count = wu_size(part), rank = wu_rank(part);
    uint64_t own = seed + 1 + (uint64_t)me;
    wu_request *requests[UNDER_WAY];
    char *buffers[UNDER_WAY];
    size_t sizes[UNDER_WAY];

    for (int i = 0; i < UNDER_WAY; i++) {
        sizes[i] = i % 2 ? sizes[i - 1] : draw_size(&seed);
        buffers[i] = payload_new(sizes[i], 0);
        int from = draw(&own, 2) ? WU_ANY_RANK : (rank + count - 1) % count;
        OK(i >= 6  ? wu_iallreduce(part, buffers[i], buffers[i], sizes[i], WU_UINT8, WU_MAX,
                                   &requests[i])
           : i % 2 ? wu_irecv(part, from, i, buffers[i], sizes[i], &requests[i])
                   : wu_isend(part, (rank + 1) % count, i + 1, buffers[i], sizes[i], &requests[i]));
    }
    for (size_t steps = draw(&own, 12); steps > 0; steps--) {
        size_t i = draw(&own, UNDER_WAY), what = draw(&own, 6);
        if (requests[i] && what == 0) {
            OK(wu_abort(requests[i]));
        } else if (requests[i] && what == 1) {
            wu_detach(requests[i], NULL);
            requests[i] = NULL;
        } else if (requests[i] && wu_wait(&requests[i], NULL, what == 2) == 0) {
            payload_check(buffers[i], sizes[i], 0);
        }
    }
    if (left == job)
        leave();
    else
        OK(wu_leave(left));
    for (int i = 0; i < UNDER_WAY; i++)
        buffer_free(buffers[i], sizes[i]);
}

CASE(a_subjob_may_be_left_at_any_moment, .ranks = MEMBERS_MAX, .parts = true)
{
    uint64_t seed = 1;

    for (int turn = 0; turn < repeats(12, 4); turn++) {
        wu_job *part = draw_subjob(&seed);
        uint64_t turns_seed = next_random(&seed);
        check_context("turn %d", turn);
        if (part && turn % 2)
            leave_with_much_under_way(part, part, turns_seed);
        else if (part)
            finish_a_collective_and_leave(part, turns_seed);
    }
    wu_job *last = split(job, 0, 0);
    for (int rank = 0; rank < ranks; rank++)
        swap_payloads(rank, 1, 0);
    leave_with_much_under_way(last, job, seed);
}
