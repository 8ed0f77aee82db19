/* wu_split: an allgather of each rank's color and order, and a barrier once the parts are made. */
#include "subjob/parent.h"

#include <stdlib.h>

/* As gathered, in little-endian order. An absent rank's is all zeros, like one without a color. */
struct choice {
    uint32_t color_plus_one;
    uint32_t order;
};

struct place_in_part {
    int order, rank;
};

static int compare_places(const void *left, const void *right)
{
    const struct place_in_part *a = left, *b = right;

    return a->order != b->order ? (a->order > b->order) - (a->order < b->order) : a->rank - b->rank;
}

static int make_part(struct parent *parent, const struct choice *choices,
                     struct subjob_maker *maker)
{
    const uint32_t *color = &choices[parent->rank].color_plus_one;
    struct place_in_part *places = calloc((size_t)parent->size, sizeof *places);
    int *ranks = calloc((size_t)parent->size, sizeof *ranks);
    int count = 0, rc;

    if (places && ranks) {
        for (int rank = 0; rank < parent->size; rank++)
            if (choices[rank].color_plus_one == *color)
                places[count++] = (struct place_in_part){(int)le32toh(choices[rank].order), rank};
        qsort(places, (size_t)count, sizeof *places, compare_places);
        for (int i = 0; i < count; i++)
            ranks[i] = places[i].rank;
        rc = maker->make(maker,
                         context_name(parent->name + parent->splits, "split", color, sizeof *color),
                         ranks, count);
    } else {
        rc = fail_memory("the members of a sub-job");
    }
    free(places);
    free(ranks);
    return rc;
}

int split_run(struct parent *parent, struct collectives *collectives, int color, int order,
              struct subjob_maker *maker, int64_t deadline)
{
    struct choice *choices = calloc((size_t)parent->size, sizeof *choices);

    if (!choices)
        return collective_abort(collectives, CALL_SPLIT, fail_memory("the colors"));
    parent->splits++;
    if (color >= 0)
        choices[parent->rank] =
            (struct choice){htole32((uint32_t)color + 1), htole32((uint32_t)order)};
    int rc =
        collective_allgather(collectives, CALL_SPLIT, choices, sizeof *choices, NULL, deadline);
    if (rc == 0 && color >= 0 && (rc = make_part(parent, choices, maker)) < 0)
        rc = collective_abort(collectives, CALL_SPLIT, rc);
    free(choices);
    return rc < 0 ? rc : collective_allgather(collectives, CALL_SPLIT, NULL, 0, NULL, deadline);
}
