/* A multicast transport whose datagrams come from the input. The linker puts it in place of the
 * real ones. */
#include "fake_mcast.h"

#include "api/job.h"

#include <sys/eventfd.h>
#include <unistd.h>

enum { RAW = 1, JOINED = 2, DROPS = 4, MARK = 8, PACKET_MAX = 4096 };

static struct {
    struct mcast_endpoint endpoint;
    const struct wu_group *group;
    struct reader script;
    bool then_fails;
    uint8_t *packet;
    uint32_t drops;
    struct address source;
} fake;

void fake_mcast_script(struct reader packets, bool then_fails)
{
    fake.script = packets;
    fake.then_fails = then_fails;
}

/* Unless it is RAW it has the group's id, which no fuzzer would guess. */
static void write_packet(struct writer *writer, unsigned flags, struct reader *script)
{
    if (!(flags & RAW)) {
        put_number(writer, fake.group->id, 8);
        put_number(writer, get_value(script), 4);
        put_number(writer, get_value(script), 8);
    }
    if (flags & MARK) { /* of a standalone sender: a size, and the first and last numbers */
        put_bytes(writer, "wumark1", 8);
        for (int i = 0; i < 3; i++)
            put_number(writer, get_value(script), 8);
    } else {
        struct reader body = get_piece(script);
        put_bytes(writer, body.at, body.left);
    }
}

static int receive_next(struct mcast_endpoint *endpoint, struct mcast_packet packets[BURST_MAX])
{
    uint8_t bytes[PACKET_MAX];
    struct writer writer = writer_on(bytes, sizeof bytes);

    (void)endpoint;
    if (!fake.script.left)
        return fake.then_fails ? fail(EIO, "the input has ended") : 0;
    unsigned flags = get_byte(&fake.script);
    write_packet(&writer, flags, &fake.script);
    fake.drops += flags & DROPS ? (uint32_t)get_value(&fake.script) : 0;
    fake.source = address_from_bytes((uint8_t[]){10, 0, 0, (uint8_t)(flags >> 4)}, 4, 5004);
    free(fake.packet);
    fake.packet = copy_of(reader_of(&writer));
    *packets = (struct mcast_packet){.bytes = fake.packet,
                                     .size = (uint32_t)writer.size,
                                     .each = flags & JOINED ? get_byte(&fake.script) : 0,
                                     .drops = fake.drops,
                                     .source = &fake.source};
    return 1;
}

static int send_nowhere(struct mcast_endpoint *endpoint, const struct burst *burst)
{
    free(copy_of(reader_on(burst->data, burst->size))); /* so that ASan checks the range */
    (void)endpoint;
    return burst->count;
}

static uint32_t arm(struct mcast_endpoint *endpoint, enum group_role awaited)
{
    (void)endpoint, (void)awaited;
    return fake.script.left ? 0 : EPOLLIN;
}

static uint32_t count_drops(struct mcast_endpoint *endpoint)
{
    (void)endpoint;
    return fake.drops;
}

static void close_fake(struct mcast_endpoint *endpoint)
{
    close(endpoint->fd);
    free(fake.packet);
    fake.packet = NULL;
}

int __wrap_mcast_endpoint_open(enum mcast_transport_id id, const struct mcast_request *request,
                               struct mcast_endpoint **endpoint);

int __wrap_mcast_endpoint_open(enum mcast_transport_id id, const struct mcast_request *request,
                               struct mcast_endpoint **endpoint)
{
    static const struct mcast_transport transport = {.close = close_fake,
                                                     .send = send_nowhere,
                                                     .receive = receive_next,
                                                     .arm = arm,
                                                     .drops = count_drops};
    struct wu_job *job = &container_of(request->peers, struct runtime, peers)->joined;

    (void)id;
    fake.group = container_of(job->groups.all.prev, struct wu_group, link);
    fake.drops = 0;
    fake.endpoint = (struct mcast_endpoint){.transport = &transport,
                                            .fd = eventfd(0, EFD_CLOEXEC),
                                            .max_size = DATAGRAM_HEADER + FAKE_PAYLOAD_MAX,
                                            .backlog = 16,
                                            .per_drop = BURST_MAX,
                                            .device = "input"};
    *endpoint = &fake.endpoint;
    return 0;
}
