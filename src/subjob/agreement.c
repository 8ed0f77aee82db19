/* The steps of the agreement that agreement.h describes. */
#include "subjob/agreement.h"

#include <string.h>

static void rank_set_add(uint8_t *set, int rank)
{
    set[rank / 8] |= (uint8_t)(1U << rank % 8);
}

static void rank_set_remove(uint8_t *set, int rank)
{
    set[rank / 8] &= (uint8_t) ~(1U << rank % 8);
}

static bool is_coordinator(const struct agreement *agreement)
{
    return agreement->coordinator == agreement->rank;
}

static void exchange(struct agreement *agreement, int other)
{
    bool is_from_coordinator =
        agreement->message == AGREE_PROPOSE || agreement->message == AGREE_COMMIT;

    agreement->other = other;
    agreement->action =
        is_from_coordinator == is_coordinator(agreement) ? AGREEMENT_SEND : AGREEMENT_RECEIVE;
}

/* Each message goes to or comes from all followers, in order, before the next one does. */
static void turn_to_next_follower(struct agreement *agreement)
{
    for (int rank = agreement->other + 1;; rank = agreement->rank + 1) {
        for (; rank < agreement->size; rank++) {
            if (rank_set_has(agreement->followers, rank)) {
                exchange(agreement, rank);
                return;
            }
        }
        if (agreement->message == AGREE_COMMIT) {
            agreement->action = AGREEMENT_DECIDE;
            return;
        }
        agreement->message++;
        if (!agreement->has_proposal) {
            memcpy(agreement->proposal, agreement->followers, rank_set_size(agreement->size));
            rank_set_add(agreement->proposal, agreement->rank);
            agreement->has_proposal = true;
            agreement->other = agreement->rank;
            agreement->action = AGREEMENT_ACCEPT;
            return;
        }
    }
}

static void change_coordinator(struct agreement *agreement, int coordinator)
{
    agreement->coordinator = coordinator;
    agreement->message = AGREE_HERE;
    if (!is_coordinator(agreement)) {
        exchange(agreement, coordinator);
        return;
    }
    for (int rank = coordinator + 1; rank < agreement->size; rank++)
        rank_set_add(agreement->followers, rank);
    agreement->other = coordinator;
    turn_to_next_follower(agreement);
}

void agreement_start(struct agreement *agreement, int rank, int size, uint8_t *sets)
{
    memset(sets, 0, 2 * rank_set_size(size));
    *agreement = (struct agreement){
        .rank = rank, .size = size, .proposal = sets, .followers = sets + rank_set_size(size)};
    change_coordinator(agreement, 0);
}

void agreement_advance(struct agreement *agreement)
{
    if (is_coordinator(agreement)) {
        turn_to_next_follower(agreement);
    } else if (agreement->message == AGREE_COMMIT) {
        agreement->action = AGREEMENT_DECIDE;
    } else if (agreement->message == AGREE_PROPOSE && agreement->action == AGREEMENT_RECEIVE) {
        agreement->has_proposal = true;
        agreement->action = AGREEMENT_ACCEPT;
    } else {
        agreement->message++;
        exchange(agreement, agreement->coordinator);
    }
}

void agreement_other_is_gone(struct agreement *agreement)
{
    if (is_coordinator(agreement)) {
        rank_set_remove(agreement->followers, agreement->other);
        turn_to_next_follower(agreement);
    } else {
        change_coordinator(agreement, agreement->coordinator + 1);
    }
}
