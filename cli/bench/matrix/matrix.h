/* The tests behind `wireup check` and `wireup perf matrix`. */
#ifndef WIREUP_CLI_BENCH_MATRIX_MATRIX_H
#define WIREUP_CLI_BENCH_MATRIX_MATRIX_H

#include "bench/coordinator/coordinator.h"

extern const struct test check_test, matrix_test;

#endif
