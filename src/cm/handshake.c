/* The handshake by which two clients of one name connect. */
#include "cm/handshake.h"

static bool may_go_on(const struct cm_handshake *handshake, bool accepts)
{
    switch (handshake->step) {
    case CM_STEP_NONE:
        return handshake->wanted || (accepts && handshake->received == CM_MSG_OFFER);
    case CM_STEP_OFFER:
        return handshake->received >= CM_MSG_OFFER;
    case CM_STEP_CREATE:
        return handshake->created;
    case CM_STEP_HELLO:
        return handshake->received >= CM_MSG_HELLO;
    case CM_STEP_ACTIVATE:
        return handshake->activated;
    case CM_STEP_READY:
        return handshake->received == CM_MSG_READY;
    default:
        return false;
    }
}

enum cm_step cm_handshake_next(struct cm_handshake *handshake, bool accepts)
{
    return handshake->received != CM_MSG_CLOSE && may_go_on(handshake, accepts) ? ++handshake->step
                                                                                : CM_STEP_NONE;
}

static bool is_in_order(const struct cm_handshake *handshake, enum cm_message_type type)
{
    switch (type) {
    case CM_MSG_OFFER:
        return !handshake->received;
    case CM_MSG_HELLO:
        return handshake->received == CM_MSG_OFFER && handshake->step >= CM_STEP_CREATE;
    case CM_MSG_READY:
        return handshake->received == CM_MSG_HELLO && handshake->step >= CM_STEP_HELLO;
    case CM_MSG_NOTE:
        return handshake->step >= CM_STEP_CREATE;
    case CM_MSG_CLOSE:
        return handshake->received || handshake->step;
    default:
        return false;
    }
}

enum cm_validity cm_handshake_receive(struct cm_handshake *handshake, enum cm_message_type type)
{
    if (handshake->echoes_due) {
        handshake->echoes_due -= type == CM_MSG_CLOSE;
        return CM_STALE;
    }
    if (!is_in_order(handshake, type))
        return CM_INVALID;
    if (type != CM_MSG_NOTE)
        handshake->received = type;
    return CM_VALID;
}

bool cm_handshake_end(struct cm_handshake *handshake, bool offer_sent)
{
    bool is_known = offer_sent || handshake->received;

    *handshake = (struct cm_handshake){
        .echoes_due = handshake->echoes_due + (is_known && handshake->received != CM_MSG_CLOSE)};
    return is_known;
}
