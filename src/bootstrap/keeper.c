/* Rank 0's side of a join, when it keeps the desk itself. */
#include "bootstrap/keeper.h"

#include "bootstrap/client.h"
#include "bootstrap/key.h"
#include "bootstrap/tree.h"
#include "util/text.h"

#include <malloc.h>

enum { TRIM_ABOVE = 32 };

int rank0_server_open(struct boot_server *server, struct boot *boot, enum reach reach)
{
    int rc = boot_server_open(server, boot->poller, boot->log, boot->secret, boot->settings->size,
                              reach == REACH_LOCAL);

    server->identity.rank = boot->handshake_id;
    return rc;
}

void rank0_server_close(struct boot_server *server)
{
    bool large = server->registry.size > TRIM_ABOVE;

    boot_server_close(server);
#ifdef __GLIBC__
    /* The table lies above the desk's many small blocks, which would stay resident for good. */
    if (large)
        malloc_trim(0);
#endif
    (void)large;
}

static int add_self(struct boot_server *server, struct boot *boot)
{
    struct join_request request = join_request_of(boot);
    uint8_t entry[TABLE_ENTRY_MAX];
    struct writer writer = writer_on(entry, sizeof entry);
    int rc = boot_make_card(boot, server->identity.features & SERVER_ALL_LOCAL ? REACH_LOCAL
                                                                               : REACH_ANYWHERE);

    if (rc < 0)
        return rc;
    put_table_entry(&writer, &(struct table_entry){.card = reader_on(boot->card, boot->card_size)});
    request.entry = reader_of(&writer);
    return registry_add(&server->registry, &request, clock_now());
}

static int explain_failure(const struct boot_server *server, const struct boot *boot)
{
    const struct listener *listener = &server->listener;
    char release[ERROR_MAX / 2] = "";

    if (listener->wrong_releases)
        text_append(release, sizeof release,
                    ". A process that runs wireup %s was refused, since this one runs %s",
                    release_name(listener->last_wrong_release).text,
                    release_name(release_number()).text);
    int rc = fail(server->registry.error, "%s%s%s", server->registry.why, release,
                  listener->wrong_keys ? ". A process with another key was refused" : "");
    if (listener->wrong_keys)
        key_add_advice(boot);
    return rc;
}

int rank0_server_run(struct boot_server *server, struct boot *boot)
{
    struct rank_registry *registry = &server->registry;
    int rc = add_self(server, boot);

    if (rc < 0)
        return rc;
    boot_server_update(server);
    while (registry->state == REGISTRY_GATHERING)
        poller_run(boot->poller, NEVER);
    boot->rank = 0;
    boot->table = registry->table; /* borrowed, until the desk has finished with it */
    registry_release(registry, 0);
    boot_server_update(server);
    if (registry->state == REGISTRY_COMPLETE)
        tree_send_table(boot, &server->identity);
    while (!server->finished)
        poller_run(boot->poller, NEVER);
    registry->table = (struct table){0};
    return registry->state == REGISTRY_COMPLETE ? 0 : explain_failure(server, boot);
}
