/* On x86 glibc copies from about 2 KiB on with `rep movsb`. Between buffers that are aligned
 * differently, as one from malloc and a segment are, that can be five times slower than the vector
 * loop that it uses for less. Very large copies take neither. */
#include "transport/copy.h"

enum { VECTOR = 32, LARGEST_STEPPED = MIB };

void copy_large(void *to, const void *from, size_t size)
{
    size_t done = 0;

#ifdef __x86_64__
    size_t step = COPY_STEP;
    __asm__("" : "+r"(step)); /* or the compiler itself uses `rep movs` */
    if (((uintptr_t)to - (uintptr_t)from) % VECTOR && size <= LARGEST_STEPPED)
        for (; size - done > step; done += step)
            memcpy((char *)to + done, (const char *)from + done, step);
#endif
    memcpy((char *)to + done, (const char *)from + done, size - done);
}
