/* Carries the launcher's standard input to rank 0 on another host, one piece at a time.
 *
 * Whatever rank 0 does not read belongs to the next reader of that input, such as a shell loop. So
 * the launcher sends a copy of each piece, and consumes only as much as rank 0 has read. */
#ifndef WIREUP_CLI_LAUNCH_REMOTE_INPUT_H
#define WIREUP_CLI_LAUNCH_REMOTE_INPUT_H

#include "launch/remote/wire.h"

enum { INPUT_PIECE = 64 * KIB };

/* The launcher's end. All zeros is a closed one, here and below. */
struct feed {
    struct wire *wire;
    struct watch watch;
    struct timer retry;
    size_t peeked; /* bytes that were sent, and are still in the input */
};

/* Sends one piece, as soon as there is one. */
void feed_more(struct feed *feed, struct wire *wire);

/* Rank 0 has read this many more bytes. */
void feed_consume(struct feed *feed, size_t size);
void feed_close(struct feed *feed);

/* The agent's end. */
struct intake {
    struct wire *wire;
    int fd;
    struct watch blocked;
    uint8_t piece[INPUT_PIECE];
    struct reader rest; /* of the piece */
    size_t unreported;  /* bytes written to the pipe, and not yet reported as read */
};

/* Returns the end that the rank reads, which the caller closes, or a negative errno. */
int intake_open(struct intake *intake, struct wire *wire);
void intake_close(struct intake *intake);

/* Tells the launcher how much has been read since it was last told. */
void intake_report(struct intake *intake);

/* Returns false if the piece was not asked for. */
bool intake_take(struct intake *intake, struct reader piece);

#endif
