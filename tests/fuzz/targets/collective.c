/* What the other rank says in a collective: its signature, published values, the records that open
 * a group, and a broadcast's acks and chunks. It says one thing each time that the job polls. */
#include "coll/op.h"
#include "fake_mcast.h"
#include "fixture.h"

enum { BROADCAST_SIZE = 20 * FAKE_PAYLOAD_MAX + 5 };
enum { FENCE, GROUP, BROADCAST_TO, BROADCAST_FROM, REDUCE, CALLS };
enum { FOR_CHECK = 0xcc };

struct scripted_peer {
    struct poll_source hook;
    struct fixture fixture;
    struct reader script;
};

/* The oldest receive, other than that of a poll, which has the check's tag or else does not. */
static const struct wu_request *find_receive(const struct channel *channel, bool of_check)
{
    list_each(node, &channel->queues[CONTEXT_COLLECTIVE].posted.entries) {
        const struct wu_request *receive = container_of(node, struct wu_request, entry.link);
        if (receive->entry.tag != UNSEQUENCED_TAG &&
            (receive->entry.tag % TAGS_EACH == 0) == of_check)
            return receive;
    }
    return NULL;
}

/* A message is a byte and a piece. The byte is 0 for a poll, FOR_CHECK for the check, and otherwise
 * for the algorithm. Unless the next is for the check, that gets its own message back, and so
 * passes. */
static bool act(struct poll_source *hook)
{
    struct scripted_peer *scripted = container_of(hook, struct scripted_peer, hook);
    struct channel *channel = scripted->fixture.other->channel;
    const struct wu_request *check = find_receive(channel, true);
    const struct wu_request *receive = check ? check : find_receive(channel, false);
    struct frame frame = {.type = FRAME_EAGER, .context = CONTEXT_COLLECTIVE};
    struct reader payload;

    if (!scripted->script.left)
        shutdown(scripted->fixture.link, SHUT_WR);
    if (!scripted->script.left || !channel->queues[CONTEXT_COLLECTIVE].posted.count)
        return false;
    if (check && scripted->script.at[0] != FOR_CHECK) {
        const struct check *own = &scripted->fixture.job->collectives.op->check;
        frame.tag = (uint64_t)check->entry.tag;
        payload = reader_on(own->own, own->size);
    } else {
        frame.tag = get_byte(&scripted->script) && receive ? (uint64_t)receive->entry.tag : 0;
        payload = get_piece(&scripted->script);
    }
    frame.length = (uint32_t)payload.left;
    fixture_send(&scripted->fixture, frame, payload.at, payload.left);
    fixture_discard_output(&scripted->fixture);
    return true;
}

static bool stay_awake(struct poll_source *hook)
{
    (void)hook;
    return false;
}

static void use_group(wu_job *job)
{
    uint8_t bytes[FAKE_PAYLOAD_MAX];
    wu_status status;
    wu_group *group;

    if (wu_group_open(job, NULL, &group) < 0)
        return;
    REQUIRE(wu_group_max_size(group) > 0 && wu_group_max_size(group) <= FAKE_PAYLOAD_MAX);
    wu_group_send(group, "some", 4, 1);
    while (wu_group_recv(group, bytes, sizeof bytes, &status, 0) == 0)
        REQUIRE(status.rank == 1 && status.tag >= 0);
    REQUIRE(wu_group_count(group, WU_ANY_RANK, "host_drops") >= 0);
    wu_group_close(group);
}

TARGET(collective)
{
    static const struct poll_source_ops hook_ops = {.poll = act, .arm = stay_awake};
    struct scripted_peer scripted = {0};
    unsigned call = get_byte(&input) % CALLS;
    uint8_t *buffer = calloc(1, BROADCAST_SIZE);

    fake_mcast_script(get_piece(&input), false);
    scripted.script = input;
    fixture_open(&scripted.fixture, 0, "transports=tcp", "broadcast=multicast");
    fixture_connect(&scripted.fixture, TRANSPORT_TCP);
    wu_job *job = scripted.fixture.job;
    job->runtime->settings.probe_timeout = 2 * MILLISECOND;
    worker_add_hook(&job->runtime->worker, &scripted.hook, &hook_ops);
    if (call == FENCE && wu_publish(job, WU_SCOPE_ALL, "a", "b", 1) == 0 && wu_fence(job) == 0)
        wu_lookup(job, 1, "a", buffer, BROADCAST_SIZE);
    else if (call == GROUP)
        use_group(job);
    else if (call == REDUCE)
        wu_reduce(job, 0, buffer, buffer, 2, WU_FLOAT32, WU_SUM);
    else if (call != FENCE)
        wu_broadcast(job, call == BROADCAST_FROM, buffer, BROADCAST_SIZE);
    worker_remove_hook(&scripted.hook);
    fixture_close(&scripted.fixture);
    free(buffer);
}
