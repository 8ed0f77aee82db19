/* A rank that exits without wu_leave. */
#include "support/case.h"

CASE(sends_that_have_ended_outlive_an_exit, .ranks = 2, .parts = true,
     .setting = "peer_timeout=600")
{
    enum { SMALL_SENDS = 15 };

    if (me == 1) {
        send_payload(0, SMALL_SENDS, LARGE);
        for (int tag = 0; tag < SMALL_SENDS; tag++)
            send_payload(0, tag, SMALL);
        mark("exiting");
        exit(0);
    }
    recv_payload(1, SMALL_SENDS, LARGE);
    await_mark("exiting");
    serve_until_state(1, "failed");
    for (int tag = 0; tag < SMALL_SENDS; tag++)
        recv_payload(1, tag, SMALL);
}
