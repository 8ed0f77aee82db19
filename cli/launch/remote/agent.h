/* The launcher's deputy on one host: runs that host's ranks, as told on its standard input. */
#ifndef WIREUP_CLI_LAUNCH_REMOTE_AGENT_H
#define WIREUP_CLI_LAUNCH_REMOTE_AGENT_H

/* Returns the exit status. */
int agent_main(void);

#endif
