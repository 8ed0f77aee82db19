/* The state machine by which two ranks agree on a transport. */
#include "peer/path_select.h"

#include "util/text.h"

#include <stdlib.h>

enum { ERRNO_LIMIT = 4096 };

/* The payload of all five messages. */
struct select_message {
    uint32_t serial;
    unsigned transport, tries;
    bool rdma_failed;
    int code;             /* of a DECLINE: a positive errno */
    char text[ERROR_MAX]; /* PROPOSE: the refusals so far. DECLINE: the reason */
};

void path_select_write(const struct path_select *select, struct writer *payload)
{
    const char *text = select->to_send == FRAME_PROPOSE   ? select->refusals
                       : select->to_send == FRAME_DECLINE ? error_detail(&select->failure)
                                                          : NULL;

    put_number(payload, select->serial, 4);
    put_number(payload, select->transport, 1);
    put_number(payload, (uint64_t)select->tries, 1);
    put_number(payload, select->rdma_failed, 1);
    put_number(payload, (uint64_t)-select->failure.code, 2);
    put_sized(payload, text, text ? strlen(text) : 0, 2);
}

static bool read_message(struct select_message *message, struct reader *payload)
{
    message->serial = (uint32_t)get_number(payload, 4);
    message->transport = (unsigned)get_number(payload, 1);
    message->tries = (unsigned)get_number(payload, 1);
    message->rdma_failed = get_number(payload, 1);
    int code = (int)get_number(payload, 2);
    message->code = code > 0 && code < ERRNO_LIMIT ? code : EPROTO;
    struct reader text = get_sized(payload, 2);
    text_from_bytes(message->text, sizeof message->text, text.at, text.left);
    return !payload->bad && message->transport < TRANSPORTS && message->tries < SELECT_TRIES_MAX;
}

static void set_refusals(struct path_select *select, const char *text)
{
    char *copy = *text ? strdup(text) : NULL;

    free(select->refusals);
    select->refusals = copy;
}

void path_select_note(struct path_select *select, const char *clause)
{
    char text[ERROR_MAX] = "";

    text_append(text, sizeof text, "%s%s; ", path_select_refusals(select), clause);
    set_refusals(select, text);
}

void path_select_free(struct path_select *select)
{
    set_refusals(select, "");
    error_clear(&select->failure);
}

void path_select_init(struct path_select *select, const struct settings *settings, int rank,
                      int other_rank)
{
    path_select_free(select);
    *select = (struct path_select){.settings = settings, .rank = rank, .other_rank = other_rank};
}

static bool is_lower(const struct path_select *select)
{
    return select->rank < select->other_rank;
}

struct end_name {
    char text[32];
};

static struct end_name name_of(int rank)
{
    struct end_name name = {""};

    if (rank >= 0)
        text_append(name.text, sizeof name.text, "rank %d", rank);
    else
        text_append(name.text, sizeof name.text, "the %s process",
                    rank == SELECT_LISTENER ? "listening" : "attaching");
    return name;
}

static bool allows(const struct settings *settings, unsigned transport)
{
    return memchr(settings->transports, (int)transport, (size_t)settings->transport_count);
}

static unsigned send_message(struct path_select *select, enum frame_type type)
{
    select->to_send = type;
    return SELECT_SEND;
}

static unsigned give_up(struct path_select *select, int error)
{
    select->state = SELECT_OVER;
    error_store(&select->failure, error);
    return SELECT_FAIL;
}

static unsigned reject_junk(struct path_select *select)
{
    return give_up(select, fail(EPROTO, "it sent junk on the control link"));
}

/* ---- The lower rank ---- */

static void note_refusal(struct path_select *select, int error)
{
    char clause[ERROR_MAX] = "";

    text_append(clause, sizeof clause, "no %s because %s", transport_names[select->transport],
                error_text());
    path_select_note(select, clause);
    if (select->transport == TRANSPORT_VERBS || select->transport == TRANSPORT_FABRIC) {
        select->rdma_failed |= error != -ENODEV;
        select->bad_setting |= error == -EINVAL;
    }
}

static void note_left_out(struct path_select *select, int rank)
{
    note_refusal(select,
                 fail(ENODEV, "the transports setting of %s leaves it out", name_of(rank).text));
}

/* Opens the first transport from `position` on that is worth proposing. */
static unsigned open_next(struct path_select *select)
{
    const struct settings *settings = select->settings;

    for (; select->position < settings->transport_count; select->position++) {
        select->transport = settings->transports[select->position];
        if (!(select->other_transports & 1U << select->transport)) {
            note_left_out(select, select->other_rank);
        } else if (select->transport == TRANSPORT_TCP && select->bad_setting) {
            note_refusal(select, fail(EINVAL, "it would hide that bad setting"));
        } else {
            select->state = SELECT_OPENING;
            select->other_passed = false;
            select->serial++;
            return SELECT_OPEN;
        }
    }
    /* The control link works and no device has failed, so only the setting keeps out TCP. */
    select->bad_setting |= !allows(settings, TRANSPORT_TCP) && !select->rdma_failed;
    error_set(settings->transports_given ? "%sand the transports setting of %s allows nothing else"
                                         : "%sand %s has no other transport",
              path_select_refusals(select), name_of(select->rank).text);
    return give_up(select, -EHOSTUNREACH);
}

unsigned path_select_start(struct path_select *select)
{
    select->transport = TRANSPORT_SHM;
    if (!allows(select->settings, TRANSPORT_SHM))
        note_left_out(select, select->rank);
    return open_next(select);
}

/* Only the first reason of each transport is kept: it is about the best pair of ports. */
static unsigned propose_again(struct path_select *select, int error, bool has_alternative)
{
    if (select->tries == 0)
        note_refusal(select, error);
    if (!has_alternative || ++select->tries == SELECT_TRIES_MAX) {
        select->position++;
        select->tries = 0;
    }
    return SELECT_CLOSE | open_next(select);
}

bool path_select_is_ready(const struct path_select *select)
{
    return select->state == SELECT_PASSED && select->other_passed;
}

static unsigned confirm_if_both_passed(struct path_select *select)
{
    if (!path_select_is_ready(select) || select->is_held)
        return 0;
    select->state = SELECT_OVER;
    return send_message(select, FRAME_CONFIRM) | SELECT_USE;
}

unsigned path_select_release(struct path_select *select)
{
    select->is_held = false;
    return confirm_if_both_passed(select);
}

static unsigned receive_at_lower(struct path_select *select, enum frame_type type,
                                 const struct select_message *message, bool has_alternative)
{
    bool is_accepted = select->state == SELECT_ON_TRIAL || select->state == SELECT_PASSED;

    if (message->serial < select->serial)
        return 0;
    if (type == FRAME_DECLINE && (is_accepted || select->state == SELECT_PROPOSED))
        return propose_again(select, fail(message->code, "%s", message->text), has_alternative);
    if (type == FRAME_ACCEPT && select->state == SELECT_PROPOSED) {
        select->state = SELECT_ON_TRIAL;
        return SELECT_TRY;
    }
    if (type == FRAME_PASSED && is_accepted) {
        select->other_passed = true;
        return confirm_if_both_passed(select);
    }
    return reject_junk(select);
}

/* ---- The higher rank ---- */

static unsigned decline(struct path_select *select, int error)
{
    select->state = SELECT_IDLE;
    error_store(&select->failure, error);
    return SELECT_CLOSE | send_message(select, FRAME_DECLINE);
}

static unsigned consider(struct path_select *select, const struct select_message *proposal)
{
    select->serial = proposal->serial;
    select->transport = proposal->transport;
    select->tries = (int)proposal->tries;
    select->rdma_failed = proposal->rdma_failed;
    set_refusals(select, proposal->text);
    if (allows(select->settings, proposal->transport)) {
        select->state = SELECT_OPENING;
        return SELECT_CLOSE | SELECT_OPEN;
    }
    return decline(select, fail(ENODEV, "%s does not have it", name_of(select->rank).text));
}

static unsigned receive_at_higher(struct path_select *select, enum frame_type type,
                                  const struct select_message *message)
{
    if (type == FRAME_PROPOSE && select->state != SELECT_OVER)
        return consider(select, message);
    if (type == FRAME_CONFIRM && select->state == SELECT_BROKEN)
        return give_up(select, fail(ECONNRESET, "%s", error_detail(&select->failure)));
    if (type != FRAME_CONFIRM || select->state != SELECT_PASSED)
        return reject_junk(select);
    select->state = SELECT_OVER;
    return SELECT_USE;
}

/* ---- Events at either rank ---- */

unsigned path_select_opened(struct path_select *select)
{
    if (is_lower(select)) {
        select->state = SELECT_PROPOSED;
        return send_message(select, FRAME_PROPOSE);
    }
    select->state = SELECT_ON_TRIAL;
    return send_message(select, FRAME_ACCEPT) | SELECT_TRY;
}

unsigned path_select_passed(struct path_select *select)
{
    if (select->state != SELECT_ON_TRIAL)
        return 0;
    select->state = SELECT_PASSED;
    return is_lower(select) ? confirm_if_both_passed(select) : send_message(select, FRAME_PASSED);
}

unsigned path_select_failed(struct path_select *select, int error, bool has_alternative)
{
    if (select->state == SELECT_OVER || select->state == SELECT_BROKEN)
        return 0;
    if (is_lower(select))
        return propose_again(select, error, has_alternative);
    if (select->state != SELECT_PASSED)
        return decline(select, error);
    /* The lower rank may have confirmed already, so its next message decides. */
    select->state = SELECT_BROKEN;
    error_store(&select->failure, error);
    return 0;
}

unsigned path_select_receive(struct path_select *select, enum frame_type type,
                             struct reader payload, bool has_alternative)
{
    struct select_message message;

    if (!read_message(&message, &payload))
        return reject_junk(select);
    return is_lower(select) ? receive_at_lower(select, type, &message, has_alternative)
                            : receive_at_higher(select, type, &message);
}
