/* The index of a tag queue: a hash table whose buckets keep their entries in order. */
#include "proto/tag_queue.h"

#include <stdlib.h>

/* A bucket costs at most 4 bytes for each entry. */
enum { SHORT_QUEUE = 8, ENTRIES_PER_BUCKET = 4, KEPT_BITS_MAX = 12 };

static struct tag_entry **bucket_of(const struct tag_queue *queue, int64_t tag)
{
    return &queue->buckets[(uint64_t)tag * UINT64_C(0x9e3779b97f4a7c15) >>
                           (64 - queue->bucket_bits)];
}

static struct tag_entry **back_link_of(const struct tag_queue *queue, struct tag_entry *entry)
{
    return (struct tag_entry **)((char *)entry + queue->back_link);
}

static void set_next(const struct tag_queue *queue, struct tag_entry *entry, struct tag_entry *next)
{
    entry->chain = next;
    if (queue->back_link)
        *back_link_of(queue, next) = entry;
}

static void chain(struct tag_queue *queue, struct tag_entry *entry)
{
    struct tag_entry **newest = bucket_of(queue, entry->tag);

    set_next(queue, entry, *newest ? (*newest)->chain : entry);
    if (*newest)
        set_next(queue, *newest, entry);
    *newest = entry;
}

static bool is_crowded(const struct tag_queue *queue)
{
    return queue->count > (size_t)ENTRIES_PER_BUCKET << queue->bucket_bits;
}

void tag_queue_drop_index(struct tag_queue *queue)
{
    free(queue->buckets);
    queue->buckets = NULL;
    queue->indexed = false;
}

/* Without memory for an index, searches are slow but right. */
static void rebuild(struct tag_queue *queue)
{
    if (!queue->buckets || is_crowded(queue)) {
        free(queue->buckets);
        for (queue->bucket_bits = 1; is_crowded(queue);)
            queue->bucket_bits++;
        queue->buckets = calloc((size_t)1 << queue->bucket_bits, sizeof(struct tag_entry *));
    }
    queue->indexed = queue->buckets;
    if (!queue->indexed)
        return;
    list_each(node, &queue->entries)
        chain(queue, container_of(node, struct tag_entry, link));
}

void tag_queue_index(struct tag_queue *queue, struct tag_entry *entry)
{
    if (is_crowded(queue))
        rebuild(queue);
    else
        chain(queue, entry);
}

void tag_queue_unindex(struct tag_queue *queue, struct tag_entry *entry)
{
    struct tag_entry **newest = bucket_of(queue, entry->tag);
    struct tag_entry *before = queue->back_link ? *back_link_of(queue, entry) : *newest;

    while (before->chain != entry)
        before = before->chain;
    set_next(queue, before, entry->chain);
    if (*newest == entry)
        *newest = before == entry ? NULL : before;
    queue->indexed = queue->count > 0;
    if (!queue->indexed && queue->bucket_bits > KEPT_BITS_MAX)
        tag_queue_drop_index(queue);
}

struct tag_entry *tag_queue_search(struct tag_queue *queue, int64_t tag)
{
    if (!queue->indexed && queue->count > SHORT_QUEUE)
        rebuild(queue);
    if (!queue->indexed) {
        list_each(node, &queue->entries)
            if (container_of(node, struct tag_entry, link)->tag == tag)
                return container_of(node, struct tag_entry, link);
        return NULL;
    }
    struct tag_entry *newest = *bucket_of(queue, tag), *entry = newest;
    while (entry) {
        entry = entry->chain;
        if (entry->tag == tag)
            return entry;
        if (entry == newest)
            break;
    }
    return NULL;
}
