/* Joins that succeed, fail, or happen more than once. */
#include <pthread.h>
#include <syslog.h>

#include "support/case.h"

/* The arguments are settings. Prints "joined RANK of SIZE" and works with whoever is present, or
 * prints "refused ERRNO: TEXT". */
CASE(try_to_join, .start = NOT_JOINED)
{
    int rc = wu_join((const char *const *)arguments, &job);
    if (rc < 0) {
        printf("refused %s: %s\n", strerrorname_np(-rc), wu_error());
        job = NULL;
        return;
    }
    me = wu_rank(job);
    ranks = wu_size(job);
    printf("joined %d of %d\n", me, ranks);
    for (int rank = 0; rank < ranks; rank++) {
        if (strcmp(wu_peer_info(job, rank, "state"), "absent") != 0) {
            swap_payloads(rank, 1, 100);
            continue;
        }
        printf("absent %d\n", rank);
        EQUAL(wu_send(job, rank, 1, NULL, 0), -EHOSTUNREACH);
        EQUAL(wu_recv(job, rank, 1, NULL, 0, NULL), -EHOSTUNREACH);
    }
    OK(wu_fence(job));
}

/* Stays in calls, with no path open, until the test has done something to the job. */
CASE(talk_when_told, .start = JOINED)
{
    printf("joined\n");
    serve_until_mark("go");
    for (int rank = 0; rank < ranks; rank++)
        talk_with(rank);
}

CASE(the_join_opens_no_path, .start = NOT_JOINED)
{
    int inherited = count_descriptors(is_connected_socket);
    join();
    EQUAL(count_descriptors(is_connected_socket), inherited);
    EQUAL(each_segment(NULL), 0);
    mark(numbered("counted", me));
    for (int rank = 0; rank < ranks; rank++)
        await_mark(numbered("counted", rank));
}

CASE(talk_after_closing_inherited_sockets, .start = NOT_JOINED)
{
    bool inherited[DESCRIPTORS];
    CHECK(count_descriptors(is_connected_socket) > 0);
    for (int fd = 0; fd < DESCRIPTORS; fd++)
        inherited[fd] = fd > STDERR_FILENO && is_connected_socket(fd);
    join();
    for (int fd = 0; fd < DESCRIPTORS; fd++)
        if (inherited[fd])
            close(fd);
    serve_for(100);
    for (int rank = 0; rank < ranks; rank++)
        talk_with(rank);
}

/* The argument is how many times. In odd rounds every pair dials at once; in even ones each rank
 * blocks in a send to the next. */
CASE(dial_all_at_once, .ranks = 3, .start = NOT_JOINED)
{
    int inherited = count_descriptors(is_connected_socket);
    for (long round = 0; round < number_argument(0); round++) {
        check_context("round %ld", round);
        join();
        int next = (me + 1) % 3, previous = (me + 2) % 3;
        wu_request *first = NULL;
        wu_status status;
        if (round % 2)
            OK(wu_isend(job, previous, 0, NULL, 0, &first));
        for (int tag = 1; tag <= 3; tag++)
            send_payload(next, tag, 8);
        for (int tag = 1; tag <= 3; tag++) {
            OK(wu_probe(job, previous, WU_ANY_TAG, &status, WU_FOREVER));
            EQUAL(status.tag, tag);
            recv_payload(previous, tag, 8);
        }
        if (round % 2)
            recv_payload(next, 0, 0);
        OK(finish(&first));
        /* The loser of a simultaneous connect may take a moment to close. */
        while (count_descriptors(is_connected_socket) > inherited + 2)
            serve_for(1);
        EQUAL(count_descriptors(is_connected_socket), inherited + 2);
        OK(wu_barrier(job));
        leave();
    }
}

static void *bounce_on(void *argument)
{
    wu_job *own = argument;
    int other = 1 - wu_rank(own), mine = wu_rank(own), all[2];
    CHECK(!strstr(wu_error(), "777"));
    for (int i = 0; i < 2000; i++) {
        int value = -1;
        OK(wu_send(own, other, 1, &i, sizeof i));
        OK(wu_recv(own, other, 1, &value, sizeof value, NULL));
        EQUAL(value, i);
    }
    OK(wu_allgather(own, &mine, sizeof mine, all));
    EQUAL(wu_send(own, 4242, 1, NULL, 0), -EINVAL);
    CONTAINS(wu_error(), "4242");
    OK(wu_leave(own));
    return NULL;
}

CASE(use_three_jobs_from_three_threads, .ranks = 2, .start = JOINED)
{
    wu_job *others[2];
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        OK(wu_join(NULL, &others[i]));
    EQUAL(wu_send(job, 777, 1, NULL, 0), -EINVAL);
    const char *error = wu_error();
    for (int i = 0; i < 2; i++)
        OK(pthread_create(&threads[i], NULL, bounce_on, others[i]));
    for (int i = 0; i < 2; i++)
        OK(pthread_join(threads[i], NULL));
    CONTAINS(error, "777");
    CONTAINS(wu_error(), "777");
    talk_with(1 - me);
}

CASE(print_the_version, .start = NOT_JOINED)
{
    CHECK(wu_error());
    OK(wu_leave(NULL));
    printf("%s\n", wu_version());
}

static void print_log(void *name, int level, const char *text)
{
    CHECK(level >= LOG_ERR && level <= LOG_DEBUG);
    printf("%s %d %s\n", (const char *)name, level, text);
}

CASE(log_to_two_loggers, .ranks = 2, .start = NOT_JOINED)
{
    wu_set_logger(NULL, print_log, "thread-logger");
    join();
    printf("joined\n");
    wu_set_logger(job, print_log, "job-logger");
    talk_with(1 - me);
}
