/* The kernels for x86-64 with AVX-512. */
#include "coll/combine.h"

#ifdef __x86_64__
#define VECTOR_SIZE 64
#define TARGET __attribute__((target("avx512f,avx512bw")))
#define TABLE avx512_kernels
#include "coll/kernels.h"

#include <immintrin.h>

HELPER floats widen_float16(float16s halves)
{
    return (floats)_mm512_cvtph_ps((__m256i)halves);
}

HELPER float16s narrow_float16(floats values)
{
    return (float16s)_mm512_maskz_cvtps_ph(0xffff, (__m512)values, _MM_FROUND_TO_NEAREST_INT);
}
#endif
