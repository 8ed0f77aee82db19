/* An interval tree, balanced as a treap: ordered by start, and a heap by a hash of each node's own
 * address. Its depth, and so that of the recursion here, is logarithmic whatever the ranges are. */
#include "util/ranges.h"

enum { LOWER, HIGHER };

static uint64_t priority_of(const struct range *range)
{
    uint64_t bits = (uintptr_t)range;

    for (int round = 0; round < 2; round++) {
        bits *= UINT64_C(0x9e3779b97f4a7c15);
        bits ^= bits >> 32;
    }
    return bits;
}

/* Which child of `parent` leads to `range`. */
static int side_for(const struct range *parent, const struct range *range)
{
    return range->start == parent->start ? (uintptr_t)range > (uintptr_t)parent
                                         : range->start > parent->start;
}

static struct range *set_child(struct range *parent, int side, struct range *child)
{
    parent->children[side] = child;
    parent->last_end = parent->end;
    for (int i = LOWER; i <= HIGHER; i++)
        if (parent->children[i] && parent->children[i]->last_end > parent->last_end)
            parent->last_end = parent->children[i]->last_end;
    return parent;
}

/* These return the subtree's new root. */
// NOLINTBEGIN(misc-no-recursion)

static struct range *insert(struct range *root, struct range *range)
{
    if (!root)
        return range;
    int side = side_for(root, range);
    struct range *child = insert(root->children[side], range);
    if (priority_of(child) <= priority_of(root))
        return set_child(root, side, child);
    return set_child(child, !side, set_child(root, side, child->children[!side]));
}

static struct range *merge(struct range *lower, struct range *higher)
{
    if (!lower || !higher)
        return lower ? lower : higher;
    if (priority_of(lower) > priority_of(higher))
        return set_child(lower, HIGHER, merge(lower->children[HIGHER], higher));
    return set_child(higher, LOWER, merge(lower, higher->children[LOWER]));
}

static struct range *erase(struct range *root, struct range *range)
{
    if (root == range)
        return merge(root->children[LOWER], root->children[HIGHER]);
    int side = side_for(root, range);
    return set_child(root, side, erase(root->children[side], range));
}

// NOLINTEND(misc-no-recursion)

void ranges_add(struct ranges *ranges, struct range *range, const void *memory, size_t size)
{
    uintptr_t start = (uintptr_t)memory, end = start + min_size(size, UINTPTR_MAX - start);

    *range = (struct range){.start = start, .end = end, .last_end = end};
    ranges->root = insert(ranges->root, range);
}

void ranges_remove(struct ranges *ranges, struct range *range)
{
    ranges->root = erase(ranges->root, range);
}

/* A range that starts at `latest_start` or before, and whose last byte is `earliest_last` or after.
 * If the lower subtree reaches that far but starts too late, so does the higher one. */
static struct range *find(struct range *range, uintptr_t latest_start, uintptr_t earliest_last)
{
    while (range && (range->start > latest_start || range->end <= earliest_last)) {
        struct range *lower = range->children[LOWER];
        range = lower && lower->last_end > earliest_last ? lower : range->children[HIGHER];
    }
    return range;
}

struct range *ranges_find_overlapping(const struct ranges *ranges, const void *memory, size_t size)
{
    return find(ranges->root, (uintptr_t)memory + size - 1, (uintptr_t)memory);
}

struct range *ranges_find_containing(const struct ranges *ranges, const void *memory, size_t size)
{
    return find(ranges->root, (uintptr_t)memory, (uintptr_t)memory + size - 1);
}
