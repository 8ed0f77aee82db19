/* Listens at an address that a user has written, and finds where to dial one. */
#include "net/host_port.h"

#include "net/interfaces.h"
#include "net/socket.h"
#include "util/error.h"
#include "util/fd.h"

#include <sys/stat.h>
#include <unistd.h>

/* A listener that was killed leaves its socket behind. */
static int listen_at_path(const char *path)
{
    struct address address = address_of_path(path);
    struct stat file;

    if (lstat(path, &file) == 0 && S_ISSOCK(file.st_mode)) {
        int probe = socket_connect(&address, NULL);
        if (probe == -ECONNREFUSED)
            unlink(path);
        fd_close(&probe);
    }
    return socket_listen(&address);
}

static bool lacks_zone(const struct address *address)
{
    return address_is_link_local(address) && !address->v6.sin6_scope_id;
}

/* A name may resolve to one thing here and another elsewhere, and an address may be translated on
 * the way. Unless it is an address of ours, listen everywhere. */
int host_port_listen(const struct host_port *host_port)
{
    bool localhost = strcmp(host_port->host, "localhost") == 0;
    struct address address;
    int fd = -EADDRNOTAVAIL;

    if (!host_port->port)
        return listen_at_path(host_port->host);
    if (address_from_text(localhost ? "127.0.0.1" : host_port->host, host_port->port, &address) &&
        !lacks_zone(&address))
        fd = socket_listen(&address);
    if (fd != -EADDRNOTAVAIL || (host_port_is_local(host_port) && !localhost))
        return fd;
    address_from_text(localhost ? "::1" : "::", host_port->port, &address);
    return socket_listen(&address);
}

static int add_zones(struct address *addresses, int capacity)
{
    struct address link_local = addresses[0];
    struct interfaces interfaces;
    char text[ADDRESS_TEXT_MAX];
    int rc = interfaces_load(&interfaces);

    if (rc < 0)
        return rc;
    int count = interfaces_add_zones(&interfaces, "", &link_local, addresses, capacity);
    interfaces_free(&interfaces);
    return count ? count
                 : fail(EHOSTUNREACH, "no interface has a link-local address, so none leads to %s",
                        address_ip_text(&link_local, text));
}

int host_port_find(const struct host_port *host_port, struct address *found, int capacity)
{
    int count = host_port_resolve(host_port, found, capacity);

    return count == 1 && lacks_zone(found) ? add_zones(found, capacity) : count;
}
