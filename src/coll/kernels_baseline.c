/* The kernels for any CPU. They compile to SSE2 on x86-64, and to NEON on arm64. */
#define VECTOR_SIZE 16
#define TARGET
#define TABLE baseline_kernels
#include "coll/kernels.h"

#ifdef __aarch64__
#include <arm_neon.h>

HELPER floats widen_float16(float16s halves)
{
    return (floats)vcvt_f32_f16((float16x4_t)halves);
}

HELPER float16s narrow_float16(floats values)
{
    return (float16s)vcvt_f16_f32((float32x4_t)values);
}
#else
/* The exponent of a float16 has a bias that is 112 less, and its fraction is 13 bits shorter. */
HELPER floats widen_float16(float16s halves)
{
    uint32s bits = {halves[0], halves[1], halves[2], halves[3]};
    uint32s magnitude = (uint32s)((floats)((bits & 0x7fff) << 13) * 0x1p112F);
    uint32s is_not_finite = (uint32s)((bits & 0x7c00) == 0x7c00);

    return (floats)((bits & 0x8000) << 16 | magnitude | (is_not_finite & 0x7f800000));
}

HELPER float16s narrow_float16(floats values)
{
    uint32s bits = (uint32s)values & 0x7fffffff;
    floats magnitude = (floats)bits;
    uint32s normal = (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    /* The last bit of 0.5 is worth the least float16, so this addition does the rounding. */
    uint32s denormal = (uint32s)(magnitude + 0.5F) - 0x3f000000;
    uint32s not_finite = 0x7c00 | ((uint32s)(bits > 0x7f800000) & 0x200);
    uint32s finite = SELECT(uint32s, magnitude < 0x1p-14F, denormal, normal);

    bits =
        SELECT(uint32s, magnitude < 0x1p16F, finite, not_finite) | ((uint32s)values >> 16 & 0x8000);
    return (float16s){(uint16_t)bits[0], (uint16_t)bits[1], (uint16_t)bits[2], (uint16_t)bits[3]};
}
#endif
