/* What the other rank says in a collective: published values, the records that open a group, and a
 * broadcast's acks and chunks. It says one thing each time that the job polls. */
#include "fake_mcast.h"
#include "fixture.h"

enum { BROADCAST_SIZE = 20 * FAKE_PAYLOAD_MAX + 5 };
enum { FENCE, GROUP, BROADCAST_TO, BROADCAST_FROM, CALLS };

struct scripted_peer {
    struct poll_source hook;
    struct fixture fixture;
    struct reader script;
};

/* A message is a byte, which is 0 for a poll, and a piece. It is for the collective under way. */
static bool act(struct poll_source *hook)
{
    struct scripted_peer *scripted = container_of(hook, struct scripted_peer, hook);
    struct channel *channel = scripted->fixture.other->channel;
    struct frame frame = {.type = FRAME_EAGER, .context = CONTEXT_COLLECTIVE};

    if (!scripted->script.left)
        shutdown(scripted->fixture.link, SHUT_WR);
    if (!scripted->script.left || !channel->queues[CONTEXT_COLLECTIVE].posted.count)
        return false;
    if (get_byte(&scripted->script))
        frame.tag = (uint64_t)scripted->fixture.job->collectives.sequence - 1;
    struct reader payload = get_piece(&scripted->script);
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
    else if (call != FENCE)
        wu_broadcast(job, call == BROADCAST_FROM, buffer, BROADCAST_SIZE);
    worker_remove_hook(&scripted.hook);
    fixture_close(&scripted.fixture);
    free(buffer);
}
