/* Messages of every size arrive whole, whichever end starts first. */
#include "support/case.h"

enum { DATA, READY };

CASE(every_size_when_the_receive_is_first, .ranks = 2)
{
    for_each_size(size)
    {
        check_context("%zu bytes", size);
        if (me == 0) {
            recv_payload(1, READY, 0);
            send_payload(1, (int64_t)size, size);
            continue;
        }
        char *buffer = buffer_new(size + 9);
        wu_request *request;
        wu_status status;
        OK(wu_irecv(job, 0, (int64_t)size, buffer, size + 9, &request));
        send_payload(0, READY, 0);
        OK(wu_wait(&request, &status, WU_FOREVER));
        EQUAL(status.size, size);
        payload_check(buffer, size, seed_of(0, (int64_t)size));
        check_all_bytes(buffer + size, 9, BLANK);
        buffer_free(buffer, size + 9);
    }
}

CASE(every_size_when_the_send_is_first, .ranks = 2)
{
    for_each_size(size)
    {
        check_context("%zu bytes", size);
        if (me == 0) {
            send_payload(1, (int64_t)size, size);
            continue;
        }
        wu_status status;
        OK(wu_probe(job, 0, (int64_t)size, &status, WU_FOREVER));
        EQUAL(status.size, size);
        recv_payload(0, (int64_t)size, size);
    }
}

CASE(every_size_both_ways_at_once, .ranks = 2)
{
    for_each_size(size)
    {
        check_context("%zu bytes", size);
        swap_payloads(1 - me, (int64_t)size, size);
    }
}

CASE(every_size_to_oneself, .ranks = 1)
{
    for_each_size(size)
    {
        check_context("%zu bytes", size);
        swap_payloads(me, (int64_t)size, size);
    }
    send_payload(me, DATA, SMALL);
    recv_payload(me, DATA, SMALL);
}

CASE(the_largest_message, .ranks = 2, .slow = true)
{
    if (me == 0)
        send_payload(1, DATA, max_size);
    else
        recv_payload(0, DATA, max_size);
}

CASE(an_empty_message_needs_no_buffer, .ranks = 2)
{
    wu_status status = {.size = 1};
    OK(wu_send(job, 1 - me, DATA, NULL, 0));
    OK(wu_recv(job, 1 - me, DATA, NULL, 0, &status));
    EQUAL(status.size, 0);
}

static void cut_short(size_t size, size_t capacity, bool receive_first)
{
    check_context("%zu bytes into %zu", size, capacity);
    if (me == 0) {
        if (receive_first)
            recv_payload(1, READY, 0);
        send_payload(1, DATA, size);
        send_payload(1, DATA, 5);
        return;
    }
    char *buffer = buffer_new(capacity);
    wu_request *request;
    wu_status status;
    if (!receive_first)
        OK(wu_probe(job, 0, DATA, &status, WU_FOREVER));
    OK(wu_irecv(job, 0, DATA, buffer, capacity, &request));
    if (receive_first)
        send_payload(0, READY, 0);
    EQUAL(wu_wait(&request, &status, WU_FOREVER), -EMSGSIZE);
    EQUAL(status.error, -EMSGSIZE);
    EQUAL(status.size, size);
    payload_check(buffer, capacity, seed_of(0, DATA));
    buffer_free(buffer, capacity);
    recv_payload(0, DATA, 5);
}

CASE(a_longer_message_fills_the_buffer_and_is_consumed, .ranks = 2)
{
    for_each_size(size) for (int receive_first = 0; size > 0 && receive_first < 2; receive_first++)
    {
        cut_short(size, size - 1, receive_first);
        cut_short(size, size / 3, receive_first);
    }
    cut_short(LARGE, 0, true);
    cut_short(LARGE, 1, false);
}

CASE(a_blocking_receive_reports_a_longer_message, .ranks = 2)
{
    char buffer[10];
    wu_status status;
    send_payload(1 - me, DATA, 777);
    EQUAL(wu_recv(job, 1 - me, DATA, buffer, sizeof buffer, &status), -EMSGSIZE);
    CONTAINS(wu_error(), "777");
    EQUAL(status.size, 777);
    payload_check(buffer, sizeof buffer, seed_of(1 - me, DATA));
}
