/* The command that starts an agent on a host. */
#include "launch/remote/shell.h"

#include "launch/hosts/local.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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

/* With a user or a port, the login is the point: the port may even lead to another host. */
static bool needs_login(const struct entry *host)
{
    return host->user || host->port || !local_is_this_host(host->name);
}

const char *shell_name(const struct options *options, const struct entry *host)
{
    if (!needs_login(host))
        return "wireup " AGENT_COMMAND;
    return options->rsh.we_wordc ? options->rsh.we_wordv[0] : "ssh";
}

char **shell_command(const struct options *options, const struct entry *host, double timeout)
{
    size_t given = options->rsh.we_wordc;
    char **words = allocate(given + OWN_WORDS_MAX, sizeof *words);

    if (!needs_login(host)) {
        words[0] = new_text("%s", own_path());
        words[1] = new_text(AGENT_COMMAND);
        return words;
    }
    char **end = given ? words : add_ssh(words, timeout);
    for (size_t i = 0; i < given; i++)
        *end++ = new_text("%s", options->rsh.we_wordv[i]);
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
