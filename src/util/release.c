/* This build's release, as ranks tell it to each other. */
#include "util/release.h"

#include <stdio.h>

enum {
    BASE = 100,
    NUMBER = (WIREUP_MAJOR * BASE + WIREUP_MINOR) * BASE + WIREUP_PATCH,
};

_Static_assert(WIREUP_MINOR < BASE && WIREUP_PATCH < BASE && NUMBER < 1 << 8 * RELEASE_SIZE,
               "the release's number must fit its field");

uint32_t release_number(void)
{
    return NUMBER;
}

struct release_name release_name(uint32_t number)
{
    struct release_name name;

    snprintf(name.text, sizeof name.text, "%u.%u.%u", number / BASE / BASE, number / BASE % BASE,
             number % BASE);
    return name;
}
