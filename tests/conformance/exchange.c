/* Publish, fence and lookup. */
#include "support/case.h"

static void publish(enum wu_scope scope, const char *key, size_t size, int version)
{
    char *value = payload_new(size, seed_of(me, version));
    OK(wu_publish(job, scope, key, value, size));
    buffer_free(value, size);
}

static void expect_value(int rank, const char *key, size_t size, int version)
{
    char *buffer = buffer_new(size);
    check_context("\"%s\" of rank %d", key, rank);
    EQUAL(wu_lookup(job, rank, key, NULL, 0), size);
    EQUAL(wu_lookup(job, rank, key, buffer, size), size);
    payload_check(buffer, size, seed_of(rank, version));
    buffer_free(buffer, size);
}

CASE(a_fence_shows_what_every_rank_staged, .ranks = 5, .start = JOINED)
{
    publish(WU_SCOPE_ALL, "empty", 0, 0);
    publish(WU_SCOPE_ALL, "uneven", (size_t)me * 9001, 1);
    for (int i = 0; i < 200; i++)
        publish(WU_SCOPE_ALL, numbered("key", i), (size_t)i, i);
    if (me == 2)
        publish(WU_SCOPE_ALL, "only", 4, 2);
    OK(wu_fence(job));
    for (int rank = 0; rank < ranks; rank++) {
        expect_value(rank, "empty", 0, 0);
        expect_value(rank, "uneven", (size_t)rank * 9001, 1);
        for (int i = 0; i < 200; i++)
            expect_value(rank, numbered("key", i), (size_t)i, i);
        EQUAL(wu_lookup(job, rank, "only", NULL, 0), rank == 2 ? 4 : -ENOENT);
        EQUAL(wu_lookup(job, rank, "key", NULL, 0), -ENOENT);
    }
}

CASE(a_value_changes_only_at_a_fence, .ranks = 2)
{
    publish(WU_SCOPE_ALL, "kept", 7, 0);
    publish(WU_SCOPE_ALL, "key", 10, 1);
    publish(WU_SCOPE_ALL, "key", 20, 2);
    OK(wu_barrier(job));
    for (int rank = 0; rank < ranks; rank++)
        EQUAL(wu_lookup(job, rank, "key", NULL, 0), -ENOENT);
    OK(wu_fence(job));
    publish(WU_SCOPE_ALL, "key", 5, 3);
    OK(wu_barrier(job));
    for (int rank = 0; rank < ranks; rank++)
        expect_value(rank, "key", 20, 2);
    OK(wu_fence(job));
    OK(wu_fence(job));
    for (int rank = 0; rank < ranks; rank++) {
        expect_value(rank, "key", 5, 3);
        expect_value(rank, "kept", 7, 0);
    }
}

CASE(scopes_follow_hosts, .ranks = 4)
{
    publish(WU_SCOPE_HOST, "near", 8, 0);
    publish(WU_SCOPE_OTHER_HOSTS, "far", 9, 0);
    OK(wu_fence(job));
    for (int rank = 0; rank < ranks; rank++) {
        bool near = !strcmp(wu_peer_info(job, rank, "host"), wu_peer_info(job, me, "host"));
        expect_value(rank, near ? "near" : "far", near ? 8 : 9, 0);
        EQUAL(wu_lookup(job, rank, near ? "far" : "near", NULL, 0), -ENOENT);
    }
}

CASE(lookup_never_waits_for_a_rank, .ranks = 2, .parts = true)
{
    publish(WU_SCOPE_ALL, "key", 100, 0);
    OK(wu_fence(job));
    if (me == 1) {
        await_mark("looked");
        die();
    }
    expect_value(1, "key", 100, 0);
    EQUAL(wu_lookup(job, 1, "other", NULL, 0), -ENOENT);
    CONTAINS(wu_error(), "other");
    mark("looked");
    serve_until_state(1, "failed");
    expect_value(1, "key", 100, 0);
}

CASE(a_short_buffer_or_a_bad_scope_is_refused, .ranks = 1)
{
    char *buffer = buffer_new(9);
    EQUAL(wu_publish(job, (enum wu_scope)3, "key", "x", 1), -EINVAL);
    publish(WU_SCOPE_ALL, "key", 10, 0);
    OK(wu_fence(job));
    EQUAL(wu_lookup(job, 0, "key", buffer, 9), -EMSGSIZE);
    buffer_free(buffer, 9);
}
