/* Put, get and notify. Rank 1 owns the region, and each case runs on both kinds of memory. */
#include <sys/mman.h>

#include "support/case.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22 /* Linux 5.14 */
#endif

enum { OWNER = 1, KEY_MAX = 512, READ_WRITE = WU_REMOTE_READ | WU_REMOTE_WRITE };
enum kind { REGISTERED, ALLOCATED };

struct window {
    enum kind kind;
    size_t size;
    wu_region *region; /* the owner's */
    char *memory;      /* the owner's; zeroed at first */
    wu_remote *remote;
};

#define REGION_CASE(id, ...)           \
    static void id(enum kind kind);    \
    CASE(id##_registered, __VA_ARGS__) \
    {                                  \
        id(REGISTERED);                \
    }                                  \
    CASE(id##_allocated, __VA_ARGS__)  \
    {                                  \
        id(ALLOCATED);                 \
    }                                  \
    static void id(enum kind kind)

static struct window open_window(enum kind kind, size_t size, unsigned access)
{
    struct window window = {.kind = kind, .size = size};
    char key[KEY_MAX];
    ssize_t length = 0;
    if (me == OWNER) {
        if (kind == ALLOCATED) {
            OK(wu_region_alloc(job, size, access, &window.region));
            window.memory = wu_region_memory(window.region);
            check_all_bytes(window.memory, size, 0);
        } else {
            window.memory = memset(buffer_new(size), 0, size);
            OK(wu_region_register(job, window.memory, size, access, &window.region));
            CHECK(wu_region_memory(window.region) == window.memory);
        }
        length = wu_region_key(window.region, key, sizeof key);
        CHECK(length > 0);
    }
    OK(wu_broadcast(job, OWNER, &length, sizeof length));
    OK(wu_broadcast(job, OWNER, key, (size_t)length));
    OK(wu_remote_open(job, key, (size_t)length, &window.remote));
    return window;
}

static void close_window(struct window *window)
{
    wu_remote_close(window->remote);
    if (window->region)
        OK(wu_region_close(window->region));
    if (me == OWNER && window->kind == REGISTERED)
        buffer_free(window->memory, window->size);
}

static int put(struct window *window, size_t offset, size_t size, uint64_t seed)
{
    char *data = payload_new(size, seed);
    wu_request *request;
    int rc = outcome(wu_put(window->remote, offset, data, size, &request), &request);
    buffer_free(data, size);
    return rc;
}

static int get(struct window *window, size_t offset, size_t size, uint64_t seed)
{
    char *buffer = buffer_new(size);
    wu_request *request;
    int rc = outcome(wu_get(window->remote, offset, buffer, size, &request), &request);
    if (rc == 0)
        payload_check(buffer, size, seed);
    buffer_free(buffer, size);
    return rc;
}

/* The owner hears of the put's end through a mark, so nothing later on the path can flush it. */
static void put_then_get(struct window *window, size_t offset, size_t size)
{
    check_context("%zu bytes", size);
    if (me == OWNER) {
        serve_until_mark(numbered("put", (long)size));
        check_all_bytes(window->memory, offset, 0);
        payload_check(window->memory + offset, size, 1);
        EQUAL(window->memory[offset + size], 0);
        payload_fill(window->memory + offset, size, 2);
        OK(wu_barrier(job));
    } else {
        OK(put(window, offset, size, 1));
        mark(numbered("put", (long)size));
        OK(wu_barrier(job));
        OK(get(window, offset, size, 2));
    }
    OK(wu_barrier(job));
}

REGION_CASE(put_and_get_every_size, .ranks = 2)
{
    size_t largest = 0;
    for_each_size(size) largest = size;
    struct window window = open_window(kind, 3 + largest + 1, READ_WRITE);
    for_each_size(size) put_then_get(&window, 3, size);
    close_window(&window);
}

CASE(the_largest_put_and_get, .ranks = 2, .slow = true)
{
    struct window window = open_window(REGISTERED, max_size + 1, READ_WRITE);
    put_then_get(&window, 0, max_size);
    close_window(&window);
}

REGION_CASE(ranks_and_the_owner_share_one_region, .ranks = 4)
{
    enum { PART = 100001 };
    struct window window = open_window(kind, (size_t)ranks * PART, READ_WRITE);
    OK(put(&window, (size_t)me * PART, PART, (uint64_t)me));
    OK(wu_barrier(job));
    for (int rank = 0; rank < ranks; rank++)
        OK(get(&window, (size_t)rank * PART, PART, (uint64_t)rank));
    OK(wu_barrier(job));
    close_window(&window);
}

REGION_CASE(a_notice_arrives_after_the_puts, .ranks = 2)
{
    enum { PUTS = 8, PART = LARGE / PUTS };
    struct window window = open_window(kind, LARGE, WU_REMOTE_WRITE);
    for (int round = 0; round < 20; round++) {
        size_t notice = round % 2 ? 8 : 70000;
        if (me == OWNER) {
            recv_payload(0, round, notice);
            payload_check(window.memory, LARGE, (uint64_t)round);
        } else {
            char *data = payload_new(LARGE, (uint64_t)round);
            char *text = payload_new(notice, seed_of(0, round));
            wu_request *requests[PUTS + 1];
            for (size_t i = 0; i < PUTS; i++)
                OK(wu_put(window.remote, i * PART, data + i * PART, PART, &requests[i]));
            OK(wu_notify(window.remote, round, text, notice, &requests[PUTS]));
            finish_all(requests, PUTS + 1);
            buffer_free(data, LARGE);
            buffer_free(text, notice);
        }
        OK(wu_barrier(job));
    }
    close_window(&window);
}

REGION_CASE(access_outside_a_region_is_refused, .ranks = 2)
{
    struct window window = open_window(kind, 1000, READ_WRITE);
    static const size_t outside[][2] = {{1000, 1}, {999, 2}, {0, 1001}, {SIZE_MAX, 2}, {1, LARGE}};
    for (size_t i = 0; me != OWNER && i < COUNT(outside); i++) {
        EQUAL(put(&window, outside[i][0], outside[i][1], 1), -EACCES);
        EQUAL(get(&window, outside[i][0], outside[i][1], 1), -EACCES);
    }
    if (me != OWNER)
        OK(put(&window, 999, 1, 1));
    OK(wu_barrier(job));
    if (me == OWNER)
        check_all_bytes(window.memory, 999, 0);
    close_window(&window);
}

REGION_CASE(access_that_was_not_granted_is_refused, .ranks = 2)
{
    for (unsigned access = 0; access <= READ_WRITE; access++) {
        struct window window = open_window(kind, 64, access);
        check_context("access %u", access);
        if (me == OWNER)
            payload_fill(window.memory, 64, 1);
        OK(wu_barrier(job));
        if (me != OWNER) {
            EQUAL(get(&window, 0, 64, 1), access & WU_REMOTE_READ ? 0 : -EACCES);
            EQUAL(put(&window, 0, 64, 2), access & WU_REMOTE_WRITE ? 0 : -EACCES);
        }
        OK(wu_barrier(job));
        if (me == OWNER)
            payload_check(window.memory, 64, access & WU_REMOTE_WRITE ? 2 : 1);
        close_window(&window);
    }
}

static bool is_mapped(void *page)
{
    return msync(page, 1, MS_ASYNC) == 0;
}

/* The key was in use before, and the region's place is taken again: neither may help it. */
REGION_CASE(a_closed_region_takes_no_put_and_no_notice, .ranks = 2, .parts = true)
{
    struct window window = open_window(kind, LARGE, READ_WRITE);
    if (me == OWNER) {
        wu_status status;
        wu_region *next;
        serve_until_mark("used");
        OK(wu_region_close(window.region));
        window.region = NULL;
        if (kind == ALLOCATED) {
            CHECK(!is_mapped(window.memory));
            OK(wu_region_alloc(job, LARGE, READ_WRITE, &next));
        } else {
            memset(window.memory, 0, LARGE);
            OK(wu_region_register(job, window.memory, LARGE, READ_WRITE, &next));
        }
        mark("closed");
        serve_until_mark("refused");
        CHECK(wu_probe(job, 0, 1, &status, A_WHILE_MS) < 0);
        check_all_bytes(wu_region_memory(next), LARGE, 0);
        OK(wu_region_close(next));
        mark("looked");
    } else {
        wu_request *write, *notice;
        OK(put(&window, 0, LARGE, 1));
        mark("used");
        await_mark("closed");
        int put_started = wu_put(window.remote, 0, "late", 4, &write);
        int notice_started = wu_notify(window.remote, 1, NULL, 0, &notice);
        CHECK(outcome(put_started, &write) < 0);
        CHECK(outcome(notice_started, &notice) < 0);
        CHECK(put(&window, 0, LARGE, 2) < 0);
        CHECK(get(&window, 0, 8, 1) < 0);
        mark("refused");
        await_mark("looked");
    }
    close_window(&window);
}

/* The put may be arriving by way of another thread, so this read races on purpose. */
__attribute__((noinline, no_sanitize("thread"))) static bool put_has_begun(const char *memory)
{
    return *(const volatile char *)memory != 0;
}

CASE(closing_a_region_stops_a_stream_of_puts, .ranks = 2, .parts = true)
{
    struct window window = open_window(REGISTERED, LARGE, WU_REMOTE_WRITE);
    if (me == OWNER) {
        while (!put_has_begun(window.memory))
            OK(wu_poll(job, NULL, 0, 0));
        OK(wu_region_close(window.region));
        window.region = NULL;
        memset(window.memory, 0, LARGE);
        serve_until_mark("refused");
        check_all_bytes(window.memory, LARGE, 0);
    } else {
        char *data = buffer_new(LARGE);
        wu_request *request;
        while (outcome(wu_put(window.remote, 0, data, LARGE, &request), &request) == 0)
            continue;
        mark("refused");
        buffer_free(data, LARGE);
    }
    close_window(&window);
}

REGION_CASE(messages_use_a_region_and_keep_it_open, .ranks = 2)
{
    struct window window = open_window(kind, LARGE, 0);
    if (me == OWNER) {
        wu_request *request;
        OK(wu_irecv(job, 0, 1, window.memory, LARGE, &request));
        EQUAL(wu_region_close(window.region), -EBUSY);
        mark("receiving");
        OK(finish(&request));
        payload_check(window.memory, LARGE, seed_of(0, 1));
        payload_fill(window.memory, LARGE, seed_of(OWNER, 2));
        OK(wu_isend(job, 0, 2, window.memory, LARGE, &request));
        EQUAL(wu_region_close(window.region), -EBUSY);
        mark("sending");
        OK(finish(&request));
    } else {
        await_mark("receiving");
        send_payload(OWNER, 1, LARGE);
        serve_until_mark("sending");
        recv_payload(OWNER, 2, LARGE);
    }
    close_window(&window);
}

REGION_CASE(death_ends_puts_and_gets, .ranks = 2, .parts = true)
{
    struct window window = open_window(kind, LARGE, READ_WRITE);
    if (me == OWNER) {
        serve_until_mark("used");
        die();
    }
    OK(put(&window, 0, LARGE, 1));
    mark("used");
    int rc;
    while ((rc = put(&window, 0, LARGE, 1)) == 0)
        OK(wu_poll(job, NULL, 0, 0));
    EQUAL(rc, -ECONNRESET);
    EQUAL(get(&window, 0, 8, 1), -ECONNRESET);
    close_window(&window);
}

CASE(a_key_can_be_published_and_opens_the_path, .ranks = 8, .start = JOINED)
{
    char key[KEY_MAX];
    int value = me, theirs = -1, other = (me + 3) % ranks;
    wu_region *region;
    wu_remote *remote;
    wu_request *request;
    OK(wu_region_register(job, &value, sizeof value, WU_REMOTE_READ, &region));
    ssize_t size = wu_region_key(region, key, sizeof key);
    OK(wu_publish(job, WU_SCOPE_ALL, "key", key, (size_t)size));
    OK(wu_fence(job));
    size = wu_lookup(job, other, "key", key, sizeof key);
    OK(wu_remote_open(job, key, (size_t)size, &remote));
    OK(outcome(wu_get(remote, 0, &theirs, sizeof theirs, &request), &request));
    EQUAL(theirs, other);
    OK(wu_barrier(job));
    wu_remote_close(remote);
    OK(wu_region_close(region));
}

CASE(bad_flags_and_keys_are_refused, .ranks = 1)
{
    char memory[8] = "", key[KEY_MAX];
    wu_region *region;
    wu_remote *remote;
    EQUAL(wu_region_register(job, memory, sizeof memory, 4, &region), -EINVAL);
    EQUAL(wu_region_alloc(job, 8, WU_REMOTE_READ | 1U << 31, &region), -EINVAL);
    CHECK(wu_region_alloc(job, SIZE_MAX, READ_WRITE, &region) < 0);

    OK(wu_region_register(job, memory, sizeof memory, READ_WRITE, &region));
    ssize_t size = wu_region_key(region, NULL, 0);
    CHECK(size > 0 && size < KEY_MAX);
    EQUAL(wu_region_key(region, key, (size_t)size - 1), -EMSGSIZE);
    EQUAL(wu_region_key(region, key, (size_t)size), size);
    for (size_t cut = 0; cut < (size_t)size; cut++)
        EQUAL(wu_remote_open(job, key, cut, &remote), -EINVAL);
    payload_fill(key, (size_t)size, 1);
    EQUAL(wu_remote_open(job, key, (size_t)size, &remote), -EINVAL);
    OK(wu_region_close(region));
}

CASE(memory_must_allow_what_its_region_grants, .ranks = 1)
{
    size_t page = (size_t)getpagesize();
    char *memory = mmap(NULL, 4 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    wu_region *region;
    CHECK(memory != MAP_FAILED);
    OK(mprotect(memory + page, page, PROT_READ));
    OK(mprotect(memory + 2 * page, page, PROT_NONE));

    OK(wu_region_register(job, memory + 1, page - 1, READ_WRITE, &region));
    OK(wu_region_close(region));
    OK(wu_region_register(job, memory, 2 * page, WU_REMOTE_READ, &region));
    OK(wu_region_close(region));
    REFUSED(wu_region_register(job, memory + page - 1, 2, WU_REMOTE_WRITE, &region), EFAULT,
            "offset 1 is read-only");
    REFUSED(wu_region_register(job, memory, 4 * page, WU_REMOTE_READ, &region), EFAULT,
            "is not readable");
    OK(munmap(memory + page, page));
    REFUSED(wu_region_register(job, memory, 2 * page, READ_WRITE, &region), EFAULT,
            "is not mapped");
    OK(munmap(memory, 4 * page));
}

CASE(a_region_cannot_reach_beyond_a_mapped_file, .ranks = 1)
{
    size_t page = (size_t)getpagesize();
    int fd = memfd_create("short", MFD_CLOEXEC);
    char *memory = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    wu_region *region;
    CHECK(memory != MAP_FAILED);
    OK(ftruncate(fd, (off_t)page));

    OK(wu_region_register(job, memory + 1, page - 1, READ_WRITE, &region));
    OK(wu_region_close(region));
    if (madvise(memory, page, MADV_POPULATE_READ) == 0) /* an older kernel cannot tell */
        REFUSED(wu_region_register(job, memory + 1, page, READ_WRITE, &region), EFAULT,
                "a file that is too short");
    OK(munmap(memory, 2 * page));
    OK(close(fd));
}

/* The receives match in turn, each after a close has looked at it. */
CASE(a_region_is_busy_exactly_while_a_receive_lies_in_it, .ranks = 2)
{
    enum { COUNT = 8 };
    char memory[COUNT];
    wu_region *regions[COUNT] = {0};
    wu_request *receives[COUNT] = {0};

    for (int i = 0; i < COUNT && me == OWNER; i++) {
        OK(wu_region_register(job, memory + i, 1, 0, &regions[i]));
        OK(wu_irecv(job, i < COUNT / 2 ? WU_ANY_RANK : 0, 1, memory + i, 1, &receives[i]));
        EQUAL(wu_region_close(regions[i]), -EBUSY);
    }
    for (int i = 0; i < COUNT; i++) {
        if (me != OWNER) {
            recv_payload(OWNER, 2, 0);
            send_payload(OWNER, 1, 1);
            continue;
        }
        EQUAL(wu_region_close(regions[i]), -EBUSY);
        send_payload(0, 2, 0);
        OK(finish(&receives[i]));
        OK(wu_region_close(regions[i]));
    }
}
