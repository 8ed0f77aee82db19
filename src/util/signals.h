/* Undoes what another library does to the program's signal handlers. */
#ifndef WIREUP_UTIL_SIGNALS_H
#define WIREUP_UTIL_SIGNALS_H

#include "util/util.h"

#include <signal.h>

enum { CLASSIC_SIGNALS = 32 };

struct handlers {
    struct sigaction of[CLASSIC_SIGNALS];
};

void handlers_save(struct handlers *saved);

/* Puts back those that have changed. */
void handlers_restore(const struct handlers *saved);

#endif
