/* A connection of the join. After the handshake it carries at most one letter each way. */
#ifndef WIREUP_BOOTSTRAP_POST_H
#define WIREUP_BOOTSTRAP_POST_H

#include "progress/poller.h"

enum letter_type {
    JOIN_REQUEST = 1, /* see roster.h */
    JOIN_RETRY,       /* the seat (4 bytes, or -1), and milliseconds to wait (4) */
    JOIN_REFUSED,     /* an errno (4 bytes), then text */
    JOIN_TABLE,
    JOIN_SHARED_TABLE, /* its length (4 bytes), beside a memfd */
};

struct letter {
    enum letter_type type;
    uint8_t *body;
    size_t size;
    int fd; /* negative if none */
};

enum { LETTER_HEAD_SIZE = 5, LETTER_MAX = 1 << 30 };
enum post_event { POST_SENT, POST_RECEIVED, POST_HUNG_UP, POST_BROKEN };

struct post {
    struct poller *poller; /* NULL while closed */
    struct watch watch;
    /* May close and free the post. After the last two events it must. */
    void (*event)(struct post *post, enum post_event event);
    size_t limit;
    struct letter in, out;
    size_t received, sent;
    uint8_t head[LETTER_HEAD_SIZE];
    bool lacked_memory; /* to read the letter: the fault is not the other end's */
};

/* Takes over `fd`, also on failure. A letter longer than `limit` breaks the post. */
int post_open(struct post *post, struct poller *poller, int fd, size_t limit,
              void (*event)(struct post *, enum post_event));

/* Frees what came in. Harmless on a post that is all zeros, or closed. */
void post_close(struct post *post);

/* Borrows the letter's body and descriptor until POST_SENT. */
void post_send(struct post *post, struct letter letter);

#endif
