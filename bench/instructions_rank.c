/* Two ranks take turns to send and receive 8-byte messages, and wait outside the library, so that
 * no call spins. usage: instructions_rank TURNS BATCH, in a directory with FIFOs 0 and 1. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <wireup/wireup.h>

enum { WARM_TURNS = 20, TIME_TO_ARRIVE_US = 3000 };

static wu_job *job;
static int other;

static void must(int ok)
{
    if (!ok) {
        fprintf(stderr, "failed: %s\n", wu_error());
        exit(1);
    }
}

static void send_batch(long count)
{
    for (long i = 0; i < count; i++)
        must(wu_send(job, other, 1, &i, sizeof i) == 0);
}

static void receive_batch(long count)
{
    for (long i = 0, value; i < count; i++)
        must(wu_recv(job, other, 1, &value, sizeof value, NULL) == 0 && value == i);
}

/* callgrind counts inside these two. */
__attribute__((noipa)) static void counted_send(long count)
{
    send_batch(count);
}

__attribute__((noipa)) static void counted_receive(long count)
{
    receive_batch(count);
}

int main(int argc, char **argv)
{
    must(argc == 3 && wu_join(NULL, &job) == 0);
    long turns = atol(argv[1]), batch = atol(argv[2]);
    int me = wu_rank(job), mine = open(me ? "1" : "0", O_RDWR),
        theirs = open(me ? "0" : "1", O_RDWR);
    char token = 0;

    other = 1 - me;
    must(wu_barrier(job) == 0);
    for (long turn = -WARM_TURNS; turn < turns; turn++) {
        for (int sender = 0; sender < 2; sender++) {
            if (sender == me) {
                (turn < 0 ? send_batch : counted_send)(batch);
                usleep(TIME_TO_ARRIVE_US);
                must(write(theirs, &token, 1) == 1);
            } else {
                must(read(mine, &token, 1) == 1);
                (turn < 0 ? receive_batch : counted_receive)(batch);
            }
        }
    }
    must(wu_barrier(job) == 0);
    return wu_leave(job) < 0;
}
