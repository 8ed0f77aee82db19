/* Gives a group a port, a UD queue pair and its buffers, and joins. */
#include "util/text.h"
#include "verbs/mcast/ud.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { DEPTH_MIN = 2 * BURST_MAX, INLINE_WANTED = 128, SHARE_OF_LOCKABLE = 4 };

static int check_port(struct membership_request *join, const struct verbs_port *port)
{
    int rc = membership_check_port(port);

    join->port = port;
    return rc < 0 ? rc : membership_source(join, &(struct port_source){0});
}

/* The job's best port, or failing that any which can carry this group. */
static int choose_port(struct verbs_devices *devices, struct membership_request *join)
{
    struct verbs_port *best, *usable[USABLE_PORTS_MAX];
    int rc = verbs_choose_port(devices, join->settings, &best);

    if (rc < 0)
        return rc == -ENETDOWN ? -ENODEV : rc; /* an idle adapter is worth no warning */
    if (check_port(join, best) == 0)
        return 0;
    int count = ports_usable(&devices->ports, join->settings, usable, USABLE_PORTS_MAX);
    for (int i = 0; i < count; i++)
        if (check_port(join, usable[i]) == 0)
            return 0;
    return check_port(join, best);
}

/* Most of an ordinary user's locked memory is left for the transport and for other groups. */
static uint32_t receive_depth(const struct ud *ud, const struct membership_request *join)
{
    const struct ibv_device_attr *limits = &join->port->device->limits;
    size_t bytes = (size_t)join->settings->multicast_buffer;
    struct rlimit lockable;

    if (geteuid() != 0 && getrlimit(RLIMIT_MEMLOCK, &lockable) == 0)
        bytes = min_size(bytes, lockable.rlim_cur / SHARE_OF_LOCKABLE);
    size_t depth = bytes / ud->stride < DEPTH_MIN ? DEPTH_MIN : bytes / ud->stride;
    return (uint32_t)min_size(depth, min_size((size_t)limits->max_qp_wr, (size_t)limits->max_cqe));
}

static bool create_cq(const struct ud *ud, struct ud_queue *slots)
{
    slots->cq =
        ibv_create_cq(ud->pd->context, (int)slots->depth + !slots->depth, slots, ud->channel, 0);
    return slots->cq;
}

static bool create_qp(struct ud *ud, uint32_t inline_size)
{
    struct ibv_qp_init_attr attr = {
        .send_cq = ud->out.cq,
        .recv_cq = ud->in.cq,
        .cap = {ud->out.depth + !ud->out.depth, ud->in.depth + !ud->in.depth, 1, 1, inline_size},
        .qp_type = IBV_QPT_UD};

    ud->qp = ibv_create_qp(ud->pd, &attr);
    return ud->qp;
}

static int create_queues(struct ud *ud, struct ibv_context *context, int rank)
{
    ud->memory_size = ((size_t)ud->out.depth + ud->in.depth) * ud->stride;
    void *memory =
        mmap(NULL, ud->memory_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    ud->memory = memory == MAP_FAILED ? NULL : memory;
    if (!ud->memory || !(ud->arrived = calloc(ud->in.depth + 1, sizeof *ud->arrived)))
        return fail_memory("datagrams");
    ud->out.memory = ud->memory;
    ud->in.memory = ud->memory + ud->out.depth * ud->stride;
    if (!(ud->pd = ibv_alloc_pd(context)) || !(ud->channel = ibv_create_comp_channel(context)) ||
        !create_cq(ud, &ud->out) || !create_cq(ud, &ud->in) ||
        !(create_qp(ud, INLINE_WANTED) || create_qp(ud, 0)) ||
        !(ud->mr = ibv_reg_mr(ud->pd, ud->memory, ud->memory_size, IBV_ACCESS_LOCAL_WRITE)))
        return fail_locking(rank, ud->memory_size, "make the queues of a group");
    ud->endpoint.fd = ud->channel->fd;
    make_non_blocking(ud->channel->fd);
    return 0;
}

static int start(struct ud *ud, struct ibv_context *context, struct membership_request *join,
                 enum group_role role)
{
    char address[ADDRESS_TEXT_MAX];

    ud->endpoint.transport = &wu_medium;
    text_copy(ud->endpoint.device, sizeof ud->endpoint.device, join->port->info.name);
    /* Not the group's MTU: a stranger's datagram that overran a buffer would break the QP. */
    ud->stride = SLOT_LEAD + ((size_t)128 << join->port->attr.max_mtu);
    ud->out.depth = role & ROLE_SEND ? DEPTH_MIN : 0;
    ud->in.depth = role & ROLE_RECEIVE ? receive_depth(ud, join) : 0;
    int rc = create_queues(ud, context, join->manager->rank);
    if (rc < 0)
        return rc;
    join->qp = ud->qp;
    if ((rc = membership_open(join, &ud->membership)) < 0)
        return fail(-rc, "cannot join %s on %s: %s", group_address_text(&join->address, address),
                    ud->endpoint.device, error_text());
    ud_replenish(ud);
    ud->endpoint.max_size = (size_t)128 << ud->membership->lane.mtu;
    if (role & ROLE_RECEIVE) {
        ud->endpoint.backlog = ud->in.depth - min_size(BURST_MAX, ud->in.depth / 2);
        ud->endpoint.per_drop = INT32_MAX;
    }
    return 0;
}

int ud_open(const struct mcast_request *request, struct mcast_endpoint **endpoint)
{
    const struct settings *settings = request->peers->settings;
    struct membership_request join = {.manager = &request->peers->manager,
                                      .settings = settings,
                                      .address = request->address,
                                      .send_only = request->role == ROLE_SEND,
                                      .interface = request->interface,
                                      .hops = settings->multicast_hops ? settings->multicast_hops
                                                                       : !request->roles};

    struct verbs_devices *devices;
    int rc;

    if ((rc = verbs_devices_get(join.manager, settings->gid_index, &devices)) < 0 ||
        (rc = choose_port(devices, &join)) < 0 || (rc = verbs_adapter_open(devices, join.port)) < 0)
        return rc;
    struct ud *ud = calloc(1, sizeof *ud);
    if (!ud)
        return fail_memory("a group");
    if ((rc = start(ud, adapter_of(devices, join.port)->context, &join, request->role)) < 0)
        ud_close(&ud->endpoint);
    else
        *endpoint = &ud->endpoint;
    return rc;
}

void ud_close(struct mcast_endpoint *endpoint)
{
    struct ud *ud = ud_of(endpoint);

    ud_linger(ud);
    if (ud->membership)
        membership_close(ud->membership);
    if (ud->qp)
        ibv_destroy_qp(ud->qp);
    if (ud->in.cq)
        ibv_destroy_cq(ud->in.cq);
    if (ud->out.cq)
        ibv_destroy_cq(ud->out.cq);
    if (ud->channel)
        ibv_destroy_comp_channel(ud->channel);
    if (ud->mr)
        ibv_dereg_mr(ud->mr);
    if (ud->pd)
        ibv_dealloc_pd(ud->pd);
    if (ud->memory)
        munmap(ud->memory, ud->memory_size);
    free(ud->arrived);
    free(ud);
}
