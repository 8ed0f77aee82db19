/* Copies of payloads, at every relative alignment. */
#include "transport/copy.h"
#include "unit.h"

enum { MOST = 5 * COPY_STEP, SLACK = 128 };

static void copy_once(void)
{
    static uint8_t from[MOST + SLACK], to[MOST + SLACK], expected[MOST + SLACK];
    size_t size = below(2) ? below(MOST) : below(5) * COPY_STEP + below(20);
    size_t source = below(SLACK / 2), target = below(SLACK / 2);

    for (size_t i = 0; i < sizeof from; i++)
        from[i] = (uint8_t)(1 + below(255));
    memset(to, 0, sizeof to);
    memset(expected, 0, sizeof expected);
    memcpy(expected + target, from + source, size);
    copy_bytes(to + target, from + source, size);
    EXPECT(memcmp(to, expected, sizeof to) == 0);
}

TEST(a_copy_moves_its_bytes_and_no_others)
{
    for_seeds(1000, copy_once);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_copy_moves_its_bytes_and_no_others)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
