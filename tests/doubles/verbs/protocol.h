/* What the preloaded library and the fabric share. As with a real device, commands go through a
 * descriptor and are answered, while work and completions go through rings in shared memory. */
#ifndef DOUBLE_PROTOCOL_H
#define DOUBLE_PROTOCOL_H

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "util/list.h"

/* As list_each, over what holds the nodes. */
#define each_in(item, head, type, member)                                                    \
    list_each(item##_node,                                                                   \
              head) for (__typeof__(type) *(item) = container_of(item##_node, type, member); \
                         (item); (item) = NULL)

#define FABRIC_VARIABLE "VERBS_DOUBLE_FABRIC"
#define COMPLAINT "verbs double: violation: "

enum {
    MAX_HOSTS = 1000,
    MAX_PORTS = 2,
    MAX_PKEYS = 4,
    MAX_SGE = 6,
    MAX_INLINE = 220,
    MAX_WR = 32768,
    MAX_CQE = 1 << 20,
    MAX_RD_ATOMIC = 16,
    MAX_MESSAGE = 1 << 30,
    MAX_FDS = 2,
    GRH_SIZE = 40,
};

/* Faults that a process may ask to have treated as hardware would, and not as violations. */
enum { ALLOW_RNR = 1, ALLOW_ACCESS = 2, ALLOW_EARLY = 4 };

enum kind { PD, MR, CHANNEL, CQ, SRQ, QP, AH, XRCD, KINDS };
extern const char *const kind_names[KINDS];

/* One host's adapter. */
struct adapter {
    unsigned host, ports, active_ports;
    unsigned subnet, island; /* packets pass only where both are equal; an island is invisible */
    unsigned cut_ports;      /* a bit for each port that seems active, but passes no packet */
    enum ibv_mtu mtu;
    bool needs_grh, has_xrc;
    uint16_t pkeys[MAX_PKEYS];
};

uint16_t adapter_lid(const struct adapter *adapter, unsigned port);
union ibv_gid adapter_gid(const struct adapter *adapter, unsigned port);

static inline unsigned mtu_bytes(enum ibv_mtu mtu)
{
    return 128U << mtu;
}

/* One side produces and the other consumes. */
struct ring {
    _Atomic uint64_t produced, consumed;
    _Atomic int alert; /* a send queue's doorbell has been rung; or how a CQ is armed */
    uint32_t capacity, entry_size;
    _Alignas(64) unsigned char entries[];
};

enum { ARMED = 1, ARMED_FOR_SOLICITED };

size_t ring_bytes(size_t capacity, size_t entry_size);
void ring_unmap(struct ring *ring);

static inline void *ring_entry(struct ring *ring, uint64_t index)
{
    return ring->entries + index % ring->capacity * ring->entry_size;
}

struct scatter {
    uint32_t count;
    struct ibv_sge pieces[MAX_SGE];
};

struct recv_entry {
    uint64_t wr_id;
    struct scatter to;
};

struct send_entry {
    uint64_t wr_id, remote_addr;
    enum ibv_wr_opcode opcode;
    unsigned flags;
    uint32_t length, imm_data, rkey, remote_srqn, ah, remote_qpn, remote_qkey;
    union {
        struct scatter local;
        unsigned char data[MAX_INLINE];
    };
};

struct completion {
    struct ibv_wc wc;
    uint64_t queue;   /* the library's address for the queue that the work was on */
    uint32_t retires; /* how many of its slots become free when this is polled */
};

/* Comes through the pipe of a channel or of a context. */
struct event {
    uint32_t id;
    enum ibv_event_type type;
};

enum command {
    HELLO,
    CREATE,
    DESTROY,
    MODIFY_QP,
    QUERY_QP,
    DOORBELL,
    LIST,
    BREAK_QP,
    MUTE,
    UNMUTE
};

struct request {
    enum command command;
    enum kind kind;
    uint32_t id;
    uint32_t pd, channel, send_cq, recv_cq, srq, xrcd; /* what a new object uses, or 0 */
    uint64_t send_queue, recv_queue;                   /* for completion.queue */
    union {
        struct {
            struct adapter adapter;
            unsigned allowed;
        } hello;
        struct region {
            uint64_t address, length, iova;
            unsigned access;
        } mr;
        struct {
            enum ibv_qp_type type;
            uint32_t number; /* of the QP to open or to break */
            unsigned host;
        } qp;
        struct {
            struct ibv_qp_attr attr;
            int mask;
        } modify;
        struct ibv_ah_attr ah;
        int oflags;
    };
};

struct reply {
    int error;
    uint32_t id, number;
    struct ibv_qp_attr attr;
    char violation[240];
};

/* The two keys differ, so that one cannot pass for the other. */
enum { LKEY_TAG = 0x4c, RKEY_TAG = 0x52 };

static inline uint32_t key_of(uint32_t id, unsigned tag)
{
    return id << 8 | tag;
}

/* Returns a socket that listens at `path` or is connected to it, or -1. */
int fabric_socket(const char *path, bool listening);

/* `fds` may be NULL; otherwise it ends early with -1. They return false if the other end is gone.
 */
bool packet_send(int socket, const void *data, size_t size, const int fds[MAX_FDS]);
bool packet_receive(int socket, void *data, size_t size, int fds[MAX_FDS]);

#endif
