/* The verbs connection manager: the broker's driver, and the methods by which it connects lanes. */
#ifndef WIREUP_PROVIDERS_VERBS_CM_MANAGER_H
#define WIREUP_PROVIDERS_VERBS_CM_MANAGER_H

#include "verbs/cm/devices.h"

#include <wireup/verbs.h>

enum { LANES_MAX = 64, WHY_NOT_MAX = 128 };

struct wu_cm {
    struct cm_client client;
    struct verbs_devices *devices;
    struct verbs_adapter *adapter;
    struct verbs_port *port;
    struct settings settings;
    unsigned lanes;
    int (*describe)(void *arg, int rank, unsigned lane, wu_lane_attr *attr);
    struct list send_qps; /* xrc's */
    struct timer send_qp_timer;
    struct list memberships;
};

/* What each end says first. */
struct verbs_offer {
    struct port_info port;
    char why_not[CM_METHODS][WHY_NOT_MAX]; /* empty for a method on offer */
    bool is_constrained;                   /* by a setting */
    uint64_t xrc_domain;
    unsigned lane_count;
    struct {
        uint8_t type, mtu, rd_atomic;
    } lanes[LANES_MAX];
};

struct verbs_lane {
    wu_lane view;
    wu_lane_attr attr; /* `mtu` and `rd_atomic` as agreed */
    uint32_t psn, qkey;
    uint32_t their_qpn, their_psn;

    struct xrc_send_qp *send_qp; /* xrc's */
    struct ibv_qp *recv_qp;
    bool is_connected;

    struct rdma_cm_id *id; /* rdmacm's */
};

/* A tie's state for one round. */
struct verbs_conn {
    struct cm_conn *base;
    struct wu_cm *cm;
    const struct method *method; /* once the route is known */
    enum cm_method chosen;
    struct verbs_offer *own, *their; /* until it is connected */
    struct port_source from, to;
    int pkey_index;
    struct rdmacm_conn *rdmacm; /* rdmacm's */
    struct verbs_lane lanes[];
};

struct method {
    /* Makes the lanes' QPs, and calls cm_conn_created, now or later. */
    int (*build)(struct verbs_conn *conn);
    int (*note)(struct verbs_conn *conn, struct reader note);
    int (*details)(struct verbs_conn *conn, struct writer *details);
    int (*link)(struct verbs_conn *conn, struct reader details);
    /* These are optional, as is `note`. The second runs before unshared QPs are destroyed. */
    void (*connected)(struct verbs_conn *conn);
    void (*release)(struct verbs_conn *conn);
};

extern const struct method oob_method, xrc_method, rdmacm_method;

#define each_lane(each, conn)                                                                    \
    for (struct verbs_lane * (each) = (conn)->lanes; (each) < (conn)->lanes + (conn)->cm->lanes; \
         (each)++)

/* ---- manager.c ---- */

/* `name` is NULL for the transport's own client. Close it with cm_client_close. */
int verbs_cm_open(struct verbs_devices *devices, const char *name, const struct settings *settings,
                  struct verbs_port *port, struct wu_cm **out);
void verbs_cm_start(struct wu_cm *cm, const wu_cm_client *client);
const wu_lane *verbs_cm_lane(const struct wu_cm *cm, int rank, unsigned lane);
const char *verbs_cm_info(const struct wu_cm *cm, int rank, const char *name);

/* The device has reported the error text about this QP; or with NULL, about itself. */
void verbs_cm_report_error(struct verbs_adapter *adapter, const struct ibv_qp *qp);

/* What to check when packets between two ports of this kind get no answer. */
const char *link_kind_advice(enum link_kind kind);

/* ---- offer.c ---- */

/* Asks the client about each lane. */
int offer_make(struct verbs_conn *conn);
void offer_write(const struct verbs_offer *offer, struct writer *writer);
bool offer_read(struct verbs_offer *offer, struct reader reader);

/* Sets the method, and what the lanes have in common. Both ends reach the same result or error. */
int offers_agree(struct verbs_conn *conn);

/* ---- qp.c. An error has a text. ---- */

/* Makes the lane's own QP, in the INIT state, with room for `extra_sends` beyond what is shown. */
int qp_create(struct verbs_conn *conn, struct verbs_lane *lane, unsigned extra_sends);
int qp_to_init(const struct verbs_conn *conn, const struct verbs_lane *lane, struct ibv_qp *qp);
struct ibv_ah_attr qp_address(const struct verbs_conn *conn, const struct verbs_lane *lane);

/* Takes a reliable QP of any type to RTS, from the lane's `psn`, `their_psn` and `their_qpn`. */
int qp_connect(const struct verbs_conn *conn, const struct verbs_lane *lane, struct ibv_qp *qp,
               const struct ibv_ah_attr *address);
int qp_connect_datagrams(const struct verbs_conn *conn, struct verbs_lane *lane);
void qp_halt(struct ibv_qp *qp);
int qp_creation_failed(const struct verbs_conn *conn, const struct verbs_lane *lane);

/* The QP numbers and first sequence numbers of lanes that have their own QPs. */
int lanes_write(struct verbs_conn *conn, struct writer *details);
int lanes_read(struct verbs_conn *conn, struct reader *details);

uint32_t random_psn(void);

#endif
