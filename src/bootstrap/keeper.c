/* Rank 0's side of a join, when it keeps the desk itself. */
#include "bootstrap/keeper.h"

#include "bootstrap/key.h"
#include "bootstrap/relay.h"
#include "bootstrap/visitor.h"
#include "util/text.h"

#include <malloc.h>

enum { TRIM_ABOVE = 32 };

int keeper_open(struct desk *desk, struct boot *boot, enum reach reach)
{
    int rc = desk_open(desk, boot->poller, boot->log, boot->secret, boot->settings->size,
                       reach == REACH_LOCAL);

    desk->identity.rank = boot->desk_id;
    return rc;
}

void keeper_close(struct desk *desk)
{
    bool large = desk->roster.size > TRIM_ABOVE;

    desk_close(desk);
#ifdef __GLIBC__
    /* The table lies above the desk's many small blocks, which would stay resident for good. */
    if (large)
        malloc_trim(0);
#endif
    (void)large;
}

static int seat_self(struct desk *desk, struct boot *boot)
{
    struct check_in check_in = check_in_of(boot);
    uint8_t listing[LISTING_MAX];
    struct writer writer = writer_on(listing, sizeof listing);
    int rc =
        boot_make_card(boot, desk->identity.features & DESK_LOCAL ? REACH_LOCAL : REACH_ANYWHERE);

    if (rc < 0)
        return rc;
    put_listing(&writer, &(struct listing){.card = reader_on(boot->card, boot->card_size)});
    check_in.listing = reader_of(&writer);
    return roster_seat(&desk->roster, &check_in, clock_now());
}

static int explain_failure(const struct desk *desk, const struct boot *boot)
{
    const struct listener *listener = &desk->listener;
    char release[ERROR_MAX / 2] = "";

    if (listener->wrong_releases)
        text_append(release, sizeof release,
                    ". A process that runs wireup %s was refused, since this one runs %s",
                    release_name(listener->last_wrong_release).text,
                    release_name(release_number()).text);
    int rc = fail(desk->roster.error, "%s%s%s", desk->roster.why, release,
                  listener->wrong_keys ? ". A process with another key was refused" : "");
    if (listener->wrong_keys)
        key_add_advice(boot);
    return rc;
}

int keeper_serve(struct desk *desk, struct boot *boot)
{
    struct roster *roster = &desk->roster;
    int rc = seat_self(desk, boot);

    if (rc < 0)
        return rc;
    desk_update(desk);
    while (roster->state == ROSTER_GATHERING)
        poller_run(boot->poller, NEVER);
    boot->rank = 0;
    boot->table = roster->table; /* borrowed, until the desk has finished with it */
    roster_release(roster, 0);
    desk_update(desk);
    if (roster->state == ROSTER_COMPLETE)
        relay_pass_on(boot, &desk->identity);
    while (!desk->finished)
        poller_run(boot->poller, NEVER);
    roster->table = (struct table){0};
    return roster->state == ROSTER_COMPLETE ? 0 : explain_failure(desk, boot);
}
