/* Leaves a pair exactly one control link. Once a link is chosen no other is open, so an event need
 * not say which link it concerns. */
#include "peer/crossing.h"

#include <assert.h>

static unsigned dial_if_needed(struct crossing *crossing)
{
    if (!crossing->wanted || crossing->dialing || crossing->chosen || crossing->held ||
        crossing->over)
        return 0;
    crossing->dialing = true;
    return CROSSING_DIAL;
}

unsigned crossing_want(struct crossing *crossing)
{
    crossing->wanted = true;
    return dial_if_needed(crossing);
}

unsigned crossing_dial_failed(struct crossing *crossing, bool for_good)
{
    assert(crossing->dialing);
    crossing->dialing = false;
    return for_good ? CROSSING_FAIL : dial_if_needed(crossing);
}

unsigned crossing_link_up(struct crossing *crossing)
{
    if (crossing->over || crossing->chosen)
        return CROSSING_DROP;
    /* An unfinished dial has sent no proof, so the other rank cannot have chosen it. */
    crossing->dialing = false;
    if (!crossing->is_lower) {
        crossing->held++;
        return CROSSING_STOP_DIAL;
    }
    crossing->chosen = true;
    return CROSSING_STOP_DIAL | CROSSING_CHOOSE | CROSSING_SPEAK;
}

unsigned crossing_link_spoke(struct crossing *crossing)
{
    bool was_chosen = crossing->chosen;

    assert(crossing->chosen || crossing->held);
    crossing->chosen = crossing->heard = true;
    crossing->held = 0;
    return was_chosen ? 0 : CROSSING_CHOOSE;
}

unsigned crossing_link_down(struct crossing *crossing)
{
    assert(crossing->chosen || crossing->held);
    if (crossing->heard)
        return CROSSING_FAIL;
    if (crossing->chosen)
        crossing->chosen = false;
    else
        crossing->held--;
    return dial_if_needed(crossing);
}

void crossing_end(struct crossing *crossing)
{
    *crossing = (struct crossing){.is_lower = crossing->is_lower, .over = true};
}
