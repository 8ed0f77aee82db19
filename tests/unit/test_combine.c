/* Every kernel that this CPU can run, against the plain reference. */
#include "coll/combine.h"

#include "support/elements.h"
#include "unit.h"

#include <math.h>

enum { BYTES = 5 * KERNEL_UNIT };

/* As many as the CPU has, from the baseline on. */
static size_t list_tables(const struct kernel_table *tables[3])
{
    size_t count = 0;

    tables[count++] = &baseline_kernels;
#ifdef __x86_64__
    if (kernels_for_this_cpu() != &baseline_kernels)
        tables[count++] = &avx2_kernels;
    if (kernels_for_this_cpu() == &avx512_kernels)
        tables[count++] = &avx512_kernels;
#endif
    return count;
}

/* Random bits, or an edge of the type, or a number near `other`, so that sums have to round. */
static uint64_t any_element(enum wu_type type, uint64_t other)
{
    static const double edges[] = {0.0, -0.0, 1, -1, INFINITY, -INFINITY, NAN, 65504, 0x1p-24};
    size_t bits = 8 * element_size(type);
    uint64_t top = UINT64_C(1) << (bits - 1), random = below(SIZE_MAX) >> (64 - bits);

    switch (below(5)) {
    case 0:
        return element_is_float(type) ? element_from(type, edges[below(COUNT_OF(edges))])
                                      : top - below(2);
    case 1:
        return random >> below(bits);
    case 2:
        return other ^ (random & (top | top >> 4 | (top / 16 - 1)));
    default:
        return random;
    }
}

static void expect_reference(int pairing, const uint8_t *left, const uint8_t *right, size_t count)
{
    enum wu_type type = pairing_type(pairing);
    enum wu_op op = pairing_op(pairing);
    const struct kernel_table *tables[3];
    uint8_t expected[BYTES + 1], out[BYTES + 1];

    memset(expected, 0xa5, sizeof expected);
    for (size_t i = 0; i < count; i++)
        element_store(
            type, expected, i,
            element_combine(type, op, element_load(type, left, i), element_load(type, right, i)));
    for (size_t i = 0, last = 2 * list_tables(tables); i < last; i++) {
        memset(out, 0xa5, sizeof out);
        combine(tables[i / 2]->of[type][op], out, i % 2 ? left : right, i % 2 ? right : left,
                count * type_size(type));
        EXPECT(memcmp(out, expected, sizeof out) == 0);
    }
}

static void combine_random_arrays(void)
{
    for (int pairing = 0; pairing < PAIRINGS; pairing++) {
        enum wu_type type = pairing_type(pairing);
        uint8_t memory[2][BYTES + 8], *left = memory[0] + below(8), *right = memory[1] + below(8);
        size_t count = below(BYTES / element_size(type) + 1);
        for (size_t i = 0; i < count; i++) {
            element_store(type, left, i, any_element(type, 0));
            element_store(type, right, i, any_element(type, element_load(type, left, i)));
        }
        expect_reference(pairing, left, right, count);
    }
}

TEST(each_kernel_gives_the_same_bits_in_either_order)
{
    for_seeds(60, combine_random_arrays);
}

/* Each is halved or tripled, which rounds among the denormals, at ties, and up to infinity. */
TEST(every_float_of_16_bits_is_converted_and_rounded)
{
    uint16_t left[BYTES / 2], right[BYTES / 2];

    for (int pairing = 0; pairing < PAIRINGS; pairing++) {
        enum wu_type type = pairing_type(pairing);
        if (!element_is_float(type) || element_size(type) != 2 || pairing_op(pairing) != WU_PRODUCT)
            continue;
        uint64_t half = element_from(type, 0.5), three = element_from(type, 3);
        for (size_t first = 0; first <= UINT16_MAX; first += COUNT_OF(left)) {
            for (size_t i = 0; i < COUNT_OF(left); i++) {
                left[i] = (uint16_t)(first + i);
                right[i] = (uint16_t)(left[i] & 0x8000 ? half : three);
            }
            expect_reference(pairing, (uint8_t *)left, (uint8_t *)right, COUNT_OF(left));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kernel_gives_the_same_bits_in_either_order),
        cmocka_unit_test(every_float_of_16_bits_is_converted_and_rounded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
