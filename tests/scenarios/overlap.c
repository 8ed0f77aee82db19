/* On one host, a receiver finishes large messages while their sender makes no call. */
#include "support/case.h"

enum { WITHOUT_CREDIT = 16 * 1024, BELOW_SINGLE_COPY = 200 * 1000 };

CASE(receive_from_a_sender_that_computes, .ranks = 2)
{
    for_each_size(size)
    {
        check_context("%zu bytes", size);
        if (me == 1) {
            recv_payload(0, 1, size);
            mark(numbered("received", (long)size));
            await_mark(numbered("ended", (long)size)); /* nor does the send need its receiver */
            continue;
        }
        wu_request *request;
        char *data = payload_new(size, seed_of(0, 1));
        OK(wu_isend(job, 1, 1, data, size, &request));
        await_mark(numbered("received", (long)size));
        OK(finish(&request));
        buffer_free(data, size);
        mark(numbered("ended", (long)size));
    }
}

static size_t size_of_message(int number)
{
    static const size_t sizes[] = {BELOW_SINGLE_COPY, WITHOUT_CREDIT, LARGE, 100 * 1000, 8};

    return sizes[number % (sizeof sizes / sizeof *sizes)];
}

/* Each wu_isend begins to answer the receives before it, and leaves that half done. */
CASE(receive_many_and_leave_while_the_sender_computes, .ranks = 2, .parts = true)
{
    enum { COUNT = 60 };
    wu_request *requests[COUNT];
    char *data[COUNT];

    for (int i = 0; i < COUNT; i++)
        data[i] = me == 0 ? payload_new(size_of_message(i), i) : buffer_new(size_of_message(i));
    for (int i = 0; i < COUNT; i++)
        OK(me == 0 ? wu_isend(job, 1, 1, data[i], size_of_message(i), &requests[i])
                   : wu_irecv(job, 0, 1, data[i], size_of_message(i), &requests[i]));
    if (me == 0)
        await_mark("left");
    finish_all(requests, COUNT);
    for (int i = 0; i < COUNT; i++) {
        payload_check(data[i], size_of_message(i), i);
        buffer_free(data[i], size_of_message(i));
    }
    leave();
    if (me == 1)
        mark("left");
}

/* The sender comes back at any point of the receiver's work. Nothing may reach a buffer once its
 * receive has ended. */
CASE(receive_from_a_sender_that_comes_and_goes, .ranks = 2)
{
    enum { ROUNDS = 400, LONGEST_PAUSE_US = 600 };
    uint64_t random = 1;

    for (int round = 0; round < ROUNDS; round++) {
        size_t size = round % 2 ? BELOW_SINGLE_COPY : 3 * BELOW_SINGLE_COPY;
        char *data = me == 0 ? payload_new(size, round) : buffer_new(size);
        wu_request *request;
        check_context("round %d", round);
        if (me == 0) {
            OK(wu_isend(job, 1, 1, data, size, &request));
            while (request) {
                usleep(next_random(&random) % LONGEST_PAUSE_US);
                int rc = wu_wait(&request, NULL, 0);
                CHECK(rc == 0 || rc == -ETIMEDOUT);
            }
            send_payload(1, 2, 0);
        } else {
            OK(wu_recv(job, 0, 1, data, size, NULL));
            payload_check(data, size, round);
            memset(data, BLANK, size);
            recv_payload(0, 2, 0);
            check_all_bytes(data, size, BLANK);
        }
        buffer_free(data, size);
    }
}
