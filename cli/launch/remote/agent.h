/* The agent, which the launcher starts on each host. It runs that host's ranks, as told on its
 * standard input. */
#ifndef WIREUP_CLI_LAUNCH_REMOTE_AGENT_H
#define WIREUP_CLI_LAUNCH_REMOTE_AGENT_H

/* The word after "wireup" that makes it an agent. */
#define AGENT_COMMAND "agent"

/* Returns the exit status. */
int agent_main(void);

#endif
