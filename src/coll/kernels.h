/* The kernels of combine.h, written once in the compiler's vector types. A file for each
 * instruction set includes this, having defined VECTOR_SIZE, TARGET (an attribute for functions)
 * and TABLE (the name of its kernel_table). It then defines widen_float16 and narrow_float16. */
#include "coll/combine.h"

#define VECTOR_OF(type, size) type __attribute__((vector_size(size), aligned(1), may_alias))

typedef VECTOR_OF(int8_t, VECTOR_SIZE) int8s;
typedef VECTOR_OF(uint8_t, VECTOR_SIZE) uint8s;
typedef VECTOR_OF(int16_t, VECTOR_SIZE) int16s;
typedef VECTOR_OF(uint16_t, VECTOR_SIZE) uint16s;
typedef VECTOR_OF(int32_t, VECTOR_SIZE) int32s;
typedef VECTOR_OF(uint32_t, VECTOR_SIZE) uint32s;
typedef VECTOR_OF(int64_t, VECTOR_SIZE) int64s;
typedef VECTOR_OF(uint64_t, VECTOR_SIZE) uint64s;
typedef VECTOR_OF(float, VECTOR_SIZE) floats;
typedef VECTOR_OF(double, VECTOR_SIZE) doubles;
typedef VECTOR_OF(uint16_t, VECTOR_SIZE / 2) float16s; /* as many as `floats` holds */

#define HELPER static ALWAYS_INLINE TARGET

HELPER floats widen_float16(float16s halves);
HELPER float16s narrow_float16(floats values);

/* A comparison of vectors gives a mask: all ones where it holds. */
#define SELECT(type, mask, yes, no) (((type)(mask) & (type)(yes)) | (~(type)(mask) & (type)(no)))

/* `expression` is of `a` and `b`. */
#define KERNEL(name, vector, expression)                                                          \
    static TARGET void name(uint8_t *out, const uint8_t *left, const uint8_t *right, size_t size) \
    {                                                                                             \
        for (size_t at = 0; at < size; at += sizeof(vector)) {                                    \
            const vector a = *(const vector *)(left + at), b = *(const vector *)(right + at);     \
            *(vector *)(out + at) = (expression);                                                 \
        }                                                                                         \
    }

/* ---- Integers. Signed ones wrap as unsigned ones do. ---- */

#define INTEGER_KERNELS(bits)                                                 \
    KERNEL(sum_int##bits, uint##bits##s, a + b)                               \
    KERNEL(product_int##bits, uint##bits##s, (a * b))                         \
    KERNEL(min_int##bits, int##bits##s, SELECT(int##bits##s, a < b, a, b))    \
    KERNEL(max_int##bits, int##bits##s, SELECT(int##bits##s, a > b, a, b))    \
    KERNEL(min_uint##bits, uint##bits##s, SELECT(uint##bits##s, a < b, a, b)) \
    KERNEL(max_uint##bits, uint##bits##s, SELECT(uint##bits##s, a > b, a, b))

INTEGER_KERNELS(8)
INTEGER_KERNELS(16)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)
KERNEL(bit_and, uint64s, (a & b))
KERNEL(bit_or, uint64s, a | b)
KERNEL(bit_xor, uint64s, a ^ b)

/* ---- Floats. Only a NaN differs from itself, and only zeros are equal with unequal bits. ---- */

/* NOLINTBEGIN(misc-redundant-expression) */
#define FLOAT_OPERATIONS(vector, bits, quiet_nan)                                     \
    HELPER vector nan_where_##vector(bits mask, vector value)                         \
    {                                                                                 \
        return (vector)((mask & (quiet_nan)) | (~mask & (bits)value));                \
    }                                                                                 \
    HELPER vector sum_##vector(vector a, vector b)                                    \
    {                                                                                 \
        return nan_where_##vector((bits)(a + b != a + b), a + b);                     \
    }                                                                                 \
    HELPER vector product_##vector(vector a, vector b)                                \
    {                                                                                 \
        return nan_where_##vector((bits)(a * b != a * b), a * b);                     \
    }                                                                                 \
    HELPER vector min_##vector(vector a, vector b)                                    \
    {                                                                                 \
        bits least = SELECT(bits, a < b, a, b) | SELECT(bits, b < a, b, a);           \
        return nan_where_##vector((bits)(a != a) | (bits)(b != b), (vector)least);    \
    }                                                                                 \
    HELPER vector max_##vector(vector a, vector b)                                    \
    {                                                                                 \
        bits greatest = SELECT(bits, a > b, a, b) & SELECT(bits, b > a, b, a);        \
        return nan_where_##vector((bits)(a != a) | (bits)(b != b), (vector)greatest); \
    }

FLOAT_OPERATIONS(floats, uint32s, UINT32_C(0x7fc00000))
FLOAT_OPERATIONS(doubles, uint64s, UINT64_C(0x7ff8000000000000))
/* NOLINTEND(misc-redundant-expression) */

/* A bfloat16 is the upper half of a float. So each 32 bits hold two, which are taken in turn. */
HELPER floats upper_bfloat16(uint32s pairs)
{
    return (floats)(pairs & 0xffff0000);
}

HELPER floats lower_bfloat16(uint32s pairs)
{
    return (floats)(pairs << 16);
}

HELPER uint32s round_to_bfloat16(floats values)
{
    uint32s bits = (uint32s)values;

    return (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
}

#define FLOAT_KERNELS(op)                                                         \
    KERNEL(op##_float64, doubles, op##_doubles(a, b))                             \
    KERNEL(op##_float32, floats, op##_floats(a, b))                               \
    KERNEL(op##_float16, float16s,                                                \
           narrow_float16(op##_floats(widen_float16(a), widen_float16(b))))       \
    KERNEL(op##_bfloat16, uint32s,                                                \
           round_to_bfloat16(op##_floats(upper_bfloat16(a), upper_bfloat16(b))) | \
               round_to_bfloat16(op##_floats(lower_bfloat16(a), lower_bfloat16(b))) >> 16)

FLOAT_KERNELS(sum)
FLOAT_KERNELS(product)
FLOAT_KERNELS(min)
FLOAT_KERNELS(max)

/* ---- The table, whose rows are in the order of enum wu_op ---- */

#define INTEGER_ROW(sign, bits)                                                                \
    {                                                                                          \
        sum_int##bits, product_int##bits, min_##sign##bits, max_##sign##bits, bit_and, bit_or, \
            bit_xor                                                                            \
    }
#define FLOAT_ROW(type)                                    \
    {                                                      \
        sum_##type, product_##type, min_##type, max_##type \
    }

const struct kernel_table TABLE = {{
    [WU_INT8] = INTEGER_ROW(int, 8),
    [WU_UINT8] = INTEGER_ROW(uint, 8),
    [WU_INT16] = INTEGER_ROW(int, 16),
    [WU_UINT16] = INTEGER_ROW(uint, 16),
    [WU_INT32] = INTEGER_ROW(int, 32),
    [WU_UINT32] = INTEGER_ROW(uint, 32),
    [WU_INT64] = INTEGER_ROW(int, 64),
    [WU_UINT64] = INTEGER_ROW(uint, 64),
    [WU_FLOAT16] = FLOAT_ROW(float16),
    [WU_BFLOAT16] = FLOAT_ROW(bfloat16),
    [WU_FLOAT32] = FLOAT_ROW(float32),
    [WU_FLOAT64] = FLOAT_ROW(float64),
}};
