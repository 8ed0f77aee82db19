/* The other sides, and the control messages between us. A client and each of its servers make a
 * job of two ranks. */
#ifndef WIREUP_TOOLS_PERFTEST_REMOTES_H
#define WIREUP_TOOLS_PERFTEST_REMOTES_H

#include "perftest/params.h"

#include <wireup/wireup.h>

/* What one side found in one pass. Rates are of messages a second, and times in microseconds. */
struct pass_result {
    double posted, arrived; /* in all, margins included */
    double messages, rate, peak;
    double least, most, median, mean, deviation, p99, p999;
};

/* Every control message is one of these. */
union control_message {
    struct pass_result result;
    struct {
        double mtu, reads, warm_up;
    } proposal;
    double numbers[sizeof(struct pass_result) / sizeof(double)];
};

struct remote_side {
    wu_job *job;
    int rank;
    const char *name;              /* such as "the server n1" */
    const char *host;              /* as on the command line */
    bool gone;                     /* it has stopped, and the test goes on with the others */
    union control_message message; /* the last that it sent */
};

extern struct remote_side *remotes;
extern int remote_count;

#define each_remote(one)                                                                \
    for (struct remote_side * (one) = remotes; (one) < remotes + remote_count; (one)++) \
        if (!(one)->gone)

/* Says why, here and on the other sides, and exits. */
_Noreturn void give_up(enum status status, const char *format, ...) FORMATS(2, 3);

/* Waits for the other sides, and gives up unless their options agree with ours. */
void remotes_join(const struct perftest_params *params);
void remotes_leave(void);

/* Sends to every remote side, and receives from each. `message` may be NULL. */
void remotes_send(const union control_message *message);
void remotes_receive(void);

/* Whether a message has come, which is then in remote->message. Exits if the last remote side has
 * ended. */
bool remote_receive(struct remote_side *remote, int timeout_ms);

/* As remote_receive, but leaves the message for later. */
bool remote_check(struct remote_side *remote, int timeout_ms);

/* The server comes out first, so it is polling when the client's first message arrives. */
void remotes_barrier(const struct perftest_params *params);

#endif
