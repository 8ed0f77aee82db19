/* What the other rank says while sub-jobs are made, used and left: the notes of wu_subset, the
 * messages of wu_shrink, and the frames of contexts. It says one thing each time that the job
 * polls.
 */
#include "fixture.h"

#include <unistd.h>

enum { IS_HIGHER = 1, IS_REVERSED = 2, DEPTH_MAX = 4, LARGE = 100 * KIB };
enum { SUBSET, SHRINK, SPLIT, LEAVE, TRANSFER, CALLS };
enum { NAMING, NOTE, MESSAGE, FRAME, STEPS };

struct scripted_peer {
    struct poll_source hook;
    struct fixture fixture;
    struct reader script;
    uint8_t heard[SUBSET_NOTE_SIZE]; /* the last bytes from the job, which may be a note */
};

static void hear(struct scripted_peer *scripted)
{
    static uint8_t bytes[64 * KIB];

    for (ssize_t size; (size = read(scripted->fixture.link, bytes, sizeof bytes)) > 0;)
        if (size >= SUBSET_NOTE_SIZE)
            memcpy(scripted->heard, bytes + size - SUBSET_NOTE_SIZE, SUBSET_NOTE_SIZE);
}

/* Binds or leaves one of the job's contexts, whose names no input could guess. */
static void send_naming(struct scripted_peer *scripted)
{
    const struct match_context *context = &scripted->fixture.job->parent.context;
    unsigned id = get_byte(&scripted->script), peer_id = get_byte(&scripted->script);

    list_each(node, &context->proto->all_contexts)
        if (container_of(node, struct match_context, in_proto)->id == id)
            context = container_of(node, struct match_context, in_proto);
    fixture_send(&scripted->fixture,
                 (struct frame){.type = peer_id ? FRAME_CONTEXT_BIND : FRAME_CONTEXT_LEFT,
                                .context = (uint16_t)peer_id,
                                .tag = (uint64_t)context->by_name.tag},
                 NULL, 0);
}

/* An answer to the job's last note, with its list. */
static void send_note(struct scripted_peer *scripted, struct frame frame)
{
    uint8_t note[SUBSET_NOTE_SIZE];
    struct writer writer = writer_on(note, sizeof note);
    struct reader heard = reader_on(scripted->heard + 1, SUBSET_NOTE_SIZE - 1);

    put_number(&writer, get_byte(&scripted->script), 1);
    put_number(&writer, get_byte(&scripted->script), 8);
    put_number(&writer, get_number(&heard, 8), 8);
    get_number(&heard, 8);
    put_number(&writer, get_number(&heard, 8) + get_byte(&scripted->script), 8);
    put_number(&writer, get_byte(&scripted->script), 8);
    frame.length = sizeof note;
    fixture_send(&scripted->fixture, frame, note, sizeof note);
}

static void send_step(struct scripted_peer *scripted, unsigned step)
{
    struct reader *script = &scripted->script;
    struct frame frame = {.type = FRAME_EAGER};

    if (step == FRAME) {
        frame = get_frame(script);
        fixture_send(&scripted->fixture, frame, NULL, frame.length);
        return;
    }
    frame.context = (uint16_t)get_byte(script);
    if (step == NOTE) {
        send_note(scripted, frame);
        return;
    }
    frame.tag = get_value(script);
    struct reader payload = get_piece(script);
    frame.length = (uint32_t)payload.left;
    fixture_send(&scripted->fixture, frame, payload.at, payload.left);
}

static bool act(struct poll_source *hook)
{
    struct scripted_peer *scripted = container_of(hook, struct scripted_peer, hook);

    hear(scripted);
    if (!scripted->script.left) {
        shutdown(scripted->fixture.link, SHUT_WR);
        return false;
    }
    unsigned step = get_byte(&scripted->script) % STEPS;
    if (step == NAMING)
        send_naming(scripted);
    else
        send_step(scripted, step);
    return true;
}

static bool stay_awake(struct poll_source *hook)
{
    (void)hook;
    return false;
}

/* Leaving the sub-job ends these. */
static void start_transfers(wu_job *part)
{
    static uint8_t buffers[2][LARGE];
    wu_request *request;

    wu_isend(part, wu_size(part) - 1 - wu_rank(part), 0, buffers[0], LARGE, &request);
    wu_irecv(part, WU_ANY_RANK, WU_ANY_TAG, buffers[1], LARGE, &request);
    wu_ibarrier(part, &request);
    wu_poll(part, NULL, 0, 0);
}

/* NULL if the call fails. */
static wu_job *make_subjob(wu_job *parent, unsigned call, int first)
{
    wu_job *part;
    int rc = call == SUBSET   ? wu_subset(parent, (int[]){first, !first}, 2, &part)
             : call == SHRINK ? wu_shrink(parent, &part)
                              : wu_split(parent, 0, first, &part);

    REQUIRE(rc < 0 ? !part : wu_parent_rank(part, wu_rank(part)) == wu_rank(parent));
    return part;
}

TARGET(subjob)
{
    static const struct poll_source_ops hook_ops = {.poll = act, .arm = stay_awake};
    unsigned flags = get_byte(&input), depth = 0;
    struct reader calls = get_piece(&input);
    struct scripted_peer scripted = {.script = input};

    fixture_open(&scripted.fixture, (flags & IS_HIGHER) != 0, "transports=tcp", NULL);
    fixture_connect(&scripted.fixture, TRANSPORT_TCP);
    wu_job *jobs[DEPTH_MAX + 1] = {scripted.fixture.job};
    worker_add_hook(&jobs[0]->runtime->worker, &scripted.hook, &hook_ops);
    while (calls.left) {
        unsigned call = get_byte(&calls) % CALLS;
        if (call == LEAVE && depth)
            REQUIRE(wu_leave(jobs[depth--]) == 0);
        else if (call == TRANSFER && depth)
            start_transfers(jobs[depth]);
        else if (call < LEAVE && depth < DEPTH_MAX)
            jobs[depth + 1] = make_subjob(jobs[depth], call, (flags & IS_REVERSED) != 0);
        if (call < LEAVE && depth < DEPTH_MAX && jobs[depth + 1])
            depth++;
    }
    worker_remove_hook(&scripted.hook);
    fixture_close(&scripted.fixture);
}
