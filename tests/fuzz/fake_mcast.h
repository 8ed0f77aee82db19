/* Stands in for every group's transport, so that no target multicasts anything. */
#ifndef WIREUP_TESTS_FUZZ_FAKE_MCAST_H
#define WIREUP_TESTS_FUZZ_FAKE_MCAST_H

#include "fuzz.h"

enum { FAKE_PAYLOAD_MAX = 48 };

/* The packets that will come. After the last, the transport fails if `then_fails`, or else is
 * silent. Each is a byte of flags, a sender, a number and a body: see medium.c. */
void fake_mcast_script(struct reader packets, bool then_fails);

#endif
