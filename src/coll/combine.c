/* Chooses the kernels for this CPU, and runs one. */
#include "coll/combine.h"

#include "transport/copy.h"

/* A program may flush denormals to zero, round another way, or trap. If only some ranks did, they
 * would get different bits. So kernels run in the default mode. */
#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>

enum { DEFAULT_MODE = 0x1f80, STATUS_BITS = 0x3f };

static uint64_t get_float_mode(void)
{
    return _mm_getcsr();
}

static void set_float_mode(uint64_t mode)
{
    _mm_setcsr((unsigned)mode);
}
#elif defined(__aarch64__)
enum { DEFAULT_MODE = 0, STATUS_BITS = 0 };

static uint64_t get_float_mode(void)
{
    uint64_t mode;

    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static void set_float_mode(uint64_t mode)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#else
enum { DEFAULT_MODE = 0, STATUS_BITS = 0 };

static uint64_t get_float_mode(void)
{
    return DEFAULT_MODE;
}

static void set_float_mode(uint64_t mode)
{
    (void)mode;
}
#endif

const struct kernel_table *kernels_for_this_cpu(void)
{
#ifdef __x86_64__
    unsigned eax, ebx, ecx, edx;

    __builtin_cpu_init(); /* this may run in a constructor */
    if (__builtin_cpu_supports("avx512bw"))
        return &avx512_kernels;
    if (__builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C)
        return &avx2_kernels;
#endif
    return &baseline_kernels;
}

void combine(kernel_fn *kernel, uint8_t *out, const uint8_t *left, const uint8_t *right,
             size_t size)
{
    size_t rest = size % KERNEL_UNIT, whole = size - rest;
    uint64_t mode = get_float_mode();
    bool is_default = (mode & ~(uint64_t)STATUS_BITS) == DEFAULT_MODE;

    if (UNLIKELY(!is_default))
        set_float_mode(DEFAULT_MODE);
    if (whole)
        kernel(out, left, right, whole);
    if (rest) {
        uint8_t padded_left[KERNEL_UNIT] = {0}, padded_right[KERNEL_UNIT] = {0};
        copy_bytes(padded_left, left + whole, rest);
        copy_bytes(padded_right, right + whole, rest);
        kernel(padded_left, padded_left, padded_right, KERNEL_UNIT);
        copy_bytes(out + whole, padded_left, rest);
    }
    if (UNLIKELY(!is_default))
        set_float_mode(mode);
}
