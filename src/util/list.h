/* An intrusive, circular, doubly linked list. A node that is in no list points to itself. */
#ifndef WIREUP_UTIL_LIST_H
#define WIREUP_UTIL_LIST_H

#include "util/util.h"

struct list {
    struct list *next, *prev;
};

/* The body may remove `node`, and no other. */
#define list_each(node, head)                                                                \
    for (struct list * (node) = (head)->next, *node##_next = (node)->next; (node) != (head); \
         (node) = node##_next, node##_next = (node)->next)

static inline void list_init(struct list *list)
{
    list->next = list->prev = list;
}

static inline bool list_empty(const struct list *list)
{
    return list->next == list;
}

static inline bool list_linked(const struct list *node)
{
    return node->next != node;
}

/* Inserts `node` before `head`, which is at the end when `head` is the list itself. */
static inline void list_append(struct list *head, struct list *node)
{
    node->prev = head->prev;
    node->next = head;
    head->prev->next = node;
    head->prev = node;
}

/* Harmless on a node that is in no list. */
static inline void list_remove(struct list *node)
{
    node->prev->next = node->next;
    node->next->prev = node->prev;
    list_init(node);
}

/* Makes `node`, which may be the list itself, the first. Those before it keep stale links. */
static inline void list_drop_before(struct list *head, struct list *node)
{
    head->next = node;
    node->prev = head;
}

/* Removes and returns the first node, or NULL. */
static inline struct list *list_pop(struct list *head)
{
    struct list *node = head->next;
    if (node == head)
        return NULL;
    head->next = node->next;
    node->next->prev = head;
    list_init(node);
    return node;
}

/* Some node for which `matches` holds, or NULL. It looks from both ends, so that it is quick when
 * nodes are sought oldest first, or newest first. */
static inline struct list *list_find(const struct list *head,
                                     bool (*matches)(const struct list *node, const void *arg),
                                     const void *arg)
{
    for (struct list *up = head->next, *down = head->prev; up != head;
         up = up->next, down = down->prev) {
        if (matches(up, arg))
            return up;
        if (matches(down, arg))
            return down;
        if (up == down || up->next == down)
            break;
    }
    return NULL;
}

static inline void list_move_all(struct list *to, struct list *from)
{
    for (struct list *node; (node = list_pop(from));)
        list_append(to, node);
}

#endif
