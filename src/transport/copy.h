/* Copies payloads. */
#ifndef WIREUP_TRANSPORT_COPY_H
#define WIREUP_TRANSPORT_COPY_H

#include "transport/thresholds.h"
#include "util/util.h"

#include <string.h>

void copy_large(void *to, const void *from, size_t size);

/* Up to 16 bytes take no call. */
static ALWAYS_INLINE void copy_bytes(void *to, const void *from, size_t size)
{
    if (size > 16) {
        if (size > COPY_STEP)
            copy_large(to, from, size);
        else
            memcpy(to, from, size);
    } else if (size >= 8) {
        memcpy(to, from, 8);
        memcpy((char *)to + size - 8, (const char *)from + size - 8, 8);
    } else if (size >= 4) {
        memcpy(to, from, 4);
        memcpy((char *)to + size - 4, (const char *)from + size - 4, 4);
    } else if (size) {
        ((char *)to)[0] = ((const char *)from)[0];
        ((char *)to)[size / 2] = ((const char *)from)[size / 2];
        ((char *)to)[size - 1] = ((const char *)from)[size - 1];
    }
}

#endif
