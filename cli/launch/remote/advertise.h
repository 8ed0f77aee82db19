/* Tells an agent's ranks the address by which the user named their host, so that they prefer its
 * network. */
#ifndef WIREUP_CLI_LAUNCH_REMOTE_ADVERTISE_H
#define WIREUP_CLI_LAUNCH_REMOTE_ADVERTISE_H

#include "launch/remote/protocol.h"

/* Sets WIREUP_ADVERTISE, unless it is set already or the name does not tell. May wait for DNS. */
void advertise_named_address(const struct agent_spec *spec);

#endif
