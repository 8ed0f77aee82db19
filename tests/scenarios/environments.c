/* Ranks whose peers are absent or receive nothing, and commands in a sandbox. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "support/case.h"

/* Rank 1 never joins. */
CASE(run_collectives_round_a_gap, .ranks = 4, .start = JOINED, .parts = true,
     .setting = "min_size=3")
{
    int mine = 10 + me, all[] = {-1, -1, -1, -1};

    SAME_TEXT(wu_peer_info(job, 1, "state"), "absent");
    OK(wu_allgather(job, &mine, sizeof mine, all));
    CHECK(memcmp(all, (int[]){10, 0, 12, 13}, sizeof all) == 0);
    OK(wu_broadcast(job, 3, &mine, sizeof mine));
    EQUAL(mine, 13);
    /* The failure below would also end a broadcast that another rank is still in. */
    mark(numbered("served", me));
    for (int rank = 0; rank < ranks; rank += 1 + !rank)
        serve_until_mark(numbered("served", rank));
    REFUSED(wu_broadcast(job, 1, &mine, sizeof mine), EHOSTUNREACH, "its root, rank 1, is absent");
    printf("done\n");
}

/* Rank 1's TCP window must be smaller than what is sent. */
CASE(leave_a_rank_that_takes_nothing, .ranks = 2, .parts = true, .setting = "peer_timeout=1")
{
    if (me == 1) {
        mark("deaf");
        await_mark("left");
        return;
    }
    await_mark("deaf");
    for (int i = 0; i < 15; i++)
        send_payload(1, 1, 1024);
    REFUSED(wu_leave(job), ETIMEDOUT, "had not taken all that was sent to it");
    CONTAINS(wu_error(), "rank 1 ");
    job = NULL;
    mark("left");
}

/* The arguments are "refuse" or "kill", and a command that may use no memfd and no single copy. */
CASE(run_in_a_sandbox, .start = NOT_JOINED)
{
    bool kills = strcmp(arguments[0], "kill") == 0;
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_memfd_create, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, kills ? SECCOMP_RET_KILL_PROCESS : SECCOMP_RET_ERRNO | EPERM),
    };

    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(rules), rules}));
    OK(execv(arguments[1], arguments + 1));
}
