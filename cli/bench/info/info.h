/* The sections of `info`. Each returns its facts, and adds any advice to the report. */
#ifndef WIREUP_CLI_BENCH_INFO_INFO_H
#define WIREUP_CLI_BENCH_INFO_INFO_H

#include "result/result.h"

json_t *info_interfaces(struct report *report);
json_t *info_launcher(struct report *report);
json_t *info_libfabric(struct report *report);
json_t *info_rdma(struct report *report);
json_t *info_shared_memory(struct report *report);

#endif
