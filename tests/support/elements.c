/* The reference arithmetic, which shares no code and no method with the library's. */
#include "support/elements.h"

#include <math.h>
#include <string.h>

size_t element_size(enum wu_type type)
{
    if (type <= WU_UINT64)
        return (size_t)1 << type / 2;
    return type == WU_FLOAT64 ? 8 : type == WU_FLOAT32 ? 4 : 2;
}

bool element_is_float(enum wu_type type)
{
    return type >= WU_FLOAT16;
}

enum wu_type pairing_type(int pairing)
{
    return pairing < 56 ? pairing / 7 : WU_FLOAT16 + (pairing - 56) / 4;
}

enum wu_op pairing_op(int pairing)
{
    return pairing < 56 ? pairing % 7 : pairing % 4;
}

union element {
    uint8_t bits8;
    uint16_t bits16;
    uint32_t bits32;
    uint64_t bits64;
    float float32;
    double float64;
};

uint64_t element_load(enum wu_type type, const void *array, size_t index)
{
    size_t size = element_size(type);
    union element element = {.bits64 = 0};

    memcpy(&element, (const char *)array + index * size, size);
    return size == 1   ? element.bits8
           : size == 2 ? element.bits16
           : size == 4 ? element.bits32
                       : element.bits64;
}

void element_store(enum wu_type type, void *array, size_t index, uint64_t bits)
{
    size_t size = element_size(type);
    union element element = size == 1   ? (union element){.bits8 = (uint8_t)bits}
                            : size == 2 ? (union element){.bits16 = (uint16_t)bits}
                            : size == 4 ? (union element){.bits32 = (uint32_t)bits}
                                        : (union element){.bits64 = bits};

    memcpy((char *)array + index * size, &element, size);
}

/* ---- Floats of 16 bits ---- */

static unsigned infinity_of(enum wu_type type)
{
    return type == WU_FLOAT16 ? 0x7c00 : 0x7f80;
}

/* Takes infinity for the power of two that would come next, which is how rounding sees it. */
static double magnitude_of(enum wu_type type, unsigned bits)
{
    int fraction_bits = type == WU_FLOAT16 ? 10 : 7, bias = type == WU_FLOAT16 ? 15 : 127;
    int exponent = (int)(bits >> fraction_bits);
    unsigned one = 1U << fraction_bits;

    return ldexp(bits % one + (exponent ? one : 0),
                 (exponent ? exponent : 1) - bias - fraction_bits);
}

/* The bits of positive floats are in the order of their values, so this is a binary search. */
static unsigned round_magnitude(enum wu_type type, double value)
{
    unsigned low = 0, high = infinity_of(type);

    while (high - low > 1) {
        unsigned middle = (low + high) / 2;
        *(magnitude_of(type, middle) <= value ? &low : &high) = middle;
    }
    double halfway = (magnitude_of(type, low) + magnitude_of(type, high)) / 2;
    return value < halfway || (value == halfway && low % 2 == 0) ? low : high;
}

/* ---- Any type ---- */

double element_value(enum wu_type type, uint64_t bits)
{
    if (type == WU_FLOAT64)
        return (union element){.bits64 = bits}.float64;
    if (type == WU_FLOAT32)
        return (union element){.bits32 = (uint32_t)bits}.float32;
    unsigned rest = bits & 0x7fff;
    double magnitude = rest > infinity_of(type)    ? NAN
                       : rest == infinity_of(type) ? INFINITY
                                                   : magnitude_of(type, rest);
    return bits & 0x8000 ? -magnitude : magnitude;
}

uint64_t element_from(enum wu_type type, double value)
{
    if (type == WU_FLOAT64)
        return isnan(value) ? UINT64_C(0x7ff8) << 48 : (union element){.float64 = value}.bits64;
    if (type == WU_FLOAT32)
        return isnan(value) ? 0x7fc00000 : (union element){.float32 = (float)value}.bits32;
    if (isnan(value))
        return type == WU_FLOAT16 ? 0x7e00 : 0x7fc0;
    return signbit(value) ? 0x8000 | round_magnitude(type, -value) : round_magnitude(type, value);
}

static double combine_values(enum wu_op op, double a, double b)
{
    bool a_is_less = a < b || (a == b && signbit(a));

    if (op == WU_SUM || op == WU_PRODUCT)
        return op == WU_SUM ? a + b : a * b;
    if (isnan(a) || isnan(b))
        return NAN;
    return a_is_less == (op == WU_MIN) ? a : b;
}

uint64_t element_combine(enum wu_type type, enum wu_op op, uint64_t a, uint64_t b)
{
    if (element_is_float(type))
        return element_from(type,
                            combine_values(op, element_value(type, a), element_value(type, b)));
    uint64_t top = UINT64_C(1) << (8 * element_size(type) - 1), sign = type % 2 ? 0 : top;
    bool a_is_less = (a ^ sign) < (b ^ sign);
    const uint64_t results[] = {[WU_SUM] = a + b,
                                [WU_PRODUCT] = a * b,
                                [WU_MIN] = a_is_less ? a : b,
                                [WU_MAX] = a_is_less ? b : a,
                                [WU_BIT_AND] = a & b,
                                [WU_BIT_OR] = a | b,
                                [WU_BIT_XOR] = a ^ b};
    return results[op] & (top | (top - 1));
}
