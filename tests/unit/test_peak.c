/* The peak rate of perftest's front end, against trying every run. */
#include "../../tools/perftest/peak.c" /* NOLINT(bugprone-suspicious-include) */
#include "unit.h"

enum { MOST = 60 };

static void schedule(void)
{
    struct peak_mark posted[MOST], completed[MOST];
    struct peak_marks posts = {posted, 0}, completions = {completed, 0};
    size_t count = 1 + below(MOST), depth = 1 + below(8);
    double time = 0, best = 0;

    while (completions.count < count) {
        size_t in_flight = posts.count - completions.count;
        time += (double)(1 + below(below(4) ? 10 : 1000));
        if (posts.count < count && in_flight < depth && (!in_flight || below(2))) {
            posted[posts.count] = (struct peak_mark){time, (double)posts.count};
            posts.count++;
        } else {
            completed[completions.count] = (struct peak_mark){time, (double)completions.count + 1};
            completions.count++;
        }
    }
    for (size_t first = 0; first < count; first++) {
        for (size_t last = first; last < count; last++) {
            double rate = (double)(last - first + 1) / (completed[last].time - posted[first].time);
            best = rate > best ? rate : best;
        }
    }
    double found = peak_rate(&posts, &completions);
    EXPECT(found <= best && found > best * 0.999999);
}

TEST(it_finds_the_best_run)
{
    for_seeds(2000, schedule);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_finds_the_best_run)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
