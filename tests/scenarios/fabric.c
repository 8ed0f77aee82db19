/* Ranks for what is special about the fabric transport. They do not link libfabric. */
#include "support/case.h"

/* The runner has sent an empty message between every pair. */
CASE(touch_all)
{
    for (int rank = 0; rank < ranks; rank++)
        if (rank != me)
            SAME_TEXT(wu_peer_info(job, rank, "transport"), "fabric");
}

static void on_signal(int number)
{
    _exit(128 + number);
}

static int count_variables(void)
{
    int count = 0;

    for (char **variable = environ; *variable; variable++)
        count += strncmp(*variable, "FI_", 3) == 0;
    return count;
}

CASE(keep_handlers_and_variables, .ranks = 2, .start = NOT_JOINED)
{
    CHECK(signal(SIGTERM, on_signal) != SIG_ERR && signal(SIGINT, SIG_IGN) != SIG_ERR);
    struct process_state before = process_state();
    int variables = count_variables();

    join();
    connect_all();
    talk_with(1 - me);
    for (int has_left = 0; has_left < 2; has_left++) {
        struct process_state state = process_state();
        CHECK(!memcmp(state.handlers, before.handlers, sizeof state.handlers));
        CHECK(!memcmp(state.blocked, before.blocked, sizeof state.blocked));
        EQUAL(count_variables(), variables);
        leave();
    }
}
