/* The kernels for x86-64 with AVX2 and F16C. */
#include "coll/combine.h"

#ifdef __x86_64__
#define VECTOR_SIZE 32
#define TARGET __attribute__((target("avx2,f16c")))
#define TABLE avx2_kernels
#include "coll/kernels.h"

#include <immintrin.h>

HELPER floats widen_float16(float16s halves)
{
    return (floats)_mm256_cvtph_ps((__m128i)halves);
}

HELPER float16s narrow_float16(floats values)
{
    return (float16s)_mm256_cvtps_ph((__m256)values, _MM_FROUND_TO_NEAREST_INT);
}
#endif
