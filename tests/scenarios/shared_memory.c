/* How much shared memory a pair holds. */
#include <sys/mman.h>

#include "support/case.h"

enum { SLOTS_KIB = 36, MAPPED_AT_REST = 128 << 10 }; /* what a pair keeps in any case */

static size_t pages, mapped;

/* For a memfd, mincore counts the file's pages, whichever rank has touched them. */
static void count_pages(char *memory, size_t size)
{
    size_t page = (size_t)getpagesize();

    mapped += size;
    for (size_t at = 0; at < size; at += page) {
        unsigned char is_resident;
        OK(mincore(memory + at, page, &is_resident));
        pages += is_resident & 1;
    }
}

static long shared_kib(void)
{
    pages = mapped = 0;
    CHECK(each_segment(count_pages) > 0);
    return (long)(pages * (size_t)getpagesize() / 1024);
}

CASE(exchange_in_lock_step, .ranks = 2)
{
    for (int round = 0; round < 3000; round++)
        swap_payloads(1 - me, 1, SMALL);
    AT_MOST(shared_kib(), 64);
}

CASE(rest_after_a_backlog, .ranks = 2)
{
    enum { COUNT = 4, SIZE = 100 * 1024 };

    for (int i = 0; i < COUNT; i++)
        send_payload(1 - me, 1, SIZE);
    CHECK(shared_kib() >= COUNT * SIZE / 1024);
    mark(numbered("measured", me));
    await_mark(numbered("measured", 1 - me));
    if (me == 0)
        serve_for(1200); /* long enough to give back pages, but rank 1 has not read these */
    else
        await_mark("waited");
    if (me == 0)
        mark("waited");
    for (int i = 0; i < COUNT; i++)
        recv_payload(1 - me, 1, SIZE);
    while (shared_kib() > SLOTS_KIB || mapped > MAPPED_AT_REST)
        serve_for(A_WHILE_MS);
    mark(numbered("shrunk", me));
    serve_until_mark(numbered("shrunk", 1 - me));
    talk_with(1 - me);
}
