/* The handshake by which two clients of one name connect. */
#include "cm/dialogue.h"

static bool may_go_on(const struct dialogue *dialogue, bool answers)
{
    switch (dialogue->step) {
    case STEP_NONE:
        return dialogue->wanted || (answers && dialogue->heard == WORD_OFFER);
    case STEP_OFFER:
        return dialogue->heard >= WORD_OFFER;
    case STEP_BUILD:
        return dialogue->built;
    case STEP_HELLO:
        return dialogue->heard >= WORD_HELLO;
    case STEP_LINK:
        return dialogue->linked;
    case STEP_READY:
        return dialogue->heard == WORD_READY;
    default:
        return false;
    }
}

enum step dialogue_next(struct dialogue *dialogue, bool answers)
{
    return dialogue->heard != WORD_CLOSE && may_go_on(dialogue, answers) ? ++dialogue->step
                                                                         : STEP_NONE;
}

static bool is_in_turn(const struct dialogue *dialogue, enum word word)
{
    switch (word) {
    case WORD_OFFER:
        return !dialogue->heard;
    case WORD_HELLO:
        return dialogue->heard == WORD_OFFER && dialogue->step >= STEP_BUILD;
    case WORD_READY:
        return dialogue->heard == WORD_HELLO && dialogue->step >= STEP_HELLO;
    case WORD_NOTE:
        return dialogue->step >= STEP_BUILD;
    case WORD_CLOSE:
        return dialogue->heard || dialogue->step;
    default:
        return false;
    }
}

enum heard_as dialogue_hear(struct dialogue *dialogue, enum word word)
{
    if (dialogue->echoes_due) {
        dialogue->echoes_due -= word == WORD_CLOSE;
        return HEARD_STALE;
    }
    if (!is_in_turn(dialogue, word))
        return HEARD_JUNK;
    if (word != WORD_NOTE)
        dialogue->heard = word;
    return HEARD_NEWS;
}

bool dialogue_end(struct dialogue *dialogue, bool spoke)
{
    bool is_known = spoke || dialogue->heard;

    *dialogue = (struct dialogue){.echoes_due = dialogue->echoes_due +
                                                (is_known && dialogue->heard != WORD_CLOSE)};
    return is_known;
}
