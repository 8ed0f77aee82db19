/* The verbs connection manager: the broker's driver, and the methods by which it connects lanes. */
#ifndef WIREUP_PROVIDERS_VERBS_CM_MANAGER_H
#define WIREUP_PROVIDERS_VERBS_CM_MANAGER_H

#include "verbs/cm/rdma.h"

#include <wireup/verbs.h>

enum { LANES_MAX = 64, WHY_NOT_MAX = 128 };

struct wu_cm {
    struct client client;
    struct rdma *rdma;
    struct adapter *adapter;
    struct port *port;
    struct settings settings;
    unsigned lanes;
    int (*describe)(void *arg, int rank, unsigned lane, wu_lane_attr *attr);
    struct list trunks; /* xrc's */
    struct timer trunk_watch;
    struct list memberships;
};

/* What each end says first. */
struct offer {
    struct port_facts port;
    char why_not[CM_METHODS][WHY_NOT_MAX]; /* empty for a method on offer */
    bool is_constrained;                   /* by a setting */
    uint64_t xrc_domain;
    unsigned lane_count;
    struct {
        uint8_t type, mtu, rd_atomic;
    } lanes[LANES_MAX];
};

struct lane {
    wu_lane shown;
    wu_lane_attr attr; /* `mtu` and `rd_atomic` as agreed */
    uint32_t psn, qkey;
    uint32_t their_qpn, their_psn;

    struct trunk *trunk; /* xrc's */
    struct ibv_qp *receiver;
    bool settled;

    struct rdma_cm_id *id; /* rdmacm's */
};

/* A tie's state for one round. */
struct joint {
    struct tie *tie;
    struct wu_cm *cm;
    const struct method *method; /* once the route is known */
    enum cm_method chosen;
    struct offer *own, *their; /* until it is connected */
    struct port_source from, to;
    int pkey_index;
    struct rendezvous *rendezvous; /* rdmacm's */
    struct lane lanes[];
};

struct method {
    /* Makes the lanes' QPs, and calls tie_built, now or later. */
    int (*build)(struct joint *joint);
    int (*note)(struct joint *joint, struct reader note);
    int (*details)(struct joint *joint, struct writer *details);
    int (*link)(struct joint *joint, struct reader details);
    /* These are optional, as is `note`. The second runs before unshared QPs are destroyed. */
    void (*connected)(struct joint *joint);
    void (*release)(struct joint *joint);
};

extern const struct method oob_method, xrc_method, rdmacm_method;

#define each_lane(each, joint)                                                                \
    for (struct lane * (each) = (joint)->lanes; (each) < (joint)->lanes + (joint)->cm->lanes; \
         (each)++)

/* ---- manager.c ---- */

/* `name` is NULL for the transport's own client. Close it with client_close. */
int manager_open(struct rdma *rdma, const char *name, const struct settings *settings,
                 struct port *port, struct wu_cm **out);
void manager_start(struct wu_cm *cm, const wu_cm_client *client);
const wu_lane *manager_lane(const struct wu_cm *cm, int rank, unsigned lane);
const char *manager_info(const struct wu_cm *cm, int rank, const char *name);

/* The device has reported the error text about this QP; or with NULL, about itself. */
void manager_suspect(struct adapter *adapter, const struct ibv_qp *qp);

/* What to check when packets between two ports of this kind get no answer. */
const char *manager_advice(enum link_kind kind);

/* ---- offer.c ---- */

/* Asks the client about each lane. */
int offer_make(struct joint *joint);
void offer_write(const struct offer *offer, struct writer *writer);
bool offer_read(struct offer *offer, struct reader reader);

/* Sets the method, and what the lanes have in common. Both ends reach the same result or error. */
int offers_agree(struct joint *joint);

/* ---- qp.c. An error has a text. ---- */

/* Makes the lane's own QP, in the INIT state, with room for `extra_sends` beyond what is shown. */
int qp_create(struct joint *joint, struct lane *lane, unsigned extra_sends);
int qp_to_init(const struct joint *joint, const struct lane *lane, struct ibv_qp *qp);
struct ibv_ah_attr qp_address(const struct joint *joint, const struct lane *lane);

/* Takes a reliable QP of any type to RTS, from the lane's `psn`, `their_psn` and `their_qpn`. */
int qp_connect(const struct joint *joint, const struct lane *lane, struct ibv_qp *qp,
               const struct ibv_ah_attr *address);
int qp_connect_datagrams(const struct joint *joint, struct lane *lane);
void qp_halt(struct ibv_qp *qp);
int qp_creation_failed(const struct joint *joint, const struct lane *lane);

/* The QP numbers and first sequence numbers of lanes that have their own QPs. */
int lanes_write(struct joint *joint, struct writer *details);
int lanes_read(struct joint *joint, struct reader *details);

uint32_t random_psn(void);

#endif
