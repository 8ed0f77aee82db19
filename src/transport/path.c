/* What all paths have in common. */
#include "transport/transport.h"

#include <stdlib.h>

void path_init(struct path *path, const struct transport *transport, struct worker *worker)
{
    *path = (struct path){.transport = transport, .worker = worker};
    list_init(&path->queue);
    source_init(&path->source, &transport->progress);
}

void path_drop_queue(struct path *path)
{
    for (struct list *node; (node = list_pop(&path->queue));) {
        struct outgoing *outgoing = container_of(node, struct outgoing, link);
        outgoing->sent(outgoing, -ECONNRESET);
    }
}

void path_finish(struct path *path)
{
    if (!path->error)
        path_stop(path, -ECONNRESET);
    path_drop_queue(path);
    worker_remove(path->worker, &path->source);
    timer_stop(&path->breaking);
    free(path->why);
    path->why = NULL;
}

static void on_breaking(struct timer *timer)
{
    struct path *path = container_of(timer, struct path, breaking);

    error_set("%s", path->why ? path->why : strerror(-path->error));
    path->broken(path, path->keeper);
}

void path_break(struct path *path, int error)
{
    if (path->error)
        return;
    path_stop(path, error);
    path->why = strdup(error_text());
    worker_call_soon(path->worker, &path->breaking, on_breaking);
}

bool path_withdraw(struct outgoing *outgoing)
{
    if (outgoing->done || !list_linked(&outgoing->link))
        return false;
    list_remove(&outgoing->link);
    return true;
}
