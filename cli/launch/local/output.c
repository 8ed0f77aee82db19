/* One rank's standard output or error. */
#include "launch/local/output.h"

#include "util/error.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

enum { READ_SIZE = 64 * KIB, LONGEST_LINE = 4 * MIB, STDIO_BUFFER = 4 * KIB, READS_TO_DRAIN = 32 };

/* How long an unfinished line is held. Someone typing to rank 0 wants its prompts at once. */
#define HOLD_TIME (500 * MILLISECOND)
#define HOLD_TIME_WHILE_TYPING (20 * MILLISECOND)
/* How long a rank must have been idle, after one full buffer and after several in a row. */
#define IDLE_AFTER_ONE SECOND
#define IDLE_AFTER_SEVERAL (60 * SECOND)

static void forward(struct rank_output *output, const char *bytes, size_t size)
{
    if (size)
        output->sink->write(output->sink, output->target, output->rank, bytes, size);
}

static void forward_held(struct rank_output *output)
{
    timer_stop(&output->flush_timer);
    forward(output, output->held, output->held_size);
    free(output->held);
    output->held = NULL;
    output->held_size = 0;
}

static void on_hold_over(struct timer *timer)
{
    struct rank_output *output = container_of(timer, struct rank_output, flush_timer);

    /* While the sink holds us back, the rest of the line may be waiting in the pipe. */
    if (output->watch.fd >= 0)
        forward_held(output);
}

/* 0 if the process has gone. */
static int64_t cpu_time(pid_t pid)
{
    struct timespec used = {0};
    clockid_t clock;

    if (clock_getcpuclockid(pid, &clock) == 0)
        clock_gettime(clock, &used);
    return used.tv_sec * SECOND + used.tv_nsec;
}

static void on_idle_check(struct timer *timer)
{
    struct rank_output *output = container_of(timer, struct rank_output, flush_timer);
    int64_t before = output->cpu_time;

    output->cpu_time = cpu_time(output->pid);
    if (output->cpu_time == before)
        on_hold_over(timer);
    else
        timer_start(output->sink->poller, timer,
                    output->full_buffers > 1 ? IDLE_AFTER_SEVERAL : IDLE_AFTER_ONE, on_idle_check);
}

/* On a pipe, stdio writes when its buffer is full, which is anywhere in a line. To show that part
 * would let other ranks' lines split it, so it waits for the next buffer while the rank runs. What
 * looks like a full buffer may also be text and a prompt, so it shows once the rank is idle. */
static void await_rest_of_line(struct rank_output *output)
{
    struct poller *poller = output->sink->poller;
    bool typing = output->rank == 0 && output->sink->typing;

    if (!output->held || timer_running(&output->flush_timer))
        return;
    output->cpu_time = -1;
    if (output->full_buffers)
        timer_start(poller, &output->flush_timer, HOLD_TIME, on_idle_check);
    else
        timer_start(poller, &output->flush_timer, typing ? HOLD_TIME_WHILE_TYPING : HOLD_TIME,
                    on_hold_over);
}

static void count_full_buffers(struct rank_output *output, size_t size, bool has_newline)
{
    bool full = size % STDIO_BUFFER == 0 && has_newline && !output->terminal;

    if (full || output->full_buffers)
        timer_stop(&output->flush_timer);
    /* Several in one read may as well be one large write. */
    output->full_buffers = !full ? 0 : size > STDIO_BUFFER ? 1 : output->full_buffers + 1;
}

static void hold(struct rank_output *output, const char *bytes, size_t size)
{
    size_t total = output->held_size + size;
    char *grown = total <= LONGEST_LINE ? realloc(output->held, total) : NULL;

    if (!grown) {
        forward_held(output);
        forward(output, bytes, size);
        return;
    }
    memcpy(grown + output->held_size, bytes, size);
    output->held = grown;
    output->held_size = total;
}

static void take(struct rank_output *output, const char *bytes, size_t size)
{
    const char *newline = memrchr(bytes, '\n', size);
    size_t whole = newline ? (size_t)(newline + 1 - bytes) : 0;

    /* In one piece: between two, another host's output could reach the launcher. */
    if (whole && output->held) {
        hold(output, bytes, whole);
        forward_held(output);
    } else {
        forward(output, bytes, whole);
    }
    if (whole < size)
        hold(output, bytes + whole, size - whole);
    count_full_buffers(output, size, newline != NULL);
    await_rest_of_line(output);
}

/* Returns whether there may be more. */
static bool read_once(struct rank_output *output)
{
    static char bytes[READ_SIZE];

    if (!output->sink)
        return false;
    /* Closing passes `| head` on to the rank, as the SIGPIPE that it would get by itself. */
    bool reader_gone = output->sink->reader_gone[output->target];
    ssize_t size = reader_gone ? 0 : read(output->fd, bytes, sizeof bytes);
    if (size > 0)
        take(output, bytes, (size_t)size);
    else if (size == 0 || (errno != EAGAIN && errno != EINTR))
        rank_output_close(output);
    return size > 0;
}

static void on_readable(struct watch *watch, uint32_t events)
{
    struct rank_output *output = container_of(watch, struct rank_output, watch);

    (void)events;
    if (output->sink->busy) {
        poller_remove(output->sink->poller, watch);
        list_append(&output->sink->waiters, &output->waiter.link);
    } else {
        read_once(output);
    }
}

static int watch_output(struct rank_output *output)
{
    return poller_add(output->sink->poller, &output->watch, output->fd, EPOLLIN, on_readable);
}

static void on_resume(struct sink_waiter *waiter)
{
    struct rank_output *output = container_of(waiter, struct rank_output, waiter);

    /* Reading now gives each waiting rank its turn, however much another has to say. */
    if (watch_output(output) < 0)
        rank_output_close(output);
    else
        read_once(output);
}

static bool open_terminal(int ends[2], int like)
{
    struct termios modes;
    struct winsize window;

    ends[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (ends[0] < 0)
        return false;
    ends[1] = unlockpt(ends[0]) ? -1 : ioctl(ends[0], TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (ends[1] < 0) {
        close(ends[0]);
        return false;
    }
    if (tcgetattr(ends[1], &modes) == 0) {
        modes.c_oflag &= ~(tcflag_t)OPOST; /* the real terminal adds the carriage returns */
        tcsetattr(ends[1], TCSANOW, &modes);
    }
    if (ioctl(like, TIOCGWINSZ, &window) == 0)
        ioctl(ends[1], TIOCSWINSZ, &window);
    return true;
}

int rank_output_open(struct rank_output *output, struct output_sink *sink, int rank, int target,
                     bool terminal)
{
    int ends[2];

    terminal = terminal && open_terminal(ends, target);
    if (!terminal && pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("cannot create a pipe for the output of rank %d", rank);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    *output = (struct rank_output){.sink = sink,
                                   .rank = rank,
                                   .target = target,
                                   .fd = ends[0],
                                   .terminal = terminal,
                                   .waiter.resume = on_resume};
    list_init(&output->waiter.link);

    int rc = watch_output(output);
    if (rc == 0)
        return ends[1];
    rank_output_close(output);
    close(ends[1]);
    return rc;
}

void rank_output_drain(struct rank_output *output)
{
    /* Bounded, since a child of the rank may go on writing. */
    for (int i = 0; i < READS_TO_DRAIN && read_once(output); i++)
        continue;
}

void rank_output_close(struct rank_output *output)
{
    if (!output->sink)
        return;
    forward_held(output);
    list_remove(&output->waiter.link);
    poller_remove(output->sink->poller, &output->watch);
    close(output->fd);
    output->sink = NULL;
}
