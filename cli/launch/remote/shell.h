/* The command that starts an agent on a host: ssh, or what --rsh names. On this host it is the
 * agent itself. */
#ifndef WIREUP_CLI_LAUNCH_REMOTE_SHELL_H
#define WIREUP_CLI_LAUNCH_REMOTE_SHELL_H

#include "options/options.h"

/* The word after "wireup" that makes it an agent. */
#define AGENT_COMMAND "agent"

/* Free it with free_words. `timeout` is the seconds for which a host may be unreachable. */
char **shell_command(const struct options *options, const struct entry *host, double timeout);

/* What to call that command in a message. */
const char *shell_name(const struct options *options, const struct entry *host);

#endif
