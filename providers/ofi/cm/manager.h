/* The libfabric connection manager: a client of the broker with one RDM endpoint (rdm.c), or with a
 * passive endpoint and one MSG endpoint for each tie (msg.c). */
#ifndef WIREUP_PROVIDERS_OFI_CM_MANAGER_H
#define WIREUP_PROVIDERS_OFI_CM_MANAGER_H

#include "cm/broker.h"
#include "ofi/cm/library.h"

#include <wireup/fabric.h>

enum { ENDPOINT_NAME_MAX = 1024 };

/* An open fabric, with what has been needed of it. All but the event queue outlive the client. */
struct ground {
    struct list link;
    struct wu_fabric *owner;
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_eq *events;
    struct watch watch;
    struct timer timer;
};

struct endpoint_kind {
    struct driver driver;
    int (*open)(struct wu_fabric *fabric);
    void (*close)(struct wu_fabric *fabric); /* also after `open` has failed */
};

extern const struct endpoint_kind rdm_kind, msg_kind;

struct wu_fabric {
    struct client client;
    wu_fabric_client user;
    const struct endpoint_kind *kind;
    const struct quirks *quirks;
    struct tuning tuning;
    struct fi_info *hints;
    struct pick pick;
    uint8_t uuid[UUID_SIZE];
    struct list grounds;
    uint8_t name[ENDPOINT_NAME_MAX]; /* of the RDM or the passive endpoint */
    size_t name_size;

    wu_route shared; /* RDM */
    struct fid_av *vector;
    struct resident **residents; /* by rank */
    int *rank_at;                /* by address, for those below the job's size */

    struct fid_pep *listener; /* MSG */
    struct fi_info *listener_info;
    bool is_restricted; /* a setting says which addresses to send from */
};

/* Times something that both ranks must work on. Only the time in which the other answers counts. */
struct vigil {
    struct timer timer;
    bool (*goes_on)(void *arg);
    void *arg;
    const char *failure;
    int64_t waited, limit;
    bool asked;
};

/* A tie's state. */
struct bond {
    struct tie *tie;
    wu_route route;
    struct vigil vigil;

    uint64_t token; /* MSG: a request must show the acceptor's */
    struct fi_info *info;
    struct fi_info *request; /* once it has come */
    bool expects_request, accepted, is_up;
    char target[ADDRESS_TEXT_MAX];
};

static inline struct wu_fabric *fabric_of(const struct tie *tie)
{
    return container_of(tie->client, struct wu_fabric, client);
}

static inline const char *fabric_provider(const struct wu_fabric *fabric)
{
    return fabric->pick.info->fabric_attr->prov_name;
}

/* `name` is NULL for the transport's own client. */
int fabric_open(struct broker *broker, const char *name, const struct settings *settings,
                const wu_fabric_client *user, struct wu_fabric **out);

/* NULL unless the client may see it. */
const wu_route *fabric_route(const struct wu_fabric *fabric, int rank);

/* Whether disconnecting one rank stops every transfer with it. */
bool fabric_drops_peers(const struct wu_fabric *fabric);

int rdm_rank_at(const struct wu_fabric *fabric, fi_addr_t address);

/* Closes the endpoint, which stops every transfer. The client is of no more use. */
void rdm_halt(struct wu_fabric *fabric);

/* Fails the tie with `failure` if `goes_on` holds for `limit`. Replaces any earlier start. */
void vigil_start(struct tie *tie, int64_t limit, const char *failure, bool (*goes_on)(void *arg),
                 void *arg);
void vigil_renew(struct tie *tie); /* counts from 0 again */
int64_t vigil_handshake_limit(const struct tie *tie);

/* ---- Between the files of this folder. ---- */

int vigil_note(struct tie *tie, struct reader note);

/* Finds or opens the fabric of `info`, and with `needs_domain` its domain. */
int ground_get(struct wu_fabric *fabric, const struct fi_info *info, bool needs_domain,
               struct ground **out);

/* Leaves the client's grounds to the job, which closes them last. */
void grounds_retire(struct wu_fabric *fabric);
int grounds_prepare(struct broker *broker);

int fabric_read_name(struct wu_fabric *fabric, struct fid *endpoint);

/* Runs the client's `bind`, and enables the endpoint. `tie` is NULL for the RDM one. */
int fabric_enable(struct wu_fabric *fabric, struct tie *tie, const wu_route *route);

/* Makes the tie's state, and writes what both ends must agree on; and checks the other's. */
int bond_offer(struct tie *tie, struct writer *offer);
int bond_agree(struct tie *tie, struct reader *offer, struct whereabouts *other);
void bond_free(struct tie *tie);

#endif
