/* The threads of the chaos test. Even ranks form a ring, on which more threads of theirs send and
 * receive with blocking calls. Half of the others have progress=thread. */
#ifndef TESTS_CHAOS_THREADS_H
#define TESTS_CHAOS_THREADS_H

#include <stdbool.h>

/* Before the heap is measured, and the join. */
void chaos_threads_prepare(void);

/* They use `tag` and the next few. */
void chaos_threads_start(int tag);
void chaos_threads_finish(void);
bool chaos_threads_lost(int rank);

#endif
