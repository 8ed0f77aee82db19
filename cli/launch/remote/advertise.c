/* Finds the address that this host's name in the host list stands for. */
#include "launch/remote/advertise.h"

#include "bootstrap/launcher_env.h"
#include "util/interfaces.h"

#include <stdio.h>
#include <stdlib.h>

#define VARIABLE "WIREUP_ADVERTISE"
enum { RESOLVED_MAX = 16 };

/* A zone in a host list is an interface of the launcher's host, and means nothing here. */
static bool from_number(const char *text, struct address *address)
{
    char zone[IF_NAMESIZE];

    return address_split_zone(text, address, zone) && !address_is_loopback(address);
}

/* This covers an alias in ssh's configuration, which no resolver knows. The variable reads
 * "CLIENT PORT SERVER PORT". Under another remote shell it may be left from the user's own login.
 */
static bool from_ssh(const struct agent_spec *spec, struct address *address)
{
    const char *connection = env_value("SSH_CONNECTION");
    char server[ADDRESS_TEXT_MAX];

    return connection && strcmp(connection, spec->launcher_ssh_connection) != 0 &&
           sscanf(connection, "%*s %*s %127s", server) == 1 && from_number(server, address);
}

static bool from_name(const char *name, struct address *address)
{
    struct address resolved[RESOLVED_MAX];
    struct interfaces interfaces;
    int count = address_resolve(name, 0, resolved, RESOLVED_MAX);
    bool found = false;

    interfaces_load(&interfaces);
    for (int i = 0; i < count && !found; i++) {
        *address = resolved[i];
        found = !address_is_loopback(address) && interfaces_find(&interfaces, address);
    }
    interfaces_free(&interfaces);
    return found;
}

void advertise_named_address(const struct agent_spec *spec)
{
    char text[ADDRESS_TEXT_MAX];
    struct address address;

    if (spec->count == spec->job_size || env_value(VARIABLE))
        return;
    if (from_number(spec->host, &address) || from_ssh(spec, &address) ||
        from_name(spec->host, &address))
        setenv(VARIABLE, address_ip_text(&address, text), 1);
}
