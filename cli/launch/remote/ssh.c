/* One host's ssh session. */
#include "launch/remote/ssh.h"

#include "launch/hosts/names.h"
#include "util/error.h"
#include "util/fd.h"
#include "util/text.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* ---- The command that starts the agent ---- */

enum { OWN_WORDS_MAX = 16, PROBES_PER_TIMEOUT = 6 };

/* The login shell may be csh or fish, so all but one simple command is left to sh. */
#define SCRIPT "test -x \"$0\" && exec \"$0\" " AGENT_COMMAND "; exec wireup " AGENT_COMMAND

static char *agent_line(void)
{
    static const char quote[] = "'\\''";
    const char *path = own_path();
    char *quoted = allocate(strlen(path) + 1, strlen(quote)), *end = quoted;

    for (; *path; path++)
        end = *path == '\'' ? stpcpy(end, quote) : mempcpy(end, path, 1);
    char *line = new_text("exec sh -c '%s' '%s'", SCRIPT, quoted);
    free(quoted);
    return line;
}

/* No prompt, no terminal to garble the messages, and no endless wait for a silent host. */
static char **add_ssh(char **end, double timeout)
{
    double interval = ceil(timeout / PROBES_PER_TIMEOUT);
    /* Every outage shorter than `timeout` must be survived. ssh's probes are TCP data, whose
     * retransmissions back off, so the silence can last twice as long as the outage. */
    double probes = ceil(2 * timeout / interval) + 1;

    *end++ = new_text("ssh");
    *end++ = new_text("-T");
    *end++ = new_text("-oBatchMode=yes");
    *end++ = new_text("-oConnectTimeout=%.0f", ceil(timeout));
    *end++ = new_text("-oServerAliveInterval=%.0f", interval);
    *end++ = new_text("-oServerAliveCountMax=%.0f", probes);
    return end;
}

/* With a user or a port, log in even to this host's name: the port may lead to another host. */
static bool needs_login(const struct host_entry *host)
{
    return host->user || host->port || !names_is_this_host(host->name);
}

/* Free it with free_words. `timeout` is the seconds for which the host may be unreachable. */
static char **agent_command(const struct host_entry *host, char *const *rsh, double timeout)
{
    size_t given = rsh ? count_words(rsh) : 0;
    char **words = allocate(given + OWN_WORDS_MAX, sizeof *words);

    if (!needs_login(host)) {
        words[0] = new_text("%s", own_path());
        words[1] = new_text(AGENT_COMMAND);
        return words;
    }
    char **end = given ? words : add_ssh(words, timeout);
    for (size_t i = 0; i < given; i++)
        *end++ = new_text("%s", rsh[i]);
    if (host->user) {
        *end++ = new_text("-l");
        *end++ = new_text("%s", host->user);
    }
    if (host->port) {
        *end++ = new_text("-p");
        *end++ = new_text("%d", host->port);
    }
    *end++ = new_text("%s", host->name);
    *end = agent_line();
    return words;
}

/* ---- The session ---- */

enum { STATUS_NOT_FOUND = 127, STATUS_SSH_FAILED = 255, READS_TO_DRAIN = 256 };

#define EXIT_TIME (3 * SECOND)

/* Only the first is kept. `text` must last. */
static void note_trouble(struct ssh_session *ssh, const char *text)
{
    if (!ssh->trouble)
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
                 "no wireup answered within join_timeout. Check that one can log in there "
                 "without a prompt");
    on_time_up(timer);
}

static void await_end(struct ssh_session *ssh, int64_t time)
{
    framed_shutdown(&ssh->conn);
    timer_start(ssh->poller, &ssh->timer, time, on_time_up);
}

void ssh_session_cancel(struct ssh_session *ssh)
{
    if (ssh->pid)
        await_end(ssh, ssh->greeted ? EXIT_TIME : 0);
}

static void on_conn_ended(struct framed_conn *conn, enum framed_end why)
{
    struct ssh_session *ssh = container_of(conn, struct ssh_session, conn);

    if (why == FRAMED_NO_MEMORY)
        note_trouble(ssh, "the launcher has no memory for a message from there");
    if (why == FRAMED_GARBLED)
        note_trouble(ssh, "something else wrote among the messages of its wireup. "
                          "Check the start-up files of the shell there");
    await_end(ssh, EXIT_TIME);
}

static bool on_message(struct framed_conn *conn, struct framed_message *message)
{
    struct ssh_session *ssh = container_of(conn, struct ssh_session, conn);
    struct reader body = reader_on(message->body, message->size);
    char text[ERROR_MAX];

    if (message->type != AGENT_HELLO && message->type != AGENT_FAILED)
        return ssh->greeted && ssh->receive(ssh, message);
    size_t length = strnlen((const char *)body.at, body.left);
    text_from_bytes(text, sizeof text, body.at, length);
    if (message->type == AGENT_FAILED) {
        note_trouble(ssh, keep_text(text));
        return true;
    }
    if (strcmp(text, agent_version()) != 0)
        note_trouble(ssh, keep_format("it has wireup %.80s, and this is %s. Use one version on all "
                                      "hosts",
                                      text, agent_version()));
    if (ssh->greeted || ssh->trouble)
        return false;
    get_part(&body, length + 1);
    ssh->place.kernel = get_number(&body, sizeof ssh->place.kernel);
    ssh->place.net_ns = get_number(&body, sizeof ssh->place.net_ns);
    ssh->greeted = true;
    if (conn->out >= 0)
        timer_stop(&ssh->timer);
    return ssh->receive(ssh, message);
}

/* Keeps the end, since a banner comes before the cause. Returns whether there may be more. */
static bool read_stderr(struct ssh_session *ssh)
{
    char bytes[STDERR_TAIL_MAX / 2];
    ssize_t size = read(ssh->errors.fd, bytes, sizeof bytes);

    if (size == 0)
        poller_discard(ssh->poller, &ssh->errors);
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
    framed_close(&ssh->conn);
    poller_discard(ssh->poller, &ssh->errors);
    timer_stop(&ssh->timer);
    ssh->pid = 0;
}

static int watch_pipes(struct ssh_session *ssh, int ours[3])
{
    static const struct framed_protocol protocol = {.last_type = AGENT_LAST_TYPE,
                                                    .body_max = FRAMED_BODY_MAX,
                                                    .magic = AGENT_MAGIC,
                                                    .receive = on_message,
                                                    .ended = on_conn_ended};
    int rc =
        framed_open(&ssh->conn, ssh->poller, ours[STDOUT_FILENO], ours[STDIN_FILENO], &protocol);

    ours[STDIN_FILENO] = ours[STDOUT_FILENO] = -1;
    fcntl(ours[STDERR_FILENO], F_SETFL, O_NONBLOCK);
    if (rc == 0)
        rc = poller_add(ssh->poller, &ssh->errors, ours[STDERR_FILENO], EPOLLIN, on_stderr);
    if (rc == 0)
        ours[STDERR_FILENO] = -1;
    return rc;
}

int ssh_session_open(struct ssh_session *ssh, const struct settings *settings)
{
    int ours[3] = {-1, -1, -1};
    /* In its own session it has no terminal, so it can neither prompt nor be killed by Ctrl-C. */
    struct spawn spawn = {agent_command(ssh->host, ssh->rsh, in_seconds(settings->peer_timeout)),
                          .standard = {-1, -1, -1}, .inherited = -1, .own_session = true};

    ssh->errors.fd = -1;
    ssh->stderr_tail[ssh->stderr_size = 0] = '\0';
    int rc = make_pipes(spawn.standard, ours);
    if (rc == 0 && (rc = watch_pipes(ssh, ours)) == 0)
        rc = ssh->pid = spawn_process(&spawn);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        fd_close(&spawn.standard[fd]);
        fd_close(&ours[fd]);
    }
    free_words(spawn.program);
    if (rc < 0) {
        release(ssh);
        return rc;
    }
    timer_start(ssh->poller, &ssh->timer, settings->join_timeout, on_hello_overdue);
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

static const char *explain(struct ssh_session *ssh, int wait_status)
{
    const char *program = !needs_login(ssh->host) ? "wireup " AGENT_COMMAND
                          : ssh->rsh              ? ssh->rsh[0]
                                                  : "ssh";
    char words[2 * STDERR_TAIL_MAX] = "", *rest = ssh->stderr_tail;
    bool missing =
        !ssh->greeted && WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == STATUS_NOT_FOUND;

    while (rest) {
        const char *line = strsep(&rest, "\r\n");
        if (*line)
            text_append(words, sizeof words, "%s%s", *words ? " / " : ": ", line);
    }
    if (ssh->trouble && (ssh->greeted || !*words))
        return ssh->trouble;
    if (ssh->trouble)
        return keep_format("%s. %s said%s", ssh->trouble, program, words);
    if (missing)
        return keep_format(
            "%s %s%s. Install wireup there, as %s or in the PATH of a remote command", program,
            spawn_describe_end(wait_status), words, own_path());
    return keep_format("%s %s%s", program, spawn_describe_end(wait_status), words);
}

const char *ssh_session_close(struct ssh_session *ssh, int wait_status)
{
    framed_drain(&ssh->conn);
    for (int i = 0; i < READS_TO_DRAIN && ssh->errors.fd >= 0 && read_stderr(ssh); i++)
        continue;
    release(ssh);
    ssh->dropped = was_dropped(ssh, wait_status);
    return explain(ssh, wait_status);
}
