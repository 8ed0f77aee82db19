/* Findings on the ports that a pair matrix has used, from their counters and their inventory. */
#ifndef WIREUP_CLI_ANALYZE_PORT_FINDINGS_H
#define WIREUP_CLI_ANALYZE_PORT_FINDINGS_H

#include "result/result.h"

/* Whether any rise of this counter matters, so that larger ones must not crowd it out. */
bool counter_can_be_fault(const char *name);

/* Adds faults for ports that lost their carrier, counted errors, or differ from the ports that they
 * talk to. Returns for each rank whether its host lost a carrier. The caller frees that. */
bool *judge_ports(struct result *result);

/* Adds a fault for RDMA ports far below their rate. Call it once the slow pairs are marked, which
 * have their own finding. */
void judge_rdma_rates(struct result *result);

/* What TCP's and RDMA's counters say on the marked ranks' hosts, as further sentences; or "". */
const char *describe_retries(const struct result *result, const bool *ranks);

#endif
