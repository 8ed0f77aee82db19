/* Who has come to a join. */
#include "bootstrap/roster.h"

#include "util/clock.h"
#include "util/settings.h"
#include "util/text.h"

#include <stdlib.h>

void put_check_in(struct writer *writer, const struct check_in *check_in)
{
    put_number(writer, (uint32_t)check_in->rank, 4);
    put_number(writer, (uint32_t)check_in->size, 4);
    put_number(writer, (uint32_t)check_in->min_size, 4);
    put_number(writer, (uint32_t)check_in->seat, 4);
    put_number(writer, (uint64_t)(later(check_in->patience, 0) / MILLISECOND), 5);
    put_number(writer, check_in->has_table, 1);
    put_bytes(writer, check_in->ticket, TICKET_SIZE);
    put_bytes(writer, check_in->key_print, SIGNATURE_SIZE);
    put_sized(writer, check_in->listing.at, check_in->listing.left, 2);
}

struct check_in get_check_in(struct reader *reader)
{
    struct check_in check_in;

    check_in.rank = get_int(reader);
    check_in.size = get_int(reader);
    check_in.min_size = get_int(reader);
    check_in.seat = get_int(reader);
    check_in.patience = (int64_t)get_number(reader, 5) * MILLISECOND;
    check_in.has_table = get_number(reader, 1);
    get_bytes(reader, check_in.ticket, TICKET_SIZE);
    get_bytes(reader, check_in.key_print, SIGNATURE_SIZE);
    check_in.listing = get_sized(reader, 2);

    struct reader listing = check_in.listing;
    reader->bad |= !get_listing(&listing).card.left || listing.bad || listing.left ||
                   (check_in.rank < 0 && check_in.rank != RANK_AUTO) || check_in.min_size < 0;
    return check_in;
}

int roster_open(struct roster *roster, int size)
{
    *roster = (struct roster){.deadline = NEVER};
    roster->seats = calloc((size_t)size, sizeof *roster->seats);
    if (!roster->seats)
        return fail_memory("the list of ranks");
    roster->size = size;
    return 0;
}

static void empty_seat(struct seat *seat)
{
    free(seat->listing);
    *seat = (struct seat){.ended = seat->ended};
}

void roster_reset(struct roster *roster)
{
    for (int i = 0; i < roster->size; i++)
        empty_seat(&roster->seats[i]);
    table_free(&roster->table);
    roster->state = ROSTER_GATHERING;
    roster->seated = roster->told = roster->first_empty = roster->min_size = 0;
    roster->deadline = NEVER;
}

void roster_close(struct roster *roster)
{
    roster_reset(roster);
    for (int i = 0; i < roster->size; i++)
        free(roster->seats[i].ended);
    free(roster->seats);
    *roster = (struct roster){0};
}

static bool holds(const struct seat *seat, const uint8_t ticket[TICKET_SIZE])
{
    return seat->listing && memcmp(seat->ticket, ticket, TICKET_SIZE) == 0;
}

int roster_find(const struct roster *roster, const uint8_t ticket[TICKET_SIZE], int guess)
{
    if (guess >= 0 && guess < roster->size && holds(&roster->seats[guess], ticket))
        return guess;
    for (int i = 0; i < roster->size; i++)
        if (holds(&roster->seats[i], ticket))
            return i;
    return -1;
}

static int empty_place(struct roster *roster)
{
    for (; roster->first_empty < roster->size; roster->first_empty++)
        if (!roster->seats[roster->first_empty].listing &&
            !roster->seats[roster->first_empty].ended)
            return roster->first_empty;
    return fail(EADDRINUSE, "all %d ranks of the job are taken", roster->size);
}

static int choose_place(struct roster *roster, const struct check_in *check_in)
{
    if (check_in->size && check_in->size != roster->size)
        return fail(EINVAL, "this process has size=%d, but the root has size=%d: make them equal",
                    check_in->size, roster->size);
    if (check_in->rank >= roster->size)
        return fail(EINVAL, "this process has rank=%d, but the root has size=%d", check_in->rank,
                    roster->size);
    if (check_in->rank == RANK_AUTO)
        return empty_place(roster);

    struct seat *seat = &roster->seats[check_in->rank];
    if (seat->ended)
        return fail(EADDRINUSE, "the launcher has seen rank %d end: it %s", check_in->rank,
                    seat->ended);
    if (seat->listing && !seat->automatic)
        return fail(EADDRINUSE,
                    "rank %d is already taken by another process: give each of the %d its own "
                    "rank, or rank=auto",
                    check_in->rank, roster->size);
    int other = seat->listing ? empty_place(roster) : check_in->rank;
    if (other < 0)
        return other;
    if (other != check_in->rank) {
        roster->seats[other] = *seat;
        *seat = (struct seat){0};
    }
    return check_in->rank;
}

int roster_seat(struct roster *roster, const struct check_in *check_in, int64_t now)
{
    int guess = check_in->rank >= 0 ? check_in->rank : check_in->seat;
    int place = roster_find(roster, check_in->ticket, guess);

    if (place >= 0)
        return place;
    if (roster->state != ROSTER_GATHERING || check_in->has_table)
        return -EAGAIN;
    uint8_t *listing = malloc(check_in->listing.left);
    place = listing ? choose_place(roster, check_in) : fail_memory("a card at the root");
    if (place < 0) {
        free(listing);
        return place;
    }
    struct seat *seat = &roster->seats[place];
    seat->listing = memcpy(listing, check_in->listing.at, check_in->listing.left);
    seat->listing_size = check_in->listing.left;
    seat->automatic = check_in->rank == RANK_AUTO;
    memcpy(seat->ticket, check_in->ticket, TICKET_SIZE);
    memcpy(seat->key_print, check_in->key_print, SIGNATURE_SIZE);
    /* The first to come is rank 0 itself, unless a launcher is the root. */
    if (roster->seated++ == 0)
        roster->min_size = check_in->min_size ? check_in->min_size : roster->size;
    roster->deadline = earlier(roster->deadline, now + check_in->patience);
    return place;
}

void roster_release(struct roster *roster, int place)
{
    struct seat *seat = &roster->seats[place];

    if (!seat->listing)
        return;
    if (roster->state != ROSTER_GATHERING) {
        roster->told += !seat->told;
        seat->told = true;
        return;
    }
    empty_seat(seat);
    roster->first_empty = (int)earlier(roster->first_empty, place);
    if (--roster->seated == 0)
        roster->deadline = NEVER;
}

void roster_note_ended(struct roster *roster, int rank, const char *how)
{
    struct seat *seat = &roster->seats[rank];

    roster_release(roster, rank);
    if (!seat->ended && (seat->ended = strdup(how)) && roster->ended++ == 0)
        roster->first_ended = rank;
}

static bool is_missing(const void *roster, int rank)
{
    return !((const struct roster *)roster)->seats[rank].listing;
}

static struct reader listing_of(const void *roster, int rank)
{
    const struct seat *seat = &((const struct roster *)roster)->seats[rank];

    return reader_on(seat->listing, seat->listing_size);
}

struct key_holders {
    const struct roster *roster;
    const uint8_t *usual;
};

static bool has_other_key(const void *arg, int rank)
{
    const struct key_holders *holders = arg;
    const struct seat *seat = &holders->roster->seats[rank];

    return seat->listing && memcmp(seat->key_print, holders->usual, SIGNATURE_SIZE) != 0;
}

/* A launcher admits ranks by its own secret, so their `key` settings are compared here. */
static int check_keys(const struct roster *roster)
{
    struct key_holders holders = {.roster = roster};
    char ranks[ERROR_MAX / 2] = "";
    int votes = 0;

    for (int rank = roster->size - 1; rank >= 0; rank--) { /* a majority vote in one pass */
        if (is_missing(roster, rank))
            continue;
        if (votes == 0)
            holders.usual = roster->seats[rank].key_print;
        votes += has_other_key(&holders, rank) ? -1 : 1;
    }
    int count = text_append_ranks(ranks, sizeof ranks, roster->size, has_other_key, &holders);
    if (count == 0)
        return 0;
    return fail(EACCES, "the key of rank%s %s differs from the others': give all the same key",
                count > 1 ? "s" : "", ranks);
}

static int name_the_missing(const struct roster *roster)
{
    char ranks[ERROR_MAX / 2] = "", need[48] = "";
    int count = text_append_ranks(ranks, sizeof ranks, roster->size, is_missing, roster);

    if (roster->min_size < roster->size)
        text_append(need, sizeof need, ", and min_size is %d", roster->min_size);
    if (roster->size - roster->ended <
        roster->min_size) /* later ones may have ended because of it */
        return fail(ECONNRESET, "rank %d %s without joining: every rank must call wu_join%s",
                    roster->first_ended, roster->seats[roster->first_ended].ended, need);
    return fail(ETIMEDOUT,
                "missing rank%s %s: only %d of %d came within join_timeout%s. Check that all were "
                "started with the same settings, and that no firewall keeps them from the root, or "
                "raise join_timeout",
                count > 1 ? "s" : "", ranks, roster->seated, roster->size, need);
}

static void conclude(struct roster *roster, int rc)
{
    roster->state = rc < 0 ? ROSTER_FAILED : ROSTER_COMPLETE;
    roster->error = -rc;
    text_copy(roster->why, sizeof roster->why, rc < 0 ? error_text() : "");
}

void roster_adopt(struct roster *roster, int error, struct reader body)
{
    uint8_t *bytes = error ? NULL : malloc(body.left + 1);
    char why[ERROR_MAX];

    text_from_bytes(why, sizeof why, body.at, error ? body.left : 0);
    if (bytes)
        conclude(roster,
                 table_parse(&roster->table, memcpy(bytes, body.at, body.left), body.left, false));
    else
        conclude(roster, error ? fail(error, "%s", *why ? why : strerror(error))
                               : fail_memory("the table of ranks"));
}

bool roster_decide(struct roster *roster, int64_t now)
{
    int possible = roster->size - roster->ended;
    uint8_t job_id[JOB_ID_SIZE];

    if (roster->state != ROSTER_GATHERING || roster->seated == 0 ||
        (roster->seated < possible && possible >= roster->min_size && now < roster->deadline))
        return false;
    int rc = roster->seated < roster->min_size ? name_the_missing(roster) : check_keys(roster);
    secret_random(job_id, sizeof job_id);
    conclude(roster,
             rc < 0 ? rc : table_build(&roster->table, job_id, roster->size, listing_of, roster));
    return true;
}
