/* Frames on a link: those that choose a transport, and then those of the tcp transport, or of a shm
 * path with no segment yet, among the job's own calls. */
#include "fixture.h"

#include <unistd.h>

enum { IS_HIGHER = 1, CHOOSES = 2, SMALL_PIECES = 4, RESUMABLE = 8, ON_DEMAND = 16 };
enum { CALL, FRAME, FRAME_WITH_BYTES, BYTES, DISCARD, STEPS };

static void run_step(struct fixture *fixture, unsigned step, struct reader *input)
{
    if (step == CALL) {
        fixture_call(fixture, input);
    } else if (step == FRAME) {
        struct frame frame = get_frame(input);
        fixture_send(fixture, frame, NULL, frame.length);
    } else if (step == FRAME_WITH_BYTES) {
        struct frame frame = get_frame(input);
        struct reader payload = get_piece(input);
        fixture_send(fixture, frame, payload.at, payload.left);
    } else if (step == BYTES) {
        struct reader bytes = get_piece(input);
        send(fixture->link, bytes.at, bytes.left, 0);
    } else {
        fixture_discard_output(fixture);
    }
}

TARGET(frame)
{
    unsigned flags = get_byte(&input);
    bool starts_on_link = flags & ON_DEMAND && flags & CHOOSES && !(flags & RESUMABLE);
    struct fixture fixture;

    fixture_open(&fixture, (flags & IS_HIGHER) != 0,
                 flags & CHOOSES ? "transports=shm,tcp" : "transports=tcp",
                 starts_on_link         ? "segments_up_to=0"
                 : flags & SMALL_PIECES ? "max_transfer=1024"
                                        : NULL);
    /* As on TCP, so that it takes acknowledgements. The lower rank has written already. */
    if (flags & RESUMABLE && flags & IS_HIGHER) {
        link_at(fixture.other->links.next)->is_resumable = true;
        link_at(fixture.other->links.next)->changed = reconnect_on_change;
        fixture.job->runtime->settings.reconnect = false; /* there is nobody to dial */
    }
    if (!(flags & CHOOSES))
        fixture_connect(&fixture, TRANSPORT_TCP);
    if (starts_on_link) {
        fixture_send(&fixture, (struct frame){.type = FRAME_CONFIRM}, NULL, 0);
        fixture_poll(&fixture);
    }
    fixture_open_regions(&fixture);
    while (input.left)
        run_step(&fixture, get_byte(&input) % STEPS, &input);
    fixture_close(&fixture);
}
