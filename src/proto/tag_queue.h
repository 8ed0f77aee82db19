/* A queue in which the oldest entry with a given tag is found in constant time. While lookups hit
 * the head, as they do when messages are received in order, it keeps no index. */
#ifndef WIREUP_PROTO_TAG_QUEUE_H
#define WIREUP_PROTO_TAG_QUEUE_H

#include "util/list.h"

enum { ANY_TAG = -1 };

struct tag_entry {
    struct list link;
    struct tag_entry *chain; /* in its bucket: circular, oldest after newest */
    int64_t tag;
};

struct tag_queue {
    struct list entries;
    uint32_t count, wildcards; /* the second counts entries with ANY_TAG */
    bool indexed;
    uint8_t bucket_bits;
    uint8_t back_link;          /* see tag_queue_init_removable */
    struct tag_entry **buckets; /* each points to its newest entry; kept for the next index */
};

/* For a queue in which each entry that is removed is the oldest with its tag. */
static inline void tag_queue_init(struct tag_queue *queue)
{
    *queue = (struct tag_queue){0};
    list_init(&queue->entries);
}

/* For a queue from which any entry may be removed. Doing that in constant time takes one more
 * `struct tag_entry *` for each entry, which lies `back_link` bytes after the entry's start. */
static inline void tag_queue_init_removable(struct tag_queue *queue, uint8_t back_link)
{
    tag_queue_init(queue);
    queue->back_link = back_link;
}

/* Frees the index. A later search builds a new one. */
void tag_queue_drop_index(struct tag_queue *queue);

void tag_queue_index(struct tag_queue *queue, struct tag_entry *entry);
void tag_queue_unindex(struct tag_queue *queue, struct tag_entry *entry);
struct tag_entry *tag_queue_search(struct tag_queue *queue, int64_t tag);

/* For a queue that is not indexed, and an entry without ANY_TAG. */
static inline void tag_queue_append(struct tag_queue *queue, struct tag_entry *entry)
{
    list_append(&queue->entries, &entry->link);
    queue->count++;
}

static inline void tag_queue_push(struct tag_queue *queue, struct tag_entry *entry)
{
    tag_queue_append(queue, entry);
    queue->wildcards += entry->tag == ANY_TAG;
    if (UNLIKELY(queue->indexed))
        tag_queue_index(queue, entry);
}

/* Adds an entry before `next`, which is the link of another, or `entries`. */
static inline void tag_queue_insert(struct tag_queue *queue, struct tag_entry *entry,
                                    struct list *next)
{
    if (next != &queue->entries)
        tag_queue_drop_index(queue);
    tag_queue_push(queue, entry);
    list_remove(&entry->link);
    list_append(next, &entry->link);
}

static inline void tag_queue_remove(struct tag_queue *queue, struct tag_entry *entry)
{
    list_remove(&entry->link);
    queue->count--;
    queue->wildcards -= entry->tag == ANY_TAG;
    if (UNLIKELY(queue->indexed))
        tag_queue_unindex(queue, entry);
}

static inline struct tag_entry *tag_queue_head(const struct tag_queue *queue)
{
    return queue->count ? container_of(queue->entries.next, struct tag_entry, link) : NULL;
}

/* The oldest entry with this tag, or with any if it is ANY_TAG. */
static inline struct tag_entry *tag_queue_find(struct tag_queue *queue, int64_t tag)
{
    struct tag_entry *head = tag_queue_head(queue);

    return !head || head->tag == tag || tag == ANY_TAG ? head : tag_queue_search(queue, tag);
}

#endif
