/* The device and its ports, as the VERBS_DOUBLE_* variables describe them. */
#include <endian.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "library.h"

#undef ibv_query_port

enum { GID_TABLE = 4 };

static struct ibv_device only_device = {.node_type = IBV_NODE_CA,
                                        .transport_type = IBV_TRANSPORT_IB,
                                        .name = "double0",
                                        .dev_name = "uverbs0"};
static struct list contexts = {&contexts, &contexts};

const char *option(const char *name)
{
    char variable[64];
    snprintf(variable, sizeof variable, "VERBS_DOUBLE_%s", name);
    const char *value = getenv(variable);
    return value ? value : "";
}

static unsigned number_option(const char *name, unsigned otherwise, unsigned most)
{
    if (!*option(name))
        return otherwise;
    char *end;
    unsigned long value = strtoul(option(name), &end, 0);
    REQUIRE(!*end && value <= most, "VERBS_DOUBLE_%s must be a number up to %u", name, most);
    return (unsigned)value;
}

static unsigned default_host(void)
{
    unsigned per_host = number_option("RANKS_PER_HOST", 0, UINT16_MAX);
    const char *rank = getenv("WIREUP_RANK");
    return per_host && rank ? 1 + (unsigned)strtoul(rank, NULL, 10) / per_host % MAX_HOSTS : 1;
}

static struct adapter describe_adapter(void)
{
    struct adapter adapter = {
        .host = number_option("HOST", default_host(), MAX_HOSTS),
        .ports = number_option("PORTS", 1, MAX_PORTS),
        .active_ports = number_option("ACTIVE", 3, 3),
        .cut_ports = number_option("CUT", 0, 3),
        .subnet = number_option("SUBNET", 0, UINT16_MAX),
        .island = number_option("ISLAND", 0, UINT16_MAX),
        .needs_grh = number_option("GRH", 0, 1),
        .has_xrc = number_option("XRC", 1, 1),
        .mtu = IBV_MTU_256,
    };
    while (mtu_bytes(adapter.mtu) < number_option("MTU", 4096, 4096))
        adapter.mtu++;
    char *next = *option("PKEYS") ? (char *)option("PKEYS") : "ffff";
    for (int i = 0; i < MAX_PKEYS && *next; i++)
        adapter.pkeys[i] = (uint16_t)strtoul(next + (i > 0), &next, 16);
    return adapter;
}

EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
    struct ibv_device **list = calloc(2, sizeof(struct ibv_device *));
    if (*option("NAME"))
        snprintf(only_device.name, sizeof only_device.name, "%s", option("NAME"));
    if (list && getenv(FABRIC_VARIABLE))
        list[0] = &only_device;
    if (num_devices)
        *num_devices = list && list[0];
    return list;
}

EXPORT void ibv_free_device_list(struct ibv_device **list)
{
    free(list);
}

EXPORT const char *ibv_get_device_name(struct ibv_device *device)
{
    return device->name;
}

EXPORT __be64 ibv_get_device_guid(struct ibv_device *device)
{
    (void)device;
    struct adapter adapter = describe_adapter();
    return adapter_gid(&adapter, 0).global.interface_id;
}

EXPORT int ibv_get_device_index(struct ibv_device *device)
{
    (void)device;
    return -1;
}

EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    const struct adapter *adapter = &context_of(context)->adapter;
    *device_attr = (struct ibv_device_attr){
        .fw_ver = "double",
        .node_guid = adapter_gid(adapter, 0).global.interface_id,
        .sys_image_guid = adapter_gid(adapter, 0).global.interface_id,
        .max_mr_size = UINT64_MAX,
        .page_size_cap = 4096,
        .device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN | (adapter->has_xrc ? IBV_DEVICE_XRC : 0),
        .max_qp_wr = MAX_WR,
        .max_srq_wr = MAX_WR,
        .max_sge = MAX_SGE,
        .max_sge_rd = MAX_SGE,
        .max_srq_sge = MAX_SGE,
        .max_cqe = MAX_CQE,
        .max_qp_rd_atom = MAX_RD_ATOMIC,
        .max_qp_init_rd_atom = MAX_RD_ATOMIC,
        .max_pkeys = MAX_PKEYS,
        .phys_port_cnt = (uint8_t)adapter->ports,
    };
    device_attr->max_qp = device_attr->max_cq = device_attr->max_mr = device_attr->max_pd =
        device_attr->max_ah = device_attr->max_srq = device_attr->max_res_rd_atom = 1 << 20;
    return 0;
}

static bool has_port(struct ibv_context *context, unsigned port)
{
    return port >= 1 && port <= context_of(context)->adapter.ports;
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                      size_t size)
{
    if (!has_port(context, port))
        return EINVAL;
    const struct adapter *adapter = &context_of(context)->adapter;
    bool active = adapter->active_ports & 1U << (port - 1);
    struct ibv_port_attr whole = {
        .state = active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
        .phys_state = active ? 5 : 2, /* link up, or polling */
        .max_mtu = IBV_MTU_4096,
        .active_mtu = adapter->mtu,
        .gid_tbl_len = GID_TABLE,
        .max_msg_sz = MAX_MESSAGE,
        .pkey_tbl_len = MAX_PKEYS,
        .lid = active ? adapter_lid(adapter, port) : 0,
        .sm_lid = active,
        .max_vl_num = 4,
        .active_width = 2,  /* 4x */
        .active_speed = 32, /* EDR */
        .link_layer = IBV_LINK_LAYER_INFINIBAND,
        .flags = adapter->needs_grh ? IBV_QPF_GRH_REQUIRED : 0,
    };
    memcpy(attr, &whole, size < sizeof whole ? size : sizeof whole);
    return 0;
}

EXPORT int ibv_query_port(struct ibv_context *context, uint8_t port_num,
                          struct _compat_ibv_port_attr *port_attr)
{
    return query_port(context, port_num, (struct ibv_port_attr *)port_attr,
                      offsetof(struct ibv_port_attr, port_cap_flags2));
}

EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
                             struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
    if (!has_port(context, port_num) || gid_index >= GID_TABLE || flags ||
        entry_size < sizeof *entry)
        return EINVAL;
    if (gid_index > 0)
        return ENODATA;
    *entry = (struct ibv_gid_entry){.gid = adapter_gid(&context_of(context)->adapter, port_num),
                                    .port_num = port_num,
                                    .gid_type = IBV_GID_TYPE_IB};
    return 0;
}

EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index,
                         union ibv_gid *gid)
{
    struct ibv_gid_entry entry = {0};
    if (ibv_query_gid_ex(context, port_num, (uint32_t)index, &entry, 0) == EINVAL)
        return -1;
    *gid = entry.gid;
    return 0;
}

EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    if (!has_port(context, port_num) || index < 0 || index >= MAX_PKEYS)
        return -1;
    *pkey = htobe16(context_of(context)->adapter.pkeys[index]);
    return 0;
}

/* The fabric takes the closing of the socket for the death of the process. */
static void leave_to_parent(void)
{
    each_in(context, &contexts, struct context, link) {
        close(context->verbs.context.cmd_fd);
        context->verbs.context.cmd_fd = -1;
    }
}

static void admit_fabric(int socket)
{
    static bool once;
    if (!once)
        pthread_atfork(NULL, NULL, leave_to_parent);
    once = true;
    struct ucred fabric;
    if (!getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &fabric, &(socklen_t){sizeof fabric}))
        prctl(PR_SET_PTRACER, fabric.pid);
}

static void say_hello(struct context *context, int events)
{
    struct request hello = {.command = HELLO, .hello.adapter = context->adapter};
    hello.hello.allowed = (strstr(option("ALLOW"), "rnr") ? ALLOW_RNR : 0) |
                          (strstr(option("ALLOW"), "access") ? ALLOW_ACCESS : 0) |
                          (strstr(option("ALLOW"), "early") ? ALLOW_EARLY : 0);
    bool has_stderr = fcntl(STDERR_FILENO, F_GETFD) >= 0;
    command(context, &hello, (int[]){events, has_stderr ? STDERR_FILENO : -1});
    close(events);
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    LOCKED;
    int events[2], socket = fabric_socket(option("FABRIC"), false);
    struct context *context = calloc(1, sizeof *context);
    if (socket < 0 || !context || pipe2(events, O_CLOEXEC)) {
        if (socket >= 0)
            close(socket);
        free(context);
        return NULL;
    }
    context->adapter = describe_adapter();
    context->verbs = (struct verbs_context){
        .sz = sizeof context->verbs,
        .query_port = query_port,
        .context = {.device = device,
                    .cmd_fd = socket,
                    .async_fd = events[0],
                    .num_comp_vectors = 1,
                    .abi_compat = __VERBS_ABI_IS_EXTENDED},
    };
    completion_operations(&context->verbs);
    memory_operations(&context->verbs);
    post_operations(&context->verbs);
    queue_operations(&context->verbs);
    list_init(&context->handles);
    list_append(&contexts, &context->link);
    admit_fabric(socket);
    say_hello(context, events[1]);
    return &context->verbs.context;
}

static void refuse_leaks(struct context *context)
{
    each_in(handle, &context->handles, struct handle, link)
        violation("leak: a %s was never destroyed", kind_names[handle->kind]);
}

EXPORT int ibv_close_device(struct ibv_context *context)
{
    LOCKED;
    struct context *closing = context_of(context);
    if (number_option("LEAKS", 0, 1))
        refuse_leaks(closing);
    each_in(handle, &closing->handles, struct handle, link)
        handle_free(handle);
    list_remove(&closing->link);
    close(context->cmd_fd);
    close(context->async_fd);
    free(closing);
    return 0;
}

__attribute__((destructor)) static void look_for_leaks(void)
{
    each_in(context, &contexts, struct context, link) {
        if (context->verbs.context.cmd_fd >= 0 && number_option("LEAKS", 0, 1)) {
            refuse_leaks(context);
            violation("leak: the device was never closed");
        }
    }
}
