/* The head of a launcher whose ranks are on several hosts. */
#include "bootstrap/head.h"

#include "bootstrap/roster.h"
#include "util/text.h"

#include <stdlib.h>

struct head {
    struct poller *poller;
    struct launch_link link;
    struct roster roster;
    struct timer timer;
    uint32_t outcomes;
    char token[LAUNCH_TOKEN_SIZE];
};

int head_open(struct poller *poller, int size, struct launch_link link, struct head **out)
{
    struct head *head = calloc(1, sizeof *head);
    int rc = head ? launch_make_token(head->token) : fail_memory("the launcher");

    if (rc < 0 || (rc = roster_open(&head->roster, size)) < 0) {
        free(head);
        return rc;
    }
    head->poller = poller;
    head->link = link;
    *out = head;
    return 0;
}

void head_close(struct head *head)
{
    if (!head)
        return;
    timer_stop(&head->timer);
    roster_close(&head->roster);
    free(head);
}

const char *head_token(const struct head *head)
{
    return head->token;
}

static void announce(struct head *head)
{
    const struct roster *roster = &head->roster;
    struct reader body = roster->error ? reader_on_text(roster->why)
                                       : reader_on(roster->table.bytes, roster->table.length);
    struct writer writer = writer_on(malloc(4 + body.left), 4 + body.left);
    uint8_t no_memory[4] = {ENOMEM};

    if (!writer.start) {
        head->link.send(head->link.arg, no_memory, sizeof no_memory);
        return;
    }
    put_number(&writer, (uint64_t)roster->error, 4);
    put_bytes(&writer, body.at, body.left);
    head->link.send(head->link.arg, writer.start, writer.size);
    free(writer.start);
}

static void update(struct timer *timer)
{
    struct head *head = container_of(timer, struct head, timer);
    struct roster *roster = &head->roster;

    timer_stop(timer);
    if (roster_decide(roster, clock_now())) {
        head->outcomes++;
        announce(head);
        roster_reset(roster);
    } else if (roster->seated) {
        timer_start(head->poller, timer, roster->deadline - clock_now(), update);
    }
}

void head_rank_ended(struct head *head, int rank, const char *how)
{
    roster_note_ended(&head->roster, rank, how);
    update(&head->timer);
}

static void take_ended(struct roster *roster, struct reader *reader)
{
    int rank = get_int(reader);
    char how[ERROR_MAX];

    text_from_bytes(how, sizeof how, reader->at, reader->left);
    reader->bad |= rank < 0 || rank >= roster->size;
    if (!reader->bad)
        roster_note_ended(roster, rank, how);
}

int head_receive(struct head *head, const void *bytes, size_t size)
{
    struct reader reader = reader_on(bytes, size);
    enum report report = (enum report)get_number(&reader, 1);
    /* One that crossed an outcome is for a join that is over, as its branch has since learnt. */
    bool current = get_number(&reader, 4) == head->outcomes;
    struct roster *roster = &head->roster;
    uint8_t ticket[TICKET_SIZE];

    if (report == REPORT_CHECK_IN) {
        struct check_in check_in = get_check_in(&reader);
        if (current && !reader.bad)
            roster_seat(roster, &check_in, clock_now());
    } else if (report == REPORT_HUNG_UP) {
        get_bytes(&reader, ticket, sizeof ticket);
        int seat = current ? roster_find(roster, ticket, -1) : -1;
        if (seat >= 0)
            roster_release(roster, seat);
    } else if (report == REPORT_ENDED) {
        take_ended(roster, &reader);
    } else {
        reader.bad = true;
    }
    update(&head->timer);
    return reader.bad ? fail(EPROTO, "a host's report on the join is malformed") : 0;
}
