/* The table of transports. One that needs a large library is loaded only if the host has a device
 * for it, or a setting asks for it. */
#include "base/module.h"
#include "peer/peer.h"

#include <dirent.h>

static int check_for_verbs(const struct settings *settings)
{
    DIR *devices = NULL;
    bool found = settings->transports_given || *settings->device || settings->cm != CM_ANY;

    if (!found && (devices = opendir("/sys/class/infiniband_verbs"))) {
        for (struct dirent *entry; !found && (entry = readdir(devices));)
            found = strncmp(entry->d_name, "uverbs", strlen("uverbs")) == 0;
        closedir(devices);
    }
    return found ? 0 : fail(ENODEV, "has no RDMA device");
}

static const struct row {
    const struct transport *built_in;
    const char *module, *needs;
    /* An error's text completes "the host of rank 3". */
    int (*check)(const struct settings *settings);
} rows[TRANSPORTS] = {
    [TRANSPORT_SHM] = {&shm_transport, NULL, NULL, NULL},
    [TRANSPORT_TCP] = {&tcp_transport, NULL, NULL, NULL},
    [TRANSPORT_VERBS] = {NULL, "libwireup-verbs.so.0", "rdma-core", check_for_verbs},
};

static int load(const struct peers *peers, const struct row *row,
                const struct transport **transport)
{
    const struct transport_module *module;
    int rc = row->check(peers->settings);

    if (rc < 0)
        return fail(-rc, "the host of rank %d %s", peers->rank, error_text());
    if (!(module = module_load(row->module)))
        return fail(
            ENODEV,
            "rank %d cannot load it (%.300s): install %s, and a wireup that was built with it",
            peers->rank, error_text(), row->needs);
    *transport = module->transport;
    return 0;
}

int peers_transport(struct peers *peers, int id, const struct transport **transport)
{
    struct loaded *loaded = &peers->loaded[id];

    if (rows[id].built_in)
        loaded->transport = rows[id].built_in;
    if (!loaded->transport && !loaded->why_not &&
        (loaded->error = load(peers, &rows[id], &loaded->transport)) < 0)
        loaded->why_not = peers_keep(peers, error_text());
    if (!loaded->transport)
        return loaded->why_not ? fail(-loaded->error, "%s", loaded->why_not) : loaded->error;
    *transport = loaded->transport;
    return 0;
}
