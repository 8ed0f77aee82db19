/* The path from a rank to itself. */
#ifndef WIREUP_TRANSPORT_SELF_H
#define WIREUP_TRANSPORT_SELF_H

#include "transport/transport.h"

/* NULL when out of memory. */
struct path *self_open(struct worker *worker);

#endif
