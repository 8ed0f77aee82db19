/* A port's receive buffers. They are posted to its SRQ; or, on a device without one, to the QP of
 * each path that holds a receive credit. */
#include "verbs/transport/iface.h"

#include <stdlib.h>

struct receive_slab {
    struct receive_slab *next;
    struct mem_reg *reg;
    size_t size;
    struct receive_buffer buffers[];
};

/* A queue has room for all its buffers. So posting fails only if the device has, and then the paths
 * report it. */
void receives_repost(struct verbs_iface *iface)
{
    struct ibv_recv_wr *bad;

    if (iface->spent)
        ibv_post_srq_recv(iface->srq, iface->spent, &bad);
    iface->spent = NULL;
    iface->spent_count = 0;
}

/* ---- Without an SRQ ---- */

void receives_repost_to_qp(struct receive_buffer *buffer)
{
    struct ibv_recv_wr *bad;

    if (buffer->path && buffer->path->queue)
        ibv_post_recv(buffer->path->queue->qp, &buffer->request, &bad);
}

void receives_fill(struct rdma_path *base)
{
    struct verbs_path *path = verbs_path_of(base);
    struct verbs_iface *iface = path->iface;

    if (!path->queue || path->receives || base->flow.granted == RX_CREDIT_NONE)
        return;
    for (int i = 0; i < QP_RECEIVES; i++) {
        struct receive_buffer *buffer = iface->unused;
        iface->unused = buffer->next;
        buffer->next = path->receives;
        buffer->path = path;
        path->receives = buffer;
        receives_repost_to_qp(buffer);
    }
}

static void add_unused(struct verbs_iface *iface, struct receive_buffer *buffer)
{
    buffer->path = NULL;
    buffer->next = iface->unused;
    iface->unused = buffer;
}

void receives_reclaim(struct verbs_path *path)
{
    for (struct receive_buffer *buffer; (buffer = path->receives);) {
        path->receives = buffer->next;
        add_unused(path->iface, buffer);
    }
}

/* ---- The pool ---- */

static struct receive_slab *slab_new(struct verbs_iface *iface, int count)
{
    size_t size = (size_t)count * VERBS_PACKET;
    struct receive_slab *slab = malloc(sizeof *slab + (size_t)count * sizeof *slab->buffers);
    uint8_t *memory = slab ? map_buffers(size) : NULL;
    struct mem_reg *reg =
        memory ? memory_register(iface, memory, size, IBV_ACCESS_LOCAL_WRITE) : NULL;

    if (!reg) {
        if (memory)
            munmap(memory, size);
        else
            error_set("out of memory for receive buffers");
        free(slab);
        return NULL;
    }
    *slab = (struct receive_slab){iface->slabs, reg, size};
    for (int i = 0; i < count; i++) {
        struct receive_buffer *buffer = &slab->buffers[i];
        uint8_t *bytes = memory + (size_t)i * VERBS_PACKET;
        *buffer = (struct receive_buffer){
            .bytes = bytes,
            .request = {.wr_id = (uintptr_t)buffer, .sg_list = &buffer->piece, .num_sge = 1},
            .piece = {(uintptr_t)bytes, VERBS_PACKET,
                      container_of(reg, struct verbs_mr, reg)->mr->lkey}};
    }
    return iface->slabs = slab;
}

int receives_add(struct rdma_iface *rdma, int count)
{
    struct verbs_iface *iface = verbs_iface_of(rdma);

    _Static_assert((int)SPARE_RECEIVES < RX_CREDIT_PACKETS, "the spare ones make no credit");
    if (!iface->srq)
        count = count / RX_CREDIT_PACKETS * QP_RECEIVES;
    struct receive_slab *slab = slab_new(iface, count);
    if (!slab)
        return -ENOMEM;
    for (int i = 0; i < count; i++) {
        if (!iface->srq)
            add_unused(iface, &slab->buffers[i]);
        else
            receives_repost_later(iface, &slab->buffers[i]);
    }
    if (iface->srq)
        receives_repost(iface);
    return 0;
}

void receives_free(struct verbs_iface *iface)
{
    for (struct receive_slab *slab; (slab = iface->slabs); free(slab)) {
        void *memory = slab->reg->memory;
        iface->slabs = slab->next;
        slab->reg->release(slab->reg);
        munmap(memory, slab->size);
    }
}
