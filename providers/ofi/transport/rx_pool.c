/* Pools of receive buffers, one for each endpoint. */
#include "ofi/transport/iface.h"
#include "util/signals.h"

#include <stdlib.h>

static size_t size_of(const struct ofi_iface *iface, const struct rx_pool *pool)
{
    return (size_t)pool->count * iface->rdma.packet_size;
}

static void free_pool(struct ofi_iface *iface, struct rx_pool *pool)
{
    list_remove(&pool->link);
    if (pool->reg)
        pool->reg->release(pool->reg);
    if (pool->memory)
        munmap(pool->memory, size_of(iface, pool));
    free(pool);
}

int rx_pool_open(struct ofi_iface *iface, struct fid_ep *endpoint, int count, struct rx_pool **out)
{
    struct rx_pool *pool = calloc(1, sizeof *pool + (size_t)count * sizeof *pool->buffers);
    struct rdma_iface *rdma = &iface->rdma;

    if (!pool)
        return fail_memory("receive buffers");
    pool->count = count;
    list_append(&iface->pools, &pool->link);
    size_t size = size_of(iface, pool);
    if ((pool->memory = map_buffers(size)))
        pool->reg = rdma->provider->register_memory(rdma, pool->memory, size, MEM_LOCAL_WRITE);
    if (!pool->reg) {
        int rc = pool->memory ? -ENOMEM : fail_memory("receive buffers");
        free_pool(iface, pool);
        return rc;
    }
    pool->endpoint = endpoint;
    for (int i = 0; i < count; i++) {
        pool->buffers[i].pool = pool;
        pool->buffers[i].bytes = pool->memory + (size_t)i * rdma->packet_size;
        list_append(&iface->unposted, &pool->buffers[i].link);
    }
    *out = pool;
    struct rx_pool *failed = NULL;
    int rc = rx_pools_post(iface, &failed);
    return failed == pool ? fail_fabric(rc, "%s on rank %d cannot post a receive",
                                        ofi_provider(iface->client), rdma->rank)
                          : 0;
}

int rx_pools_post(struct ofi_iface *iface, struct rx_pool **failed)
{
    NO_SIGPIPE_IF(iface->rdma.is_soft_iwarp && iface->endpoint); /* ofi_rxm sends credit */
    int error = 0;

    list_each(node, &iface->unposted) {
        struct rx_buffer *buffer = container_of(node, struct rx_buffer, link);
        ssize_t rc = fi_recv(buffer->pool->endpoint, buffer->bytes, iface->rdma.packet_size,
                             ofi_mr_of(buffer->pool->reg)->descriptor, FI_ADDR_UNSPEC, buffer);
        if (rc == 0) {
            list_remove(node);
        } else if (rc != -FI_EAGAIN) {
            error = (int)rc;
            *failed = buffer->pool;
        }
    }
    return error;
}

void rx_pool_retire(struct ofi_iface *iface, struct rx_pool *pool)
{
    for (int i = 0; i < pool->count; i++)
        list_remove(&pool->buffers[i].link);
    pool->endpoint = NULL;
    pool->path = NULL;
    iface->has_retired = true;
}

void rx_pools_free_retired(struct ofi_iface *iface)
{
    list_each(node, &iface->pools)
        if (!container_of(node, struct rx_pool, link)->endpoint)
            free_pool(iface, container_of(node, struct rx_pool, link));
}

struct rx_buffer *rx_buffer_find(const struct ofi_iface *iface, const void *context)
{
    list_each(node, &iface->pools) {
        struct rx_pool *pool = container_of(node, struct rx_pool, link);
        size_t index = ((uintptr_t)context - (uintptr_t)pool->buffers) / sizeof *pool->buffers;
        if (index < (size_t)pool->count)
            return &pool->buffers[index];
    }
    return NULL;
}
