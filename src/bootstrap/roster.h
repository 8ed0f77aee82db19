/* Who has come to a join, and whether it is over. It does no I/O. */
#ifndef WIREUP_BOOTSTRAP_ROSTER_H
#define WIREUP_BOOTSTRAP_ROSTER_H

#include "bootstrap/table.h"
#include "util/error.h"
#include "util/secret.h"

enum { TICKET_SIZE = 16, CHECK_IN_MAX = LISTING_MAX + 128 };

/* What a rank says at each visit to the root. */
struct check_in {
    int rank;           /* or RANK_AUTO */
    int size, min_size; /* 0: unset */
    int seat;           /* from an earlier visit, or -1 */
    int64_t patience;   /* until its join_timeout */
    bool has_table;
    uint8_t ticket[TICKET_SIZE]; /* random: tells a second visit from a second process */
    uint8_t key_print[SIGNATURE_SIZE];
    struct reader listing;
};

void put_check_in(struct writer *writer, const struct check_in *check_in);
struct check_in get_check_in(struct reader *reader);

struct seat {
    uint8_t *listing; /* NULL while empty */
    size_t listing_size;
    uint8_t ticket[TICKET_SIZE], key_print[SIGNATURE_SIZE];
    bool automatic; /* gives way to a rank that asks for this number */
    bool told;      /* it has the outcome */
    char *ended;    /* how its process ended, if the launcher has seen that */
};

enum roster_state { ROSTER_GATHERING, ROSTER_COMPLETE, ROSTER_FAILED };

struct roster {
    enum roster_state state;
    int size, min_size;
    struct seat *seats;
    int seated, told, ended, first_ended, first_empty;
    int64_t deadline;   /* the earliest of all ranks', so that all get one outcome */
    struct table table; /* when complete */
    int error;          /* when failed, with `why` */
    char why[ERROR_MAX];
};

int roster_open(struct roster *roster, int size);
void roster_close(struct roster *roster);

/* Empties it for another join of the same processes. */
void roster_reset(struct roster *roster);

/* The seat that holds this ticket, or -1. */
int roster_find(const struct roster *roster, const uint8_t ticket[TICKET_SIZE], int guess);

/* Returns the seat; -EAGAIN if it is too late for this join; or a refusal, with text. */
int roster_seat(struct roster *roster, const struct check_in *check_in, int64_t now);

/* The rank hung up or ended. While gathering, that frees its seat. */
void roster_release(struct roster *roster, int place);
void roster_note_ended(struct roster *roster, int rank, const char *how);

/* Leaves ROSTER_GATHERING if the outcome is settled, and returns whether it did. */
bool roster_decide(struct roster *roster, int64_t now);

/* Takes an outcome that was decided elsewhere: an errno and its text, or 0 and the table. */
void roster_adopt(struct roster *roster, int error, struct reader body);

#endif
