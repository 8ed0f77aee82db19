/* The tag queue, against a plain search. */
#include "message/tags.h"
#include "unit.h"

enum { ENTRIES = 2000 };

static struct tagged entries[ENTRIES];
static bool queued[ENTRIES];

static struct tagged *oldest(size_t count, int64_t tag)
{
    for (size_t i = 0; i < count; i++)
        if (queued[i] && (tag == ANY_TAG || entries[i].tag == tag))
            return &entries[i];
    return NULL;
}

static void schedule(void)
{
    size_t spread = (size_t)1 << below(12), count = 0;
    int64_t stride = below(2) ? 1 : INT64_C(1) << 40;
    struct tag_queue queue;

    tags_init(&queue);
    while (count < ENTRIES || queue.count) {
        int64_t tag = below(20) ? (int64_t)below(spread) * stride : ANY_TAG;
        struct tagged *found = tags_find(&queue, tag);
        size_t any = below(ENTRIES);
        EXPECT(found == oldest(count, tag));
        if (count < ENTRIES && below(5) < 3) {
            entries[count].tag = (int64_t)below(spread) * stride;
            queued[count] = true;
            tags_push(&queue, &entries[count++]);
        } else if (found || (any < count && queued[any])) {
            found = found ? found : &entries[any];
            queued[found - entries] = false;
            tags_remove(&queue, found);
        }
    }
    EXPECT(!queue.indexed);
    tags_free(&queue);
}

TEST(it_finds_the_oldest_entry_with_a_tag)
{
    for_seeds(60, schedule);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_finds_the_oldest_entry_with_a_tag)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
