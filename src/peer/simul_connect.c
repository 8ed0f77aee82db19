/* Leaves a pair exactly one control link. Once a link is chosen no other is open, so an event need
 * not say which link it concerns. */
#include "peer/simul_connect.h"

#include <assert.h>

static unsigned dial_if_needed(struct simul_connect *connect)
{
    if (!connect->wanted || connect->dialing || connect->chosen || connect->held || connect->over)
        return 0;
    connect->dialing = true;
    return SIMUL_DIAL;
}

unsigned simul_connect_want(struct simul_connect *connect)
{
    connect->wanted = true;
    return dial_if_needed(connect);
}

unsigned simul_connect_dial_failed(struct simul_connect *connect, bool for_good)
{
    assert(connect->dialing);
    connect->dialing = false;
    return for_good ? SIMUL_FAIL : dial_if_needed(connect);
}

unsigned simul_connect_link_up(struct simul_connect *connect)
{
    if (connect->over || connect->chosen)
        return SIMUL_DROP;
    /* An unfinished dial has sent no proof, so the other rank cannot have chosen it. */
    connect->dialing = false;
    if (!connect->is_lower) {
        connect->held++;
        return SIMUL_STOP_DIAL;
    }
    connect->chosen = true;
    return SIMUL_STOP_DIAL | SIMUL_CHOOSE | SIMUL_SEND_FIRST;
}

unsigned simul_connect_frame_came(struct simul_connect *connect)
{
    bool was_chosen = connect->chosen;

    assert(connect->chosen || connect->held);
    connect->chosen = connect->has_received = true;
    connect->held = 0;
    return was_chosen ? 0 : SIMUL_CHOOSE;
}

unsigned simul_connect_link_down(struct simul_connect *connect)
{
    assert(connect->chosen || connect->held);
    if (connect->has_received)
        return SIMUL_FAIL;
    if (connect->chosen)
        connect->chosen = false;
    else
        connect->held--;
    return dial_if_needed(connect);
}

void simul_connect_end(struct simul_connect *connect)
{
    *connect = (struct simul_connect){.is_lower = connect->is_lower, .over = true};
}
