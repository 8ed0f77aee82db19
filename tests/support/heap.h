/* What malloc has handed out. */
#ifndef TESTS_HEAP_H
#define TESTS_HEAP_H

#include <malloc.h>

/* In bytes. Exact only with the harness's EXACT_HEAP, and always 0 under ASan, which looks for
 * leaks itself. */
static inline long heap_in_use(void)
{
    struct mallinfo2 heap = mallinfo2();
    return (long)(heap.uordblks + heap.hblkhd);
}

/* Call before the first heap_in_use of a job between hosts. */
void heap_warm_up_openssl(void);

#endif
