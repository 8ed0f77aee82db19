/* Multicast groups: numbered datagrams from known senders, over UDP or verbs.
 *
 * A datagram's header is the group's id (8 bytes), its sender (4) and its number (8). The id is a
 * hash of the job's secret, so what another program or an earlier job sends to the address is
 * counted as foreign. A rank that does not receive some sender's datagrams is called deaf. */
#ifndef WIREUP_MCAST_GROUP_H
#define WIREUP_MCAST_GROUP_H

#include "coll/collective.h"
#include "mcast/transport.h"

/* The settings of one group, as one rank gives them. */
struct group_options {
    enum group_role role;
    enum mcast_transport_id transport; /* MCAST_TRANSPORTS: the best that works */
    bool has_address, allows_deaf, standalone;
    struct group_address address;
    struct source_filter filter;
    int prober; /* the one sender that has to be heard, or WU_ANY_RANK for all of them */
};

/* `list` is as for wu_group_open. A bad setting gives -EINVAL, naming it and its choices. */
int group_options_parse(struct group_options *options, const char *const *list);

#define PROBE_NUMBER UINT64_MAX

/* A job's groups. */
struct groups {
    struct collectives *collectives;
    struct list all;
    uint64_t opened;
    struct broadcaster *broadcaster;
};

/* What has come from one rank, or from one standalone sender. */
struct group_source {
    uint64_t next; /* one above the highest number so far */
    int64_t received, host_drops;
    uint32_t drops;     /* the endpoint's count at its last datagram */
    uint32_t sender_id; /* in the header: the rank, or random for a standalone sender */
    uint32_t heard;     /* the size of its largest probe */
    bool deaf;          /* that rank missed some sender's probes */
};

struct datagram {
    const uint8_t *bytes;
    size_t size;
    uint64_t number;
    int rank;
};

struct wu_group {
    struct groups *groups;
    struct peers *peers;
    struct list link;
    struct group_options options;    /* with the address and the transport as agreed */
    struct mcast_endpoint *endpoint; /* NULL in the role of none */
    uint64_t id, next_number;
    uint32_t sender_id;
    size_t max_size, backlog; /* the least among the members */
    uint8_t *roles;
    struct group_source *sources;
    int source_count, last_source;
    int64_t foreign, all_drops;
    uint32_t drops;
    /* If set, it is told of each foreign datagram: `size` bytes of that packet. */
    void (*on_foreign)(void *arg, const struct mcast_packet *packet, size_t size);
    void *foreign_arg;

    struct mcast_packet packets[BURST_MAX];
    int packet_count, packet_index;
    struct datagram next; /* if `has_next` */
    bool has_next;

    struct poll_source hook; /* linked only during a wait */
    struct watch watch;
    int waiting_senders, waiting_receivers; /* threads */
    unsigned ready_count;                   /* grows when what is awaited may have come */
    int watched_sender;                     /* the senders below this rank are gone */
    bool internal;                          /* opened by the library itself, so wu_arm ignores it */
    char address[ADDRESS_TEXT_MAX], reason[ERROR_MAX];
};

void groups_open(struct groups *groups, struct collectives *collectives);
void groups_close(struct groups *groups);

/* Has the poller announce the next datagram of any group. False if there is one now. */
bool groups_arm(struct groups *groups);

/* Collective, also for a rank whose `error` (with the present text) already rules it out. */
int group_open(struct groups *groups, const struct group_options *options, int error,
               int64_t deadline, struct wu_group **out);
void group_close(struct wu_group *group);

/* As their public namesakes. A datagram's bytes stay until the next call on the job. */
int group_send(struct wu_group *group, const void *data, size_t size, size_t each,
               int64_t deadline);
int group_receive(struct wu_group *group, struct datagram *datagram, int timeout_ms);
int64_t group_count(struct wu_group *group, int rank, const char *name);

/* Collective, before a broadcast under broadcast=multicast. The first call opens a group for them.
 * If there is none to be had, it still succeeds, and broadcasts go down the tree. */
int groups_prepare_broadcast(struct groups *groups, int root, int64_t deadline);

/* Turns a call of broadcast_algorithm into one by multicast, if that group is open. */
void groups_take_broadcast(const struct groups *groups, struct coll_call *call);

/* "tree", or the name of the transport that broadcasts have been using. */
const char *groups_broadcast_method(const struct groups *groups);

/* ---- Between the files of this folder. ---- */

/* Takes over the endpoint, also on failure. */
int group_attach(struct wu_group *group, struct mcast_endpoint *endpoint);
void group_detach(struct wu_group *group);

/* Sends the first datagrams of `data`, numbered from `number`. Returns how many it had room for. */
int group_put(struct wu_group *group, uint64_t number, const uint8_t *data, size_t size,
              size_t each);

/* Returns 1 if group->next is a datagram, or 0. Clearing `has_next` consumes it. */
int group_peek(struct wu_group *group);

/* For a group's only user, if that cannot wait. Once group_await has said what is awaited,
 * group_poll says whether it may have come, and group_arm is as a poll_source's `arm`. */
void group_await(struct wu_group *group, enum group_role awaited);
bool group_poll(struct wu_group *group);
bool group_arm(struct wu_group *group);

/* Waits until the endpoint may have room or input, as `awaited` says, or until `is_met` holds. That
 * is a condition as for worker_wait, and may be NULL. False once the deadline has passed. */
bool group_wait(struct wu_group *group, enum group_role awaited, bool (*is_met)(void *arg),
                void *arg, int64_t deadline);

#endif
