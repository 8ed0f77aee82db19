/* The packets of the RDMA transports, from the device and from the link, among the job's own calls.
 * The device here only touches the memory that it is given, and reports success. */
#include "fixture.h"

#include "transport/rdma/packet.h"

enum { CALL, FROM_DEVICE, FROM_LINK, STEPS };

static struct rdma_iface iface;
static struct list posted;
static bool stays_unattached; /* as while the connection manager has yet to choose a port */
static int open_paths;

static int add_receives(struct rdma_iface *own, int count)
{
    (void)own, (void)count;
    return 0;
}

static void release(struct mem_reg *reg)
{
    free(reg);
}

static struct mem_reg *register_memory(struct rdma_iface *own, void *memory, size_t size,
                                       unsigned rights)
{
    struct mem_reg *reg = malloc(sizeof *reg);

    (void)own, (void)size, (void)rights;
    REQUIRE(reg);
    *reg = (struct mem_reg){.memory = memory, .release = release};
    return reg;
}

static void post(struct rdma_path *path)
{
    for (struct list *node; (node = list_pop(&path->ready));)
        list_append(&posted, node);
}

static bool complete(struct rdma_iface *own)
{
    bool moved = !list_empty(&posted);

    for (struct list *node; (node = list_pop(&posted));) {
        struct rdma_op *op = container_of(node, struct rdma_op, link);
        if (op->kind == OP_READ)
            memset(op->local, 0, op->size);
        else
            free(copy_of(reader_on(op->local, op->size)));
        rdma_op_done(own, op, true);
    }
    return moved;
}

static bool inject(struct rdma_path *path, const void *bytes, size_t size)
{
    (void)path, (void)bytes;
    return size % 2;
}

static bool arm(struct rdma_iface *own)
{
    return !complete(own);
}

static int open_path(const struct path_params *params, struct path **out, int *fd);

/* The other rank's hello is zeros, and so is its page for the trial. */
static int start_trial(const struct path_params *params, struct path *base)
{
    uint8_t hello[WU_HELLO_MAX] = {0}, own[WU_HELLO_MAX];

    (void)params;
    if (stays_unattached)
        return 0;
    int size = rdma_path_hello(rdma_path_of(base), own);
    rdma_path_start(rdma_path_of(base), reader_on(hello, (size_t)size));
    return 0;
}

static void describe(struct path *base, struct path_info *info)
{
    (void)base, (void)info;
}

static void close_path(struct path *base)
{
    rdma_path_stop(rdma_path_of(base));
    for (struct list *node; (node = list_pop(&posted));)
        rdma_op_done(&iface, container_of(node, struct rdma_op, link), false);
    rdma_path_finish(rdma_path_of(base));
    free(rdma_path_of(base));
    open_paths--;
}

static const struct transport transport = {
    RDMA_TRANSPORT_COMMON,        .name = "verbs",          .open = open_path,
    .start_trial = start_trial,   .describe = describe,     .close = close_path,
    .control = rdma_path_control, .drain = rdma_path_drain, .rma = &rdma_rma_ops,
};

static int open_path(const struct path_params *params, struct path **out, int *fd)
{
    struct rdma_path *path = malloc(sizeof *path);

    (void)fd;
    REQUIRE(path);
    rdma_path_init(path, &transport, params);
    if (!stays_unattached)
        rdma_path_attach(path, &iface);
    open_paths++;
    *out = &path->path;
    return 0;
}

/* Its numbers are relative to those that are due. Then come a frame, and zeros. */
static size_t make_packet(const struct rdma_path *path, struct reader *input, uint8_t *bytes)
{
    struct packet_header header = {.handle = htole32(path->handle), .token = htole32(path->token)};

    header.number = path->flow.received + get_byte(input);
    header.received = (uint16_t)(path->flow.sent - get_byte(input));
    header.flags = (uint8_t)get_byte(input);
    memcpy(bytes, &header, sizeof header);

    struct frame frame = get_frame(input);
    frame_store(bytes + sizeof header, &frame);
    size_t size = sizeof header + get_value(input);
    return min_size(size, PROBE_SIZE);
}

static void run_step(struct fixture *fixture, unsigned step, struct reader *input)
{
    uint8_t bytes[PROBE_SIZE] = {0};
    size_t size = step == CALL ? 0 : make_packet(rdma_path_of(fixture->other->path), input, bytes);
    uint8_t *packet = copy_of(reader_on(bytes, size));

    if (step == CALL)
        fixture_call(fixture, input);
    else if (step == FROM_DEVICE)
        rdma_iface_receive(&iface, packet, size);
    else
        fixture_send(fixture, (struct frame){.type = FRAME_PACKET, .length = (uint32_t)size},
                     packet, size);
    free(packet);
}

/* A frame for the transport, before the path has an interface, only ends the link. */
static void send_too_soon(struct fixture *fixture, struct reader *input)
{
    struct frame frame = {.type = get_byte(input) % 2 ? FRAME_PACKET : FRAME_WAKE,
                          .length = get_byte(input)};

    fixture_propose(fixture, TRANSPORT_VERBS);
    REQUIRE(open_paths == 1);
    fixture_send(fixture, frame, NULL, frame.length);
    fixture_poll(fixture);
    fixture_poll(fixture);
    REQUIRE(open_paths == 0 && fixture->other->state != PEER_CONNECTED);
}

TARGET(packet)
{
    static const struct rdma_iface_ops provider = {.add_receives = add_receives,
                                                   .register_memory = register_memory,
                                                   .inject = inject,
                                                   .post = post,
                                                   .poll = complete,
                                                   .arm = arm};
    unsigned flags = get_byte(&input);
    struct fixture fixture;

    fixture_open(&fixture, 1, "transports=verbs", NULL);
    iface = (struct rdma_iface){.provider = &provider,
                                .worker = &fixture.job->runtime->worker,
                                .log = &fixture.job->runtime->log,
                                .rank = 1,
                                .packet_size = PROBE_SIZE,
                                .inject_max = 64,
                                .rma_max = (size_t)64 * KIB,
                                .op_count = 4,
                                .first_credits = (int)(flags & 1),
                                .credits_max = 8,
                                .is_iwarp = flags & 4,
                                .is_soft_iwarp = flags & 4,
                                .needs_resend = flags & 8};
    list_init(&posted);
    REQUIRE(rdma_iface_open(&iface) == 0);
    fixture.job->runtime->peers.loaded[TRANSPORT_VERBS].transport = &transport;
    stays_unattached = flags == UINT8_MAX;
    if (stays_unattached)
        send_too_soon(&fixture, &input);
    else
        fixture_connect(&fixture, TRANSPORT_VERBS);
    fixture_open_regions(&fixture);
    while (input.left && fixture.other->path)
        run_step(&fixture, get_byte(&input) % STEPS, &input);
    fixture_close(&fixture);
    rdma_iface_close(&iface);
}
