/* What a link asks of the connection manager. Each call gives up if it fails. */
#ifndef WIREUP_TOOLS_PERFTEST_CONNECT_H
#define WIREUP_TOOLS_PERFTEST_CONNECT_H

#include "perftest/link.h"

/* Finds a wrong device, port or GID before anyone waits for us. */
void connect_try_port(const struct plan *plan);

/* Sets `link->cm`. */
void connect_open(struct link *link);
void connect_close(struct link *link);

/* Gives each lane a QP that is connected to the other side's. */
void connect_lanes(struct link *link, enum ibv_qp_type type, struct ibv_qp_cap cap);

/* Joins the first lane's QP, which the caller has made, to the plan's groups. */
void connect_to_groups(struct link *link);

#endif
