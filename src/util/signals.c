/* Saves and restores signal handlers. */
#include "util/signals.h"

#include <stddef.h>

void handlers_save(struct handlers *saved)
{
    for (int number = 1; number < CLASSIC_SIGNALS; number++)
        sigaction(number, NULL, &saved->of[number]);
}

void handlers_restore(const struct handlers *saved)
{
    for (int number = 1; number < CLASSIC_SIGNALS; number++) {
        struct sigaction now;
        if (sigaction(number, NULL, &now) == 0 && now.sa_handler != saved->of[number].sa_handler)
            sigaction(number, &saved->of[number], NULL);
    }
}
