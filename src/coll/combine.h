/* Combines two arrays element by element, with the widest vectors that the CPU has.
 *
 * The bits of a result depend on neither the CPU nor the order of the two operands. For that, every
 * NaN becomes the same one, and -0 counts as less than +0. The 16-bit floats are computed as 32-bit
 * ones, and rounded to nearest even. */
#ifndef WIREUP_COLL_COMBINE_H
#define WIREUP_COLL_COMBINE_H

#include "util/util.h"

#include <wireup/wireup.h>

enum { TYPES = WU_FLOAT64 + 1, OPS = WU_BIT_XOR + 1 };

/* `size` is a multiple of KERNEL_UNIT bytes. `out` may equal an operand. Nothing need be aligned.
 */
typedef void kernel_fn(uint8_t *out, const uint8_t *left, const uint8_t *right, size_t size);
enum { KERNEL_UNIT = 64 };

/* NULL for a bitwise operation on floats. */
struct kernel_table {
    kernel_fn *of[TYPES][OPS];
};

/* The baseline is SSE2 or NEON, which every x86-64 or arm64 has, and otherwise plain C. */
extern const struct kernel_table baseline_kernels, avx2_kernels, avx512_kernels;

const struct kernel_table *kernels_for_this_cpu(void);

/* As the kernel, for any whole number of elements, and whatever the thread's floating-point mode.
 */
void combine(kernel_fn *kernel, uint8_t *out, const uint8_t *left, const uint8_t *right,
             size_t size);

static inline size_t type_size(enum wu_type type)
{
    static const uint8_t sizes[TYPES] = {1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8};

    return sizes[type];
}

#endif
