/* Most providers move nothing while a rank computes, so a plain timer would blame the network for
 * that. A vigil asks over the control link instead, and counts one beat for each answer. */
#include "ofi/cm/manager.h"

#define BEAT (100 * MILLISECOND)
#define LONGEST_HANDSHAKE (10 * SECOND)

enum { NOTE_ASK = 1, NOTE_ANSWER };

static void say(struct tie *tie, unsigned note)
{
    uint8_t byte;
    struct writer writer = writer_on(&byte, 1);

    put_number(&writer, note, 1);
    tie_note(tie, &writer);
}

static void on_beat(struct timer *timer)
{
    struct bond *bond = container_of(timer, struct bond, vigil.timer);
    struct vigil *vigil = &bond->vigil;

    if (!vigil->goes_on(vigil->arg))
        return;
    if (vigil->waited < vigil->limit) {
        vigil->asked = true;
        say(bond->tie, NOTE_ASK);
        return;
    }
    tie_fail(bond->tie, fail(ETIMEDOUT,
                             "on rank %d, %s %s in %g s, though rank %d answers on its control "
                             "link. A firewall may be in the way, or the provider may be on the "
                             "wrong network: set interfaces or device",
                             bond->tie->broker->rank, bond->tie->method, vigil->failure,
                             in_seconds(vigil->limit), bond->tie->rank));
}

static void await_beat(struct tie *tie)
{
    struct bond *bond = tie->state;

    timer_start(&tie->broker->engine->poller, &bond->vigil.timer, BEAT, on_beat);
}

void vigil_start(struct tie *tie, int64_t limit, const char *failure, bool (*goes_on)(void *arg),
                 void *arg)
{
    struct vigil *vigil = &((struct bond *)tie->state)->vigil;

    vigil->goes_on = goes_on;
    vigil->arg = arg;
    vigil->failure = failure;
    vigil->limit = limit;
    vigil->waited = 0;
    if (!vigil->asked && !timer_running(&vigil->timer))
        await_beat(tie);
}

void vigil_renew(struct tie *tie)
{
    ((struct bond *)tie->state)->vigil.waited = 0;
}

int64_t vigil_handshake_limit(const struct tie *tie)
{
    return earlier(later(tie->broker->settings->peer_timeout, SECOND), LONGEST_HANDSHAKE);
}

int vigil_note(struct tie *tie, struct reader note)
{
    struct vigil *vigil = &((struct bond *)tie->state)->vigil;

    if (get_number(&note, 1) == NOTE_ASK) {
        say(tie, NOTE_ANSWER);
    } else if (vigil->asked) {
        vigil->asked = false;
        vigil->waited += BEAT;
        await_beat(tie);
    }
    return 0;
}
