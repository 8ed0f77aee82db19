/* A queue in which the oldest entry with a given tag is found in constant time. While lookups hit
 * the head, as they do when messages are received in order, it keeps no index. */
#ifndef WIREUP_PROTO_TAGS_H
#define WIREUP_PROTO_TAGS_H

#include "util/list.h"

enum { ANY_TAG = -1 };

struct tagged {
    struct list link;
    struct tagged *chain; /* in its bucket: circular, oldest after newest */
    int64_t tag;
};

struct tag_queue {
    struct list entries;
    uint32_t count, wild; /* `wild` have ANY_TAG */
    bool indexed;
    uint8_t bucket_bits;
    uint8_t back_link;       /* see tags_init_removable */
    struct tagged **buckets; /* each points to its newest entry; kept for the next index */
};

/* For a queue in which each entry that is removed is the oldest with its tag. */
static inline void tags_init(struct tag_queue *queue)
{
    *queue = (struct tag_queue){0};
    list_init(&queue->entries);
}

/* For a queue from which any entry may be removed. Doing that in constant time takes one more
 * `struct tagged *` for each entry, which lies `back_link` bytes after the entry's start. */
static inline void tags_init_removable(struct tag_queue *queue, uint8_t back_link)
{
    tags_init(queue);
    queue->back_link = back_link;
}

/* Frees the index. A later search builds a new one. */
void tags_drop_index(struct tag_queue *queue);

void tags_index(struct tag_queue *queue, struct tagged *entry);
void tags_unindex(struct tag_queue *queue, struct tagged *entry);
struct tagged *tags_search(struct tag_queue *queue, int64_t tag);

/* For a queue that is not indexed. */
static inline void tags_append(struct tag_queue *queue, struct tagged *entry)
{
    list_append(&queue->entries, &entry->link);
    queue->count++;
    queue->wild += entry->tag == ANY_TAG;
}

static inline void tags_push(struct tag_queue *queue, struct tagged *entry)
{
    tags_append(queue, entry);
    if (UNLIKELY(queue->indexed))
        tags_index(queue, entry);
}

static inline void tags_remove(struct tag_queue *queue, struct tagged *entry)
{
    list_remove(&entry->link);
    queue->count--;
    queue->wild -= entry->tag == ANY_TAG;
    if (UNLIKELY(queue->indexed))
        tags_unindex(queue, entry);
}

static inline struct tagged *tags_head(const struct tag_queue *queue)
{
    return queue->count ? container_of(queue->entries.next, struct tagged, link) : NULL;
}

/* The oldest entry with this tag, or with any if it is ANY_TAG. */
static inline struct tagged *tags_find(struct tag_queue *queue, int64_t tag)
{
    struct tagged *head = tags_head(queue);

    return !head || head->tag == tag || tag == ANY_TAG ? head : tags_search(queue, tag);
}

#endif
