/* Runs a job of two ranks again and again. In each trial another call of one rank fails. */
#include <execinfo.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "failing/inject.h"
#include "failing/workload.h"
#include "support/case.h"
#include "support/heap.h"

enum { RANKS = 2, CALL_TAG = 1, HANG_SECONDS = 30, GATHERS_MAX = 8, GATHER_SIZE_MAX = 4096 };

/* What the ranks of one trial share with each other and with their parent. */
static struct trial {
    bool victim_leaves_first;
    struct {
        atomic_bool joining, join_failed, left, passed, dismissed;
        pid_t pid;
        atomic_int gathers;
        char gathered[GATHERS_MAX][GATHER_SIZE_MAX];
        int result;
        char error[1024];
    } ranks[RANKS];
} * trial;

static struct inject_record *record;
static struct inject_plan plan;
static int victim, listener; /* a rank that does not dial, or -1 */
static bool by_caller, with_group, with_attach, with_subjobs, connect_only;
static char **launcher; /* the command that starts the ranks; without one, they are forked */
static int pmi_fd = -1;

/* What follows `start` in the argument that has it, or NULL. */
static const char *argument(const char *start)
{
    for (char **each = arguments; *each && each != launcher; each++)
        if (strncmp(*each, start, strlen(start)) == 0)
            return *each + strlen(start);
    return NULL;
}

static void *share(const char *name, size_t size)
{
    int fd = open(name, O_RDWR | O_CREAT, 0600);
    CHECK(fd >= 0 && ftruncate(fd, (off_t)size) == 0);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(memory != MAP_FAILED);
    close(fd);
    return memory;
}

/* Like MPI's, it waits for ever for a rank that does not call it. */
static int gather(void *unused, const void *mine, size_t size, void *all)
{
    int round = trial->ranks[me].gathers;
    (void)unused;
    CHECK(round < GATHERS_MAX && size <= GATHER_SIZE_MAX);
    memcpy(trial->ranks[me].gathered[round], mine, size);
    trial->ranks[me].gathers++;
    for (int rank = 0; rank < RANKS; rank++) {
        while (trial->ranks[rank].gathers <= round)
            usleep(200);
        memcpy((char *)all + (size_t)rank * size, trial->ranks[rank].gathered[round], size);
    }
    return 0;
}

static int join_somehow(void)
{
    const char *by_hand[] = {me ? "rank=1" : "rank=0", "size=2", NULL};
    int rc = by_caller ? wu_join_with(NULL, me, RANKS, gather, NULL, &job)
                       : wu_join(launcher ? NULL : by_hand, &job);
    trial->ranks[me].joining = false;
    trial->ranks[me].join_failed = rc < 0;
    CHECK((rc < 0) == !job);
    return rc;
}

/* A rank that is never reached hears of no failure, so it has to be told when to stop waiting. */
static int let_one_dial(void)
{
    wu_status status;
    if (me != listener)
        return wu_send(job, listener, CALL_TAG, NULL, 0);
    for (int rc; !trial->ranks[1 - me].left;)
        if ((rc = wu_probe(job, WU_ANY_RANK, CALL_TAG, &status, 1)) != -ETIMEDOUT)
            return rc;
    return 0;
}

static void note(int rc)
{
    if (rc == 0 || trial->ranks[me].result)
        return;
    trial->ranks[me].result = rc;
    snprintf(trial->ranks[me].error, sizeof trial->ranks[me].error, "%s", wu_error());
}

/* Some of wu_leave's calls are made only by the first rank to leave. */
static void let_victim_leave(void)
{
    while (!trial->ranks[victim].left && !*record->function)
        wu_poll(job, NULL, 0, 1);
}

/* A join may close the socket of a PMI-1 launcher. */
static bool is_ours(int fd)
{
    return is_open(fd) && fd != pmi_fd;
}

static void be_rank(void)
{
    int descriptors = count_descriptors(is_ours);
    long heap = heap_in_use();
    alarm(HANG_SECONDS);
    if (me == victim)
        inject_start(record, plan);
    note(join_somehow());
    if (job && listener >= 0)
        note(let_one_dial());
    if (!trial->ranks[me].result && !connect_only)
        note(with_group     ? workload_group()
             : with_attach  ? workload_attach()
             : with_subjobs ? workload_subjobs()
                            : workload_job(plan.how == ONCE));
    if (trial->victim_leaves_first && me != victim && !trial->ranks[me].result)
        let_victim_leave();
    note(wu_leave(job));
    inject_stop();
    trial->ranks[me].left = true;
    job = NULL;
    EQUAL(heap_in_use() - heap, 0);
    EQUAL(count_descriptors(is_ours), descriptors);
    EQUAL(each_segment(NULL), 0);
    trial->ranks[me].passed = true;
}

static void describe_trial(void)
{
    fprintf(stderr, "in the trial where %s failed in rank %d, at\n",
            *record->function ? record->function : "nothing", victim);
    backtrace_symbols_fd(record->frames, *record->function ? record->frame_count : 0,
                         STDERR_FILENO);
    for (int rank = 0; rank < RANKS; rank++)
        fprintf(stderr, "rank %d had the result %d: %s\n", rank, trial->ranks[rank].result,
                trial->ranks[rank].error);
}

/* A rank whose partner never came rightly waits for join_timeout, which we need not sit out. */
static bool await_ranks(const pid_t pids[RANKS])
{
    bool clean = true, dismissed = false;
    for (int ended = 0, status; ended < RANKS; ended++) {
        int rank = wait(&status) == pids[1];
        if (status != 0 && !(dismissed && WTERMSIG(status) == SIGKILL)) {
            fprintf(stderr, "rank %d %s (wait status %#x)\n", rank,
                    WTERMSIG(status) == SIGALRM ? "hung" : "failed", status);
            clean = false;
        }
        if (!ended && !by_caller && trial->ranks[rank].join_failed &&
            trial->ranks[1 - rank].joining)
            dismissed = kill(pids[1 - rank], SIGKILL) == 0;
    }
    return clean;
}

static bool has_words(const char *error)
{
    size_t length = strlen(error);
    return length > 10 && error[length - 1] != ' ' && !strstr(error, "no call has failed") &&
           !strstr(error, "Success") && !strstr(error, "(null)");
}

static bool results_are_right(void)
{
    bool may_fail = *record->function && plan.how != INTERRUPT, right = true;
    for (int rank = 0; rank < RANKS; rank++) {
        int rc = trial->ranks[rank].result;
        right &=
            rc == 0 || (may_fail && strerrorname_np(-rc) && has_words(trial->ranks[rank].error));
    }
    return right;
}

static bool fork_ranks(void)
{
    pid_t pids[RANKS];
    for (me = 0; me < RANKS; me++) {
        CHECK((pids[me] = fork()) >= 0);
        if (pids[me] == 0) {
            be_rank();
            exit(0);
        }
    }
    return await_ranks(pids);
}

/* A PMI-1 launcher objects to a rank that has not finalized, so its status says nothing. */
static bool launch_ranks(void)
{
    pid_t pid;
    int status;
    bool clean = true;
    EQUAL(posix_spawnp(&pid, *launcher, NULL, NULL, launcher, environ), 0);
    EQUAL(waitpid(pid, &status, 0), pid);
    for (int rank = 0; rank < RANKS; rank++)
        clean &= trial->ranks[rank].passed || trial->ranks[rank].dismissed;
    return clean && (status == 0 || argument("pmi"));
}

static bool run_trial(bool victim_leaves_first)
{
    memset(trial, 0, sizeof *trial);
    trial->victim_leaves_first = victim_leaves_first;
    *record->function = '\0';
    for (int rank = 0; rank < RANKS; rank++)
        trial->ranks[rank].joining = true;
    if (!(launcher ? launch_ranks() : fork_ranks()) || !results_are_right()) {
        describe_trial();
        return false;
    }
    int rc = trial->ranks[victim].result;
    if (*record->function)
        printf("%s: %s %s\n", record->function, rc ? strerrorname_np(-rc) : "survived",
               trial->ranks[victim].error);
    return true;
}

/* What libc allocates at a first use and then keeps must not count as a leak. */
static void warm_up(void)
{
    void *frame;
    backtrace(&frame, 1);
    OK(wu_join((const char *[]){"boot=single", "rank=0", "size=1", NULL}, &job));
    leave();
    ranks = RANKS;
}

static int number_variable(const char *name)
{
    const char *value = getenv(name);
    CHECK(value);
    return (int)strtol(value, NULL, 10);
}

static void read_arguments(void)
{
    for (char **each = arguments; *each && !launcher; each++)
        if (strcmp(*each, "--") == 0)
            launcher = each + 1;
    victim = (int)number_argument(0);
    plan.visits = (int)number_argument(1);
    plan.only = argument("only=");
    plan.how = argument("for_good") ? FOR_GOOD : argument("interrupt") ? INTERRUPT : ONCE;
    listener = argument("dials") ? 1 - victim : argument("listens") ? victim : -1;
    by_caller = argument("by_caller");
    with_group = argument("group");
    with_attach = argument("attach");
    with_subjobs = argument("subjobs");
    connect_only = argument("connect_only");
    mkdir("shared", 0700);
    trial = share("shared/trial", sizeof *trial);
    record = share("shared/record", sizeof *record);
}

/* The arguments are the rank whose calls fail, and how many calls with one stack do; then any of
 * "for_good" or "interrupt", "dials" or "listens" (else both dial), "by_caller", "group",
 * "attach", "subjobs" or "connect_only", "pmi", and "only=FUNCTION". After "--" may come a
 * launcher's command line for be_a_launched_rank. It prints each trial's outcome. */
CASE(fail_each_call, .start = NOT_JOINED)
{
    int failures = 0;
    read_arguments();
    warm_up();
    puts("trials");
    for (int pass = 0; pass < 2; pass++)
        do {
            alarm(2 * HANG_SECONDS);
            failures += !run_trial(pass == 1);
        } while (*record->function);
    EQUAL(failures, 0);
}

/* PMI-1 does not tell a rank that its partner has given up, and its launcher kills all ranks once
 * one has ended. So this dismisses the partner as await_ranks does, or waits for it. */
static void see_partner_out(void)
{
    int other = 1 - me;
    while (!trial->ranks[other].passed && !trial->ranks[other].dismissed) {
        if (trial->ranks[me].join_failed && trial->ranks[other].joining &&
            trial->ranks[other].pid) {
            trial->ranks[other].dismissed = true;
            kill(trial->ranks[other].pid, SIGKILL);
        }
        usleep(200);
    }
}

/* Takes the arguments of fail_each_call, up to and with the "--". */
CASE(be_a_launched_rank, .start = NOT_JOINED)
{
    read_arguments();
    warm_up();
    me = number_variable(argument("pmi") ? "PMI_RANK" : "WIREUP_RANK");
    pmi_fd = argument("pmi") ? number_variable("PMI_FD") : -1;
    trial->ranks[me].pid = getpid();
    be_rank();
    if (argument("pmi"))
        see_partner_out();
}
