/* The processes of this host that share something, counted by their locks on one file, so that one
 * which dies drops out by itself. They take turns, and pass on a note of one byte. */
#ifndef WIREUP_PROVIDERS_VERBS_CM_SHARERS_H
#define WIREUP_PROVIDERS_VERBS_CM_SHARERS_H

#include "util/util.h"

struct sharers {
    char path[96];
    int fd;
    uint8_t note; /* 0 at first. It outlives a last sharer that died */
};

/* Becomes a sharer, and takes a turn. */
int sharers_enter(struct sharers *sharers, const char *name);

/* Waits for the turn, and reads the note. */
int sharers_take_turn(struct sharers *sharers);
void sharers_end_turn(struct sharers *sharers);

/* These two are for a turn. */
void sharers_write_note(struct sharers *sharers, uint8_t note);
bool sharers_alone(const struct sharers *sharers);

/* Ends any turn. `remove` is for one who has the turn and is alone. */
void sharers_exit(struct sharers *sharers, bool remove);

#endif
