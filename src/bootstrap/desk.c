/* The root of a join. */
#include "bootstrap/desk.h"

#include "bootstrap/post.h"
#include "net/socket.h"
#include "util/fd.h"
#include "util/memfd.h"
#include "util/text.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { RELAY_ABOVE = 32, SHARE_ABOVE = 16 * KIB };
#define STALL SECOND
#define NEXT_JOIN_PAUSE (20 * MILLISECOND)
#define VISITOR_TIMEOUT (30 * SECOND)

struct visit {
    struct list link;
    struct desk *desk;
    struct post post;
    bool local, relayed;
    enum { VISIT_NEW, VISIT_HELD, VISIT_SENT_AWAY, VISIT_TOLD } state;
    int seat;
    uint8_t ticket[TICKET_SIZE];
    uint8_t *reply;
};

int64_t desk_interval(int size)
{
    return later(100 * MILLISECOND, size * MILLISECOND / 2);
}

static void end_visit(struct visit *visit)
{
    list_remove(&visit->link);
    visit->desk->visit_count--;
    post_close(&visit->post);
    free(visit->reply);
    free(visit);
}

/* A short letter: a number and some bytes. */
static void reply(struct visit *visit, enum letter_type type, uint32_t number, const void *bytes,
                  size_t size, int fd)
{
    struct writer writer = writer_on(visit->reply, 4 + size);

    put_number(&writer, number, 4);
    put_bytes(&writer, bytes, size);
    post_send(&visit->post, (struct letter){type, writer.start, writer.size, fd});
}

static void send_away(struct visit *visit, int64_t pause)
{
    uint8_t bytes[4];
    struct writer writer = writer_on(bytes, sizeof bytes);

    put_number(&writer, (uint64_t)(pause / MILLISECOND), sizeof bytes);
    reply(visit, LETTER_COME_BACK, (uint32_t)visit->seat, bytes, sizeof bytes, -1);
    visit->state = VISIT_SENT_AWAY;
}

static void refuse(struct visit *visit, int error, const char *why)
{
    reply(visit, LETTER_REFUSAL, (uint32_t)error, why, strlen(why), -1);
}

static bool share_table(struct desk *desk)
{
    const struct table *table = &desk->roster.table;
    void *memory;

    if (desk->shared_table < 0 && table->length > SHARE_ABOVE) {
        desk->shared_table = memfd_make("wireup-table", table->length, false, &memory);
        if (desk->shared_table >= 0)
            munmap(memcpy(memory, table->bytes, table->length), table->length);
    }
    return desk->shared_table >= 0;
}

/* Sends the outcome, if there is one and it is ours to send. */
static bool tell(struct visit *visit)
{
    struct desk *desk = visit->desk;
    struct roster *roster = &desk->roster;
    struct table *table = &roster->table;

    if (roster->state == ROSTER_FAILED)
        refuse(visit, roster->error, roster->why);
    else if (roster->state == ROSTER_GATHERING || (visit->relayed && !desk->tree_stalled))
        return false;
    else if (visit->local && share_table(desk))
        reply(visit, LETTER_SHARED_TABLE, (uint32_t)table->length, NULL, 0, desk->shared_table);
    else
        post_send(&visit->post, (struct letter){LETTER_TABLE, table->bytes, table->length, -1});
    visit->state = VISIT_TOLD;
    return true;
}

static void tell_the_held(struct desk *desk)
{
    list_each(node, &desk->visits) {
        struct visit *visit = container_of(node, struct visit, link);
        if (visit->state == VISIT_HELD)
            tell(visit);
    }
}

static void end_join(struct desk *desk)
{
    list_each(node, &desk->visits) {
        struct visit *visit = container_of(node, struct visit, link);
        if (visit->state == VISIT_HELD || visit->state == VISIT_TOLD)
            end_visit(visit);
    }
    timer_stop(&desk->timer);
    fd_close(&desk->shared_table);
    desk->tree_stalled = false;
    desk->finished = !desk->repeats;
    if (desk->repeats)
        roster_reset(&desk->roster);
}

static void on_deadline(struct timer *timer)
{
    desk_update(container_of(timer, struct desk, timer));
}

static void on_patience_over(struct timer *timer)
{
    end_join(container_of(timer, struct desk, timer));
}

static void on_stall(struct timer *timer)
{
    struct desk *desk = container_of(timer, struct desk, timer);
    struct roster *roster = &desk->roster;
    /* Those who were sent away come back within this, unless they are stopped or dead. */
    int64_t patience = STALL + (DESK_INTERVALS_MAX + 2) * desk_interval(roster->size);

    if (roster->state == ROSTER_COMPLETE)
        patience = later(patience, roster->deadline - clock_now());
    desk->tree_stalled = true;
    tell_the_held(desk);
    timer_start(desk->listener.poller, timer, patience, on_patience_over);
}

void desk_update(struct desk *desk)
{
    struct roster *roster = &desk->roster;
    int64_t now = clock_now();

    if (desk->finished)
        return;
    if (!desk->seat_changed && roster_decide(roster, now))
        tell_the_held(desk);
    if (roster->state != ROSTER_GATHERING && roster->told == roster->seated)
        end_join(desk);
    else if (roster->state != ROSTER_GATHERING)
        timer_start(desk->listener.poller, &desk->timer, STALL, on_stall);
    else if (roster->seated && !desk->seat_changed)
        timer_start(desk->listener.poller, &desk->timer, roster->deadline - now, on_deadline);
}

void desk_announce(struct desk *desk)
{
    tell_the_held(desk);
    desk_update(desk);
}

/* Returns the listing, with what the ends of the connection look like from here. */
static struct reader note_translation(const struct visit *visit, struct reader given,
                                      uint8_t bytes[LISTING_MAX])
{
    struct writer writer = writer_on(bytes, LISTING_MAX);
    struct listing listing = get_listing(&given);
    struct address rank = {0}, root = {0};

    if (!visit->local) {
        socket_remote_address(visit->post.watch.fd, &rank);
        socket_local_address(visit->post.watch.fd, &root);
    }
    listing.rank_address =
        address_same_ip(&rank, &listing.rank_address) ? (struct address){0} : rank;
    listing.root_translated = root.size && !address_same_ip(&root, &listing.root_address);
    put_listing(&writer, &listing);
    return reader_of(&writer);
}

static bool take_check_in(struct visit *visit)
{
    struct desk *desk = visit->desk;
    struct roster *roster = &desk->roster;
    struct reader reader = reader_on(visit->post.in.body, visit->post.in.size);
    struct check_in check_in = get_check_in(&reader);
    uint8_t listing[LISTING_MAX];
    int seated = roster->seated;

    if (reader.bad || visit->post.in.type != LETTER_CHECK_IN)
        return false;
    memcpy(visit->ticket, check_in.ticket, TICKET_SIZE);
    check_in.listing = note_translation(visit, check_in.listing, listing);
    visit->seat = roster_seat(roster, &check_in, clock_now());
    visit->relayed = get_listing(&check_in.listing).has_relay;
    visit->state = VISIT_HELD;
    if (check_in.has_table)
        return false;
    if (visit->seat == -EAGAIN) {
        send_away(visit, NEXT_JOIN_PAUSE);
    } else if (visit->seat < 0) {
        visit->state = VISIT_SENT_AWAY;
        refuse(visit, -visit->seat, error_text());
        log_say(desk->listener.log, LOG_WARNING, "refused a process, telling it: %s", error_text());
    } else if (!tell(visit) && desk->visit_count > fd_limit() / 2) {
        send_away(visit, desk_interval(roster->size));
    }
    if (roster->seated != seated && desk->seat_changed)
        desk->seat_changed(desk, true, reader_on(visit->post.in.body, visit->post.in.size));
    if (roster->seated != seated)
        desk_update(desk);
    return true;
}

static void on_post(struct post *post, enum post_event event)
{
    struct visit *visit = container_of(post, struct visit, post);
    struct desk *desk = visit->desk;

    if (event == POST_RECEIVED && take_check_in(visit))
        return;
    /* A held rank hangs up when it dies or the tree has served it. After POST_BROKEN it returns. */
    bool released =
        (visit->state == VISIT_HELD || visit->state == VISIT_TOLD) && event != POST_BROKEN;
    int seat = released ? roster_find(&desk->roster, visit->ticket, visit->seat) : -1;
    if (seat >= 0 && desk->seat_changed && desk->roster.state == ROSTER_GATHERING)
        desk->seat_changed(desk, false, reader_on(visit->ticket, TICKET_SIZE));
    end_visit(visit);
    if (seat >= 0) {
        roster_release(&desk->roster, seat);
        desk_update(desk);
    }
}

static void on_accepted(struct listener *listener, int fd, int rank)
{
    struct desk *desk = container_of(listener, struct desk, listener);
    struct visit *visit = calloc(1, sizeof *visit);
    uint8_t *reply = malloc(4 + ERROR_MAX);
    struct address address;
    bool local = !socket_local_address(fd, &address);

    (void)rank;
    if (!local)
        socket_tune(fd, listener->peer_timeout);
    if (!visit || !reply)
        fd_close(&fd);
    if (!visit || !reply ||
        post_open(&visit->post, listener->poller, fd, CHECK_IN_MAX, on_post) < 0) {
        free(visit);
        free(reply);
        return;
    }
    visit->desk = desk;
    visit->local = local;
    visit->reply = reply;
    list_append(&desk->visits, &visit->link);
    desk->visit_count++;
}

int desk_open(struct desk *desk, struct poller *poller, const struct log *log,
              const uint8_t key[SECRET_SIZE], int size, bool local)
{
    static const struct listener_events events = {.accepted = on_accepted};

    *desk = (struct desk){
        .listener = {.poller = poller,
                     .log = log,
                     .self = &desk->identity,
                     .events = &events,
                     .peer_timeout = VISITOR_TIMEOUT},
        .identity = {.rank = NO_RANK,
                     .features = (local ? DESK_LOCAL : 0) | (size > RELAY_ABOVE ? DESK_RELAY : 0)},
        .shared_table = -1,
    };
    memcpy(desk->identity.key, key, SECRET_SIZE);
    list_init(&desk->visits);

    int rc = roster_open(&desk->roster, size);
    if (rc == 0)
        rc = listener_open(&desk->listener);
    if (rc < 0)
        roster_close(&desk->roster);
    return rc;
}

void desk_close(struct desk *desk)
{
    listener_close(&desk->listener);
    list_each(node, &desk->visits)
        end_visit(container_of(node, struct visit, link));
    timer_stop(&desk->timer);
    fd_close(&desk->shared_table);
    roster_close(&desk->roster);
}
