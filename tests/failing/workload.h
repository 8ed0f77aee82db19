/* What two ranks do with a job while a call fails. */
#ifndef TESTS_FAILING_WORKLOAD_H
#define TESTS_FAILING_WORKLOAD_H

#include <stdbool.h>

/* These stop at the first error and return it. Whatever succeeds must have the right bytes. With
 * `retrying`, a call that is refused as it starts is made again, and must then succeed. */
int workload_job(bool retrying);
int workload_group(void);
int workload_attach(void);
int workload_subjobs(void);

#endif
