/* The other sides, and the control messages between us. A client and each of its servers make a
 * job of two ranks. */
#ifndef WIREUP_TOOLS_PERFTEST_PEERS_H
#define WIREUP_TOOLS_PERFTEST_PEERS_H

#include "perftest/plan.h"

#include <wireup/wireup.h>

/* What one side found in one pass. Rates are of messages a second, and times in microseconds. */
struct figures {
    double posted, arrived; /* in all, margins included */
    double messages, rate, peak;
    double least, most, median, mean, deviation, p99, p999;
};

/* Every control message is one of these. */
union note {
    struct figures figures;
    struct {
        double mtu, reads, warm_up;
    } wishes;
    double numbers[sizeof(struct figures) / sizeof(double)];
};

struct peer {
    wu_job *job;
    int rank;
    char name[300];
    const char *host; /* as on the command line */
    bool gone;        /* only while others are left */
    union note note;  /* the last that it sent */
};

extern struct peer *peers;
extern int peer_count;

#define each_peer(one)                                                     \
    for (struct peer * (one) = peers; (one) < peers + peer_count; (one)++) \
        if (!(one)->gone)

/* Says why, here and on the other sides, and exits. */
_Noreturn void give_up(enum status status, const char *format, ...) FORMATS(2, 3);

/* Waits for the other sides, and gives up unless their options agree with ours. */
void peers_meet(const struct plan *plan);
void peers_leave(void);

/* `note` may be NULL. */
void peers_tell(const union note *note);
void peers_hear(void);

/* Whether a note has come, which is then in peer->note. The end of the last peer ends us too. */
bool peer_heard(struct peer *peer, int timeout_ms);

/* Notices a peer's end, and leaves its notes for later. */
void peer_check(struct peer *peer, int timeout_ms);

/* The server comes out first, so it is polling when the client's first message arrives. */
void peers_start_together(const struct plan *plan);

#endif
