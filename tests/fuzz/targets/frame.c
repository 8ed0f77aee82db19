/* Frames on a link: those that choose a transport, and then those of the tcp transport, among the
 * job's own calls. */
#include "stage.h"

#include <unistd.h>

enum { IS_HIGHER = 1, CHOOSES = 2, SMALL_PIECES = 4 };
enum { CALL, FRAME, FRAME_WITH_BYTES, BYTES, DISCARD, STEPS };

static void play(struct stage *stage, unsigned step, struct reader *input)
{
    if (step == CALL) {
        stage_call(stage, input);
    } else if (step == FRAME) {
        struct frame frame = get_frame(input);
        stage_say(stage, frame, NULL, frame.length);
    } else if (step == FRAME_WITH_BYTES) {
        struct frame frame = get_frame(input);
        struct reader payload = get_piece(input);
        stage_say(stage, frame, payload.at, payload.left);
    } else if (step == BYTES) {
        struct reader bytes = get_piece(input);
        send(stage->link, bytes.at, bytes.left, 0);
    } else {
        stage_discard_output(stage);
    }
}

TARGET(frame)
{
    unsigned flags = get_byte(&input);
    struct stage stage;

    stage_open(&stage, (flags & IS_HIGHER) != 0,
               flags & CHOOSES ? "transports=shm,tcp" : "transports=tcp",
               flags & SMALL_PIECES ? "max_transfer=1024" : NULL);
    if (!(flags & CHOOSES))
        stage_connect(&stage, TRANSPORT_TCP);
    stage_open_regions(&stage);
    while (input.left)
        play(&stage, get_byte(&input) % STEPS, &input);
    stage_close(&stage);
}
