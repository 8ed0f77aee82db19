/* A medium whose datagrams come from the input. The linker puts it in place of the real ones. */
#include "medium.h"

#include "api/job.h"

#include <sys/eventfd.h>
#include <unistd.h>

enum { RAW = 1, JOINED = 2, DROPS = 4, MARK = 8, PACKET_MAX = 4096 };

static struct {
    struct medium medium;
    const struct wu_group *group;
    struct reader script;
    bool then_fails;
    uint8_t *packet;
    uint32_t drops;
} fake;

void medium_script(struct reader packets, bool then_fails)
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

static int receive_next(struct medium *medium, struct packet packets[BURST_MAX])
{
    uint8_t bytes[PACKET_MAX];
    struct writer writer = writer_on(bytes, sizeof bytes);

    (void)medium;
    if (!fake.script.left)
        return fake.then_fails ? fail(EIO, "the input has ended") : 0;
    unsigned flags = get_byte(&fake.script);
    write_packet(&writer, flags, &fake.script);
    fake.drops += flags & DROPS ? (uint32_t)get_value(&fake.script) : 0;
    free(fake.packet);
    fake.packet = copy_of(reader_of(&writer));
    *packets = (struct packet){.bytes = fake.packet,
                               .size = (uint32_t)writer.size,
                               .each = flags & JOINED ? get_byte(&fake.script) : 0,
                               .drops = fake.drops};
    return 1;
}

static int send_nowhere(struct medium *medium, const struct burst *burst)
{
    free(copy_of(reader_on(burst->data, burst->size))); /* so that ASan checks the range */
    (void)medium;
    return burst->count;
}

static uint32_t arm(struct medium *medium, enum role awaited)
{
    (void)medium, (void)awaited;
    return fake.script.left ? 0 : EPOLLIN;
}

static uint32_t count_drops(struct medium *medium)
{
    (void)medium;
    return fake.drops;
}

static void close_fake(struct medium *medium)
{
    close(medium->fd);
    free(fake.packet);
    fake.packet = NULL;
}

int __wrap_medium_open(enum medium_id id, const struct medium_request *request,
                       struct medium **medium);

int __wrap_medium_open(enum medium_id id, const struct medium_request *request,
                       struct medium **medium)
{
    static const struct medium_kind kind = {.close = close_fake,
                                            .send = send_nowhere,
                                            .receive = receive_next,
                                            .arm = arm,
                                            .drops = count_drops};
    struct wu_job *job = container_of(request->peers, struct wu_job, peers);

    (void)id;
    fake.group = container_of(job->groups.all.prev, struct wu_group, link);
    fake.drops = 0;
    fake.medium = (struct medium){.kind = &kind,
                                  .fd = eventfd(0, EFD_CLOEXEC),
                                  .max_size = DATAGRAM_HEADER + MEDIUM_PAYLOAD_MAX,
                                  .backlog = 16,
                                  .per_drop = BURST_MAX,
                                  .device = "input"};
    *medium = &fake.medium;
    return 0;
}
