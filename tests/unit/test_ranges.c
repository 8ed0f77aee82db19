/* The interval tree, against a search of every range. */
#include "unit.h"
#include "util/ranges.h"

enum { COUNT = 300, SPACE = 4000 };

static char memory[2 * SPACE];
static struct range all[COUNT];
static bool is_in[COUNT];

static bool matches(const struct range *range, uintptr_t start, uintptr_t end, bool containing)
{
    return containing ? range->start <= start && end <= range->end
                      : range->start < end && start < range->end;
}

static void search(const struct ranges *ranges, const char *at, size_t size, bool containing)
{
    const struct range *found = containing ? ranges_find_containing(ranges, at, size)
                                           : ranges_find_overlapping(ranges, at, size);
    uintptr_t start = (uintptr_t)at;
    bool exists = false;

    for (int i = 0; i < COUNT; i++)
        exists |= is_in[i] && matches(&all[i], start, start + size, containing);
    EXPECT(exists == (found != NULL));
    EXPECT(!found || (is_in[found - all] && matches(found, start, start + size, containing)));
}

static void schedule(void)
{
    size_t space = 1 + below(SPACE), longest = 1 + below(below(2) ? 10 : SPACE);
    struct ranges ranges = {0};

    memset(is_in, 0, sizeof is_in);
    for (int step = 0; step < 1000; step++) {
        size_t i = below(COUNT);
        if (is_in[i])
            ranges_remove(&ranges, &all[i]);
        else
            ranges_add(&ranges, &all[i], memory + below(space), 1 + below(longest));
        is_in[i] = !is_in[i];
        search(&ranges, memory + below(space), 1 + below(longest), below(2));
    }
}

TEST(it_finds_a_range_whenever_there_is_one)
{
    for_seeds(100, schedule);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_finds_a_range_whenever_there_is_one)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
