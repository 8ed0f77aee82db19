/* Recognises this host in a host list, without asking a name server. */
#ifndef WIREUP_CLI_LAUNCH_HOSTS_LOCAL_H
#define WIREUP_CLI_LAUNCH_HOSTS_LOCAL_H

#include <stdbool.h>

/* Whether it is "localhost", this host's own name, or an address of one of its interfaces. */
bool local_is_this_host(const char *name);

#endif
