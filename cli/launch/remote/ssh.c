/* One host's ssh. */
#include "launch/remote/ssh.h"

#include "util/error.h"
#include "util/fd.h"
#include "util/text.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STATUS_NOT_FOUND = 127, STATUS_SSH_FAILED = 255, READS_TO_DRAIN = 256 };

#define EXIT_TIME (3 * SECOND)

static void note_trouble(struct ssh_session *ssh, char *text)
{
    if (ssh->trouble)
        free(text);
    else
        ssh->trouble = text;
}

/* An agent may be our descendant, if --rsh stays on this host, and must live to clean up. */
static void on_time_up(struct timer *timer)
{
    struct ssh_session *ssh = container_of(timer, struct ssh_session, timer);

    kill(ssh->greeted ? ssh->pid : -ssh->pid, SIGKILL);
}

static void on_hello_overdue(struct timer *timer)
{
    note_trouble(container_of(timer, struct ssh_session, timer),
                 new_text("no wireup answered within join_timeout. Check that one can log in there "
                          "without a prompt"));
    on_time_up(timer);
}

static void await_end(struct ssh_session *ssh, int64_t time)
{
    wire_hang_up(&ssh->wire);
    timer_start(ssh->wire.poller, &ssh->timer, time, on_time_up);
}

void ssh_session_cancel(struct ssh_session *ssh)
{
    if (ssh->pid)
        await_end(ssh, ssh->greeted ? EXIT_TIME : 0);
}

static void on_wire_ended(struct wire *wire, bool garbled)
{
    struct ssh_session *ssh = container_of(wire, struct ssh_session, wire);

    if (garbled)
        note_trouble(ssh, new_text("something else wrote among the messages of its wireup. "
                                   "Check the start-up files of the shell there"));
    await_end(ssh, EXIT_TIME);
}

static bool on_message(struct wire *wire, struct message *message)
{
    struct ssh_session *ssh = container_of(wire, struct ssh_session, wire);
    char text[ERROR_MAX];

    if (message->type != AGENT_HELLO && message->type != AGENT_FAILED)
        return ssh->greeted && ssh->receive(ssh, message);
    size_t length = strnlen((const char *)message->body.at, message->body.left);
    text_from_bytes(text, sizeof text, message->body.at, length);
    if (message->type == AGENT_FAILED) {
        note_trouble(ssh, new_text("%s", text));
        return true;
    }
    if (strcmp(text, agent_version().text) != 0)
        note_trouble(ssh, new_text("it has wireup %.80s, and this is %s. Use one version on all "
                                   "hosts",
                                   text, agent_version().text));
    if (ssh->greeted || ssh->trouble)
        return false;
    get_part(&message->body, length + 1);
    ssh->place.kernel = get_number(&message->body, sizeof ssh->place.kernel);
    ssh->place.net_ns = get_number(&message->body, sizeof ssh->place.net_ns);
    ssh->greeted = true;
    if (wire->out >= 0)
        timer_stop(&ssh->timer);
    return ssh->receive(ssh, message);
}

/* Keeps the end, since a banner comes before the cause. Returns whether there may be more. */
static bool read_stderr(struct ssh_session *ssh)
{
    char bytes[STDERR_TAIL_MAX / 2];
    ssize_t size = read(ssh->errors.fd, bytes, sizeof bytes);

    if (size == 0)
        poller_discard(ssh->wire.poller, &ssh->errors);
    if (size <= 0)
        return false;
    size_t kept = min_size(ssh->stderr_size, STDERR_TAIL_MAX - 1 - (size_t)size);
    memmove(ssh->stderr_tail, ssh->stderr_tail + ssh->stderr_size - kept, kept);
    memcpy(ssh->stderr_tail + kept, bytes, (size_t)size);
    ssh->stderr_size = kept + (size_t)size;
    ssh->stderr_tail[ssh->stderr_size] = '\0';
    return true;
}

static void on_stderr(struct watch *watch, uint32_t events)
{
    (void)events;
    read_stderr(container_of(watch, struct ssh_session, errors));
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

static void release(struct ssh_session *ssh)
{
    wire_close(&ssh->wire);
    poller_discard(ssh->wire.poller, &ssh->errors);
    timer_stop(&ssh->timer);
    ssh->pid = 0;
}

static int watch_pipes(struct ssh_session *ssh, int ours[3])
{
    int rc = wire_open(&ssh->wire, ours[STDOUT_FILENO], ours[STDIN_FILENO]);

    ours[STDIN_FILENO] = ours[STDOUT_FILENO] = -1;
    fcntl(ours[STDERR_FILENO], F_SETFL, O_NONBLOCK);
    if (rc == 0)
        rc = poller_add(ssh->wire.poller, &ssh->errors, ours[STDERR_FILENO], EPOLLIN, on_stderr);
    if (rc == 0)
        ours[STDERR_FILENO] = -1;
    return rc;
}

int ssh_session_open(struct ssh_session *ssh, struct poller *poller, struct spawn spawn,
                     int64_t timeout)
{
    int ours[3] = {-1, -1, -1};

    ssh->wire = (struct wire){poller,      on_message,       on_wire_ended, .seeking = true,
                              .in.fd = -1, .blocked.fd = -1, .out = -1};
    ssh->errors.fd = spawn.inherited = -1;
    ssh->stderr_tail[ssh->stderr_size = 0] = '\0';
    memcpy(spawn.standard, ours, sizeof ours);
    /* Without the terminal it can neither prompt nor be killed by Ctrl-C. */
    spawn.own_session = true;
    spawn.environment = environ;

    int rc = make_pipes(spawn.standard, ours);
    if (rc == 0 && (rc = watch_pipes(ssh, ours)) == 0)
        rc = ssh->pid = spawn_process(&spawn);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        fd_close(&spawn.standard[fd]);
        fd_close(&ours[fd]);
    }
    if (rc < 0) {
        release(ssh);
        return rc;
    }
    timer_start(poller, &ssh->timer, timeout, on_hello_overdue);
    return 0;
}

static bool mentions_any(const char *text, const char *const *phrases)
{
    while (*phrases && !strstr(text, *phrases))
        phrases++;
    return *phrases != NULL;
}

/* ssh gives one status for all of its failures, so only its words tell them apart. */
static bool was_dropped(const struct ssh_session *ssh, int wait_status)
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

    return !ssh->greeted && !ssh->trouble && WIFEXITED(wait_status) &&
           WEXITSTATUS(wait_status) == STATUS_SSH_FAILED && mentions_any(ssh->stderr_tail, drops) &&
           !mentions_any(ssh->stderr_tail, other_causes);
}

static char *explain(struct ssh_session *ssh, const char *program, int wait_status)
{
    char words[2 * STDERR_TAIL_MAX] = "", *rest = ssh->stderr_tail;
    bool missing =
        !ssh->greeted && WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == STATUS_NOT_FOUND;

    while (rest) {
        const char *line = strsep(&rest, "\r\n");
        if (*line)
            text_append(words, sizeof words, "%s%s", *words ? " / " : ": ", line);
    }
    if (ssh->trouble)
        return ssh->greeted || !*words ? new_text("%s", ssh->trouble)
                                       : new_text("%s. %s said%s", ssh->trouble, program, words);
    if (missing)
        return new_text("%s %s%s. Install wireup there, as %s or in the PATH of a remote command",
                        program, spawn_describe_end(wait_status).text, words, own_path());
    return new_text("%s %s%s", program, spawn_describe_end(wait_status).text, words);
}

char *ssh_session_close(struct ssh_session *ssh, const char *program, int wait_status)
{
    wire_drain(&ssh->wire);
    for (int i = 0; i < READS_TO_DRAIN && ssh->errors.fd >= 0 && read_stderr(ssh); i++)
        continue;
    release(ssh);
    ssh->dropped = was_dropped(ssh, wait_status);

    char *why = explain(ssh, program, wait_status);
    free(ssh->trouble);
    ssh->trouble = NULL;
    return why;
}
