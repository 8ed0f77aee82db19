/* One host's ssh. */
#include "launch/remote/tether.h"

#include "util/error.h"
#include "util/fd.h"
#include "util/text.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STATUS_NOT_FOUND = 127, STATUS_SSH_FAILED = 255, READS_TO_DRAIN = 256 };

#define TIME_TO_END (3 * SECOND)

static void note_trouble(struct tether *tether, char *text)
{
    if (tether->trouble)
        free(text);
    else
        tether->trouble = text;
}

/* An agent may be our descendant, if --rsh stays on this host, and must live to clean up. */
static void on_time_up(struct timer *timer)
{
    struct tether *tether = container_of(timer, struct tether, timer);

    kill(tether->greeted ? tether->pid : -tether->pid, SIGKILL);
}

static void on_silence(struct timer *timer)
{
    note_trouble(container_of(timer, struct tether, timer),
                 new_text("no wireup answered within join_timeout. Check that one can log in there "
                          "without a prompt"));
    on_time_up(timer);
}

static void await_end(struct tether *tether, int64_t time)
{
    wire_hang_up(&tether->wire);
    timer_start(tether->wire.poller, &tether->timer, time, on_time_up);
}

void tether_cut(struct tether *tether)
{
    if (tether->pid)
        await_end(tether, tether->greeted ? TIME_TO_END : 0);
}

static void on_wire_ended(struct wire *wire, bool garbled)
{
    struct tether *tether = container_of(wire, struct tether, wire);

    if (garbled)
        note_trouble(tether, new_text("something else wrote among the messages of its wireup. "
                                      "Check the start-up files of the shell there"));
    await_end(tether, TIME_TO_END);
}

static bool on_message(struct wire *wire, struct message *message)
{
    struct tether *tether = container_of(wire, struct tether, wire);
    char text[ERROR_MAX];

    if (message->type != MESSAGE_HELLO && message->type != MESSAGE_FAILED)
        return tether->greeted && tether->take(tether, message);
    size_t length = strnlen((const char *)message->body.at, message->body.left);
    text_from_bytes(text, sizeof text, message->body.at, length);
    if (message->type == MESSAGE_FAILED) {
        note_trouble(tether, new_text("%s", text));
        return true;
    }
    if (strcmp(text, wire_version().text) != 0)
        note_trouble(tether, new_text("it has wireup %.80s, and this is %s. Use one version on all "
                                      "hosts",
                                      text, wire_version().text));
    if (tether->greeted || tether->trouble)
        return false;
    get_part(&message->body, length + 1);
    tether->place.kernel = get_number(&message->body, sizeof tether->place.kernel);
    tether->place.net_ns = get_number(&message->body, sizeof tether->place.net_ns);
    tether->greeted = true;
    if (wire->out >= 0)
        timer_stop(&tether->timer);
    return tether->take(tether, message);
}

/* Keeps the end, since a banner comes before the cause. Returns whether there may be more. */
static bool read_complaint(struct tether *tether)
{
    char bytes[COMPLAINT_MAX / 2];
    ssize_t size = read(tether->errors.fd, bytes, sizeof bytes);

    if (size == 0)
        poller_discard(tether->wire.poller, &tether->errors);
    if (size <= 0)
        return false;
    size_t kept = min_size(tether->complaint_size, COMPLAINT_MAX - 1 - (size_t)size);
    memmove(tether->complaint, tether->complaint + tether->complaint_size - kept, kept);
    memcpy(tether->complaint + kept, bytes, (size_t)size);
    tether->complaint_size = kept + (size_t)size;
    tether->complaint[tether->complaint_size] = '\0';
    return true;
}

static void on_complaint(struct watch *watch, uint32_t events)
{
    (void)events;
    read_complaint(container_of(watch, struct tether, errors));
}

/* Fills in the child's three descriptors and our ends of them, as far as it gets. */
static int make_pipes(int theirs[3], int ours[3])
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
            return fail_errno("cannot create a pipe");
        theirs[fd] = ends[fd != STDIN_FILENO];
        ours[fd] = ends[fd == STDIN_FILENO];
    }
    return 0;
}

static void release(struct tether *tether)
{
    wire_close(&tether->wire);
    poller_discard(tether->wire.poller, &tether->errors);
    timer_stop(&tether->timer);
    tether->pid = 0;
}

static int watch_pipes(struct tether *tether, int ours[3])
{
    int rc = wire_open(&tether->wire, ours[STDOUT_FILENO], ours[STDIN_FILENO]);

    ours[STDIN_FILENO] = ours[STDOUT_FILENO] = -1;
    fcntl(ours[STDERR_FILENO], F_SETFL, O_NONBLOCK);
    if (rc == 0)
        rc = poller_add(tether->wire.poller, &tether->errors, ours[STDERR_FILENO], EPOLLIN,
                        on_complaint);
    if (rc == 0)
        ours[STDERR_FILENO] = -1;
    return rc;
}

int tether_open(struct tether *tether, struct poller *poller, struct spawn how, int64_t patience)
{
    int ours[3] = {-1, -1, -1};

    tether->wire = (struct wire){poller,      on_message,       on_wire_ended, .seeking = true,
                                 .in.fd = -1, .blocked.fd = -1, .out = -1};
    tether->errors.fd = how.inherited = -1;
    tether->complaint[tether->complaint_size = 0] = '\0';
    memcpy(how.standard, ours, sizeof ours);
    /* Without the terminal it can neither prompt nor be killed by Ctrl-C. */
    how.own_session = true;
    how.environment = environ;

    int rc = make_pipes(how.standard, ours);
    if (rc == 0 && (rc = watch_pipes(tether, ours)) == 0)
        rc = tether->pid = spawn_process(&how);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        fd_close(&how.standard[fd]);
        fd_close(&ours[fd]);
    }
    if (rc < 0) {
        release(tether);
        return rc;
    }
    timer_start(poller, &tether->timer, patience, on_silence);
    return 0;
}

static bool mentions_any(const char *text, const char *const *phrases)
{
    while (*phrases && !strstr(text, *phrases))
        phrases++;
    return *phrases != NULL;
}

/* ssh gives one status for all of its failures, so only its words tell them apart. */
static bool was_dropped(const struct tether *tether, int wait_status)
{
    static const char *const drops[] = {"_exchange_identification", "Connection closed by",
                                        "Connection reset by", NULL};
    /* Behind a jump host, every other failure too ends with a closed connection. */
    static const char *const other_causes[] = {"denied",
                                               "open failed",
                                               "forwarding failed",
                                               "verification failed",
                                               "connect to host",
                                               "resolve",
                                               "timed out",
                                               "authentication",
                                               NULL};

    return !tether->greeted && !tether->trouble && WIFEXITED(wait_status) &&
           WEXITSTATUS(wait_status) == STATUS_SSH_FAILED &&
           mentions_any(tether->complaint, drops) && !mentions_any(tether->complaint, other_causes);
}

static char *explain(struct tether *tether, const char *program, int wait_status)
{
    char words[2 * COMPLAINT_MAX] = "", *rest = tether->complaint;
    bool missing =
        !tether->greeted && WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == STATUS_NOT_FOUND;

    while (rest) {
        const char *line = strsep(&rest, "\r\n");
        if (*line)
            text_append(words, sizeof words, "%s%s", *words ? " / " : ": ", line);
    }
    if (tether->trouble)
        return tether->greeted || !*words
                   ? new_text("%s", tether->trouble)
                   : new_text("%s. %s said%s", tether->trouble, program, words);
    if (missing)
        return new_text("%s %s%s. Install wireup there, as %s or in the PATH of a remote command",
                        program, spawn_describe_end(wait_status).text, words, own_path());
    return new_text("%s %s%s", program, spawn_describe_end(wait_status).text, words);
}

char *tether_close(struct tether *tether, const char *program, int wait_status)
{
    wire_drain(&tether->wire);
    for (int i = 0; i < READS_TO_DRAIN && tether->errors.fd >= 0 && read_complaint(tether); i++)
        continue;
    release(tether);
    tether->dropped = was_dropped(tether, wait_status);

    char *why = explain(tether, program, wait_status);
    free(tether->trouble);
    tether->trouble = NULL;
    return why;
}
