/* What the scenarios with attached peers share. */
#ifndef TESTS_SCENARIOS_ATTACH_H
#define TESTS_SCENARIOS_ATTACH_H

#include "support/case.h"

/* Listens at `address`, which may be NULL, and leaves what wu_address says in the file "address".
 */
void listen_and_publish(const char *address);

/* Waits for that file. */
const char *published_address(void);

/* Each waits, and returns the peer's number. */
int accept_peer(void);
int attach_to(const char *address);

#endif
