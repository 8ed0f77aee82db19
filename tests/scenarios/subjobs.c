/* Ranks for tests/system/test_subjobs.py. */
#include "support/case.h"
#include "support/heap.h"

/* Prints each agreement's number and members. */
CASE(shrink_until_two_are_left, .parts = true)
{
    for (int turn = 1, size = ranks; size > 2; turn++) {
        char members[16] = "";
        wu_job *survivors;
        OK(wu_shrink(job, &survivors));
        size = wu_size(survivors);
        for (int rank = 0; rank < size; rank++)
            members[rank] = (char)('0' + wu_parent_rank(survivors, rank));
        printf("%d %s\n", turn, members);
        int rc = wu_barrier(survivors);
        CHECK(rc == 0 || (rc == -ECONNRESET && size > 2));
        OK(wu_leave(survivors));
    }
}

static int shrink_patiently(wu_job **survivors)
{
    int rc;

    while ((rc = wu_shrink(job, survivors)) == -ETIMEDOUT)
        continue;
    return rc;
}

CASE(shrink_without_a_stuck_rank, .ranks = 3, .parts = true, .setting = "timeout=0.05")
{
    wu_job *survivors;

    if (me == 0) {
        await_mark("shrunk-1");
        await_mark("shrunk-2");
        REFUSED(shrink_patiently(&survivors), ECONNRESET, "wu_disconnect");
        REFUSED(wu_shrink(job, &survivors), ECONNRESET, "an earlier one failed");
        return;
    }
    REFUSED(wu_shrink(job, &survivors), ETIMEDOUT, "rank 0");
    CHECK(!survivors);
    OK(wu_disconnect(job, 0));
    OK(shrink_patiently(&survivors));
    EQUAL(wu_size(survivors), 2);
    EQUAL(wu_parent_rank(survivors, 0), 1);
    mark(numbered("shrunk", me));
}

/* The other rank leaves the sub-job before it has heard of the abort. */
CASE(abort_in_a_subjob_that_is_left, .ranks = 2)
{
    static char data[LARGE];
    wu_request *send, *watch;
    wu_job *part;

    OK(wu_split(job, 0, 0, &part));
    if (me == 0) {
        OK(wu_isend(part, 1, 0, data, sizeof data, &send));
        OK(wu_watch(part, 1, &watch));
        serve_until_mark("probed");
        OK(wu_abort(send));
        mark("aborted");
        OK(finish(&watch));
        EQUAL(finish(&send), -ECANCELED);
        mark("collected");
    } else {
        OK(wu_probe(part, 0, 0, NULL, WU_FOREVER));
        mark("probed");
        await_mark("aborted");
    }
    OK(wu_leave(part));
    await_mark("collected");
    talk_with(1 - me);
}

CASE(subset_after_a_timeout, .ranks = 3, .parts = true, .setting = "timeout=0.05")
{
    static const int members[] = {2, 0, 1};
    wu_job *all;

    if (me != 2) {
        REFUSED(wu_subset(job, members, 3, &all), ETIMEDOUT, "timed out");
        mark(numbered("gave-up", me));
    }
    await_mark("gave-up-0");
    await_mark("gave-up-1");
    /* On a busy host a call may time out again, even as another succeeds. */
    for (int turn = 0, everywhere = false; !everywhere; turn++) {
        int rc = wu_subset(job, members, 3, &all), results[3];
        wu_request *request;
        CHECK(rc == 0 || rc == -ETIMEDOUT);
        OK(wu_iallgather(job, &rc, sizeof rc, results, &request));
        OK(finish(&request));
        everywhere = !(results[0] | results[1] | results[2]);
        if (everywhere) {
            OK(wu_iallgather(all, &me, sizeof me, results, &request));
            OK(finish(&request));
            CHECK(memcmp(results, members, sizeof members) == 0);
        }
        OK(wu_leave(all));
        CHECK(turn < 1000);
    }
}

/* The collectives of wu_split never make rank 0 talk to rank 5. */
CASE(disconnect_from_an_unused_member, .ranks = 8, .start = JOINED, .parts = true)
{
    wu_job *pair;

    OK(wu_split(job, me == 0 || me == 5 ? 0 : -1, 0, &pair));
    if (me != 0) {
        serve_until_mark("told");
        return;
    }
    SAME_TEXT(wu_peer_info(pair, 1, "state"), "idle");
    OK(wu_disconnect(pair, 1));
    REFUSED(wu_recv(pair, WU_ANY_RANK, 0, NULL, 0, NULL), ECONNRESET, "every other rank");
    mark("told");
}

/* Returns the CPU time. */
static double make_use_and_leave(int count)
{
    static wu_job *parts[10000];
    double start = cpu_time();

    for (int i = 0; i < count; i++) {
        OK(wu_subset(job, &me, 1, &parts[i]));
        OK(wu_send(parts[i], 0, i, NULL, 0));
    }
    for (int i = 0; i < count; i++) {
        OK(wu_recv(parts[i], 0, i, NULL, 0, NULL));
        OK(wu_leave(parts[i]));
    }
    return cpu_time() - start;
}

CASE(make_many_subjobs, .ranks = 2)
{
    make_use_and_leave(10000);
    long heap = heap_in_use();
    double few = make_use_and_leave(1000);
    AT_MOST(make_use_and_leave(10000), 40 * few + 0.05);
    AT_MOST(heap_in_use() - heap, 64 << 10);

    wu_job *part;
    int made = 0, rc;
    while ((rc = wu_subset(job, &me, 1, &part)) == 0)
        made++;
    REFUSED(rc, EMFILE, "too many sub-jobs");
    CHECK(made > 20000);
    talk_with(1 - me);
}

/* Rank 1 says that it is there, and dies before rank 0 has made the sub-job. */
CASE(receive_in_a_subjob_that_was_made_with_a_dead_rank, .ranks = 2, .parts = true,
     .setting = "timeout=0.05")
{
    wu_job *survivors;
    wu_status status;

    if (me == 1) {
        EQUAL(wu_shrink(job, &survivors), -ETIMEDOUT);
        die();
    }
    serve_until_state(1, "failed");
    OK(shrink_patiently(&survivors));
    EQUAL(wu_size(survivors), 2);
    EQUAL(wu_probe(survivors, WU_ANY_RANK, 0, &status, 0), -ECONNRESET);
    EQUAL(status.rank, 1);
    REFUSED(wu_probe(survivors, WU_ANY_RANK, 0, NULL, WU_FOREVER), ECONNRESET, "every other rank");
}

/* The broadcast's first message is still waiting for its receive. */
CASE(leave_the_job_during_a_collective_of_its_subjob, .ranks = 2, .parts = true)
{
    char *data = payload_new(LARGE, 1);
    wu_request *request;
    wu_job *part;

    OK(wu_split(job, 0, 0, &part));
    if (me == 0) {
        OK(wu_ibroadcast(part, 0, data, LARGE, &request));
        leave();
    } else {
        serve_until_state(0, "left");
        EQUAL(wu_broadcast(part, 0, data, LARGE), -ECONNRESET);
    }
    buffer_free(data, LARGE);
}
