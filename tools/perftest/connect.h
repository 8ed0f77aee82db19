/* What a link asks of the connection manager. Each call gives up if it fails. */
#ifndef WIREUP_TOOLS_PERFTEST_CONNECT_H
#define WIREUP_TOOLS_PERFTEST_CONNECT_H

#include "perftest/context.h"

/* Finds a wrong device, port or GID before anyone waits for us. */
void context_check_port(const struct perftest_params *params);

/* Sets `link->cm`. */
void connect_open(struct perftest_context *ctx);
void connect_close(struct perftest_context *ctx);

/* Gives each lane a QP that is connected to the other side's. */
void connect_lanes(struct perftest_context *ctx, enum ibv_qp_type type, struct ibv_qp_cap cap);

/* Joins the first lane's QP, which the caller has made, to the plan's groups. */
void connect_to_groups(struct perftest_context *ctx);

#endif
