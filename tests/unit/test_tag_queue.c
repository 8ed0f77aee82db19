/* The tag queue, against a plain search. */
#include "proto/tag_queue.h"
#include "unit.h"

enum { ENTRIES = 2000 };

static struct entry {
    struct tag_entry node, *back_link;
} entries[ENTRIES];
static bool queued[ENTRIES];

static struct tag_entry *oldest(size_t count, int64_t tag)
{
    for (size_t i = 0; i < count; i++)
        if (queued[i] && (tag == ANY_TAG || entries[i].node.tag == tag))
            return &entries[i].node;
    return NULL;
}

static void schedule(void)
{
    size_t spread = (size_t)1 << below(12), count = 0;
    int64_t stride = below(2) ? 1 : INT64_C(1) << 40;
    struct tag_queue queue;

    if (below(2))
        tag_queue_init(&queue);
    else
        tag_queue_init_removable(&queue, offsetof(struct entry, back_link));
    while (count < ENTRIES || queue.count) {
        int64_t tag = below(20) ? (int64_t)below(spread) * stride : ANY_TAG;
        struct tag_entry *found = tag_queue_find(&queue, tag);
        size_t any = below(ENTRIES);
        EXPECT(found == oldest(count, tag));
        if (count < ENTRIES && below(5) < 3) {
            entries[count].node.tag = (int64_t)below(spread) * stride;
            queued[count] = true;
            tag_queue_push(&queue, &entries[count++].node);
        } else if (found || (any < count && queued[any])) {
            found =
                found && (below(2) || any >= count || !queued[any]) ? found : &entries[any].node;
            queued[container_of(found, struct entry, node) - entries] = false;
            tag_queue_remove(&queue, found);
        }
    }
    EXPECT(!queue.indexed);
    tag_queue_drop_index(&queue);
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
