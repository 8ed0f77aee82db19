/* Work of a given size for a job of one rank, and what lies past the limits of the exchange. */
#include <endian.h>
#include <sys/mman.h>

#include "support/case.h"

enum { KEY_MAX = 255, VALUE_MAX = 64 << 20 }; /* as the docs state */

CASE(publish_many_keys, .ranks = 1, .start = JOINED)
{
    long count = number_argument(0), found;
    for (long i = 0; i < count; i++)
        OK(wu_publish(job, WU_SCOPE_ALL, numbered("key", i), &i, sizeof i));
    OK(wu_fence(job));
    for (long i = 0; i < count; i++) {
        EQUAL(wu_lookup(job, 0, numbered("key", i), &found, sizeof found), sizeof found);
        EQUAL(found, i);
    }
}

static void publish_and_find(const char *key, size_t size)
{
    char *value = payload_new(size, 1);
    OK(wu_publish(job, WU_SCOPE_ALL, key, value, size));
    OK(wu_fence(job));
    memset(value, BLANK, size);
    EQUAL(wu_lookup(job, 0, key, value, size), size);
    payload_check(value, size, 1);
    buffer_free(value, size);
}

CASE(publish_a_large_value, .ranks = 1, .start = JOINED)
{
    publish_and_find("key", (size_t)number_argument(0));
}

/* Receives take the newest message first, which is the worst order for a list. */
CASE(queue_many_messages, .ranks = 1, .start = JOINED)
{
    long count = number_argument(0), heard;
    wu_request *request;
    for (long tag = 0; tag < count; tag++) {
        OK(wu_isend(job, 0, tag, "", 0, &request));
        wu_detach(request, NULL);
    }
    OK(wu_poll(job, NULL, 0, 0));
    for (long tag = count; tag-- > 0;)
        OK(wu_recv(job, 0, tag, &heard, sizeof heard, NULL));
}

CASE(post_many_receives, .ranks = 1, .start = JOINED)
{
    long count = number_argument(0);
    wu_request **requests = calloc((size_t)count, sizeof(wu_request *));
    CHECK(requests);
    for (long tag = 0; tag < count; tag++)
        OK(wu_irecv(job, 0, tag, NULL, 0, &requests[tag]));
    for (long tag = count; tag-- > 0;)
        OK(wu_send(job, 0, tag, NULL, 0));
    finish_all(requests, (size_t)count);
    free(requests);
}

/* The search for another tag makes the queue index them. */
CASE(cancel_many_receives, .ranks = 1, .start = JOINED)
{
    long count = number_argument(0);
    wu_request **requests = calloc((size_t)count, sizeof(wu_request *));
    CHECK(requests);
    for (long i = 0; i < count; i++)
        OK(wu_irecv(job, 0, 1, NULL, 0, &requests[i]));
    OK(wu_send(job, 0, 2, NULL, 0));
    OK(wu_recv(job, 0, 2, NULL, 0, NULL));
    for (long i = count; i-- > 0;) {
        OK(wu_cancel(requests[i]));
        EQUAL(finish(&requests[i]), -ECANCELED);
    }
    free(requests);
}

/* Rank 0's receives from any rank have all matched sends that rank 1 never finishes. */
CASE(lose_many_matched_sends, .ranks = 2, .start = JOINED, .parts = true)
{
    long count = number_argument(0);
    char *buffer = buffer_new(LARGE);
    wu_request *request;
    for (long i = 0; me == 1 && i < count; i++) {
        OK(wu_isend(job, 0, 1, buffer, LARGE, &request));
        wu_detach(request, NULL);
    }
    if (me == 1) {
        send_payload(0, 2, 0);
        await_mark(numbered("matched", count));
        die();
    }
    recv_payload(1, 2, 0);
    for (long i = 0; i < count; i++) {
        OK(wu_irecv(job, WU_ANY_RANK, 1, buffer, LARGE, &request));
        wu_detach(request, NULL);
    }
    mark(numbered("matched", count));
    serve_until_state(1, "failed");
    EQUAL(wu_poll(job, &(wu_status){0}, 1, 0), 0);
    leave();
    buffer_free(buffer, LARGE);
}

/* As many receives stay posted while the regions close. */
CASE(open_many_regions, .ranks = 1, .start = JOINED, .parts = true)
{
    long count = number_argument(0);
    wu_region **regions = calloc((size_t)count, sizeof(wu_region *));
    char *memory = buffer_new(2 * (size_t)count);
    wu_request *request;
    CHECK(regions);
    for (long i = 0; i < count; i++) {
        OK(wu_region_register(job, memory + 2 * i, 1, WU_REMOTE_READ, &regions[i]));
        OK(wu_irecv(job, 0, 1, memory + 2 * i + 1, 1, &request));
        wu_detach(request, NULL);
    }
    for (long i = 0; i < count; i++)
        OK(wu_region_close(regions[i]));
    leave();
    buffer_free(memory, 2 * (size_t)count);
    free(regions);
}

/* Rank 1 reads none of the answers to its gets until the region has closed. */
CASE(close_a_region_with_many_gets_queued, .ranks = 2)
{
    enum { GETS = 200, FEW_COPIES_KIB = 8 * LARGE / 1024 };
    char key[256], *memory = payload_new(LARGE, 1);
    wu_status status;

    if (me == 0) {
        wu_region *region;
        OK(wu_region_register(job, memory, LARGE, WU_REMOTE_READ, &region));
        OK(wu_send(job, 1, 0, key, (size_t)wu_region_key(region, key, sizeof key)));
        await_mark("asked");
        recv_payload(1, 1, 0);
        long before = self_status("RssAnon");
        OK(wu_region_close(region));
        AT_MOST(self_status("RssAnon") - before, FEW_COPIES_KIB);
        memset(memory, 0, LARGE);
        mark("closed");
    } else {
        wu_remote *remote;
        wu_request *gets[GETS];
        OK(wu_recv(job, 0, 0, key, sizeof key, &status));
        OK(wu_remote_open(job, key, status.size, &remote));
        for (int i = 0; i < GETS; i++)
            OK(wu_get(remote, 0, memory, LARGE, &gets[i]));
        send_payload(0, 1, 0);
        mark("asked");
        await_mark("closed");
        for (int i = 0; i < GETS; i++) {
            int rc = finish(&gets[i]);
            CHECK(rc == 0 || rc == -EACCES);
        }
        payload_check(memory, LARGE, 1); /* nothing came from after the close */
        wu_remote_close(remote);
    }
    OK(wu_barrier(job));
    buffer_free(memory, LARGE);
}

/* The value that is too large cannot be read, so a refusal that came after a copy would crash. */
CASE(publish_at_and_past_the_limits, .ranks = 1, .start = JOINED)
{
    char key[KEY_MAX + 2] = "";
    void *unreadable = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(unreadable != MAP_FAILED);
    memset(key, 'k', KEY_MAX + 1);
    EQUAL(wu_publish(job, WU_SCOPE_ALL, key, "", 0), -EMSGSIZE);
    CONTAINS(wu_error(), "256 bytes, and the limit is 255");
    key[KEY_MAX] = '\0';
    EQUAL(wu_publish(job, WU_SCOPE_ALL, "key", unreadable, VALUE_MAX + 1), -EMSGSIZE);
    CONTAINS(wu_error(), "the limit is 67108864");
    EQUAL(wu_publish(job, WU_SCOPE_ALL, "key", unreadable, SIZE_MAX / 4), -EMSGSIZE);
    publish_and_find(key, VALUE_MAX);
}
