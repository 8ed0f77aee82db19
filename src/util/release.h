/* This build's release, as ranks tell it to each other. All ranks of a job must have the same. */
#ifndef WIREUP_UTIL_RELEASE_H
#define WIREUP_UTIL_RELEASE_H

#include <stdint.h>

enum { RELEASE_SIZE = 2 }; /* bytes on the wire */

struct release_name {
    char text[32];
};

/* Release 1.2.3 is the number 10203. */
uint32_t release_number(void);
struct release_name release_name(uint32_t number);

#endif
