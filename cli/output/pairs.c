/* The table of pairs. */
#include "output/pairs.h"

#include <stdlib.h>
#include <string.h>

/* A longer text is a reason, which has its pair's addresses and so is not worth looking up. */
enum { LONGEST_NAME = 80 };

struct pairs *pairs_new(int ranks, int rails)
{
    struct pairs *pairs = allocate(1, sizeof *pairs);

    *pairs = (struct pairs){.all = allocate(1, sizeof *pairs->all), /* loops add to it */
                            .capacity = 1,
                            .ranks = ranks,
                            .rails = rails,
                            .nodes = allocate((size_t)ranks, sizeof(int)),
                            .texts = json_pack("[s]", ""),
                            .ids = json_object()};
    for (int rank = 0; rank < ranks; rank++)
        pairs->nodes[rank] = rank;
    return pairs;
}

void pairs_free(struct pairs *pairs)
{
    if (!pairs)
        return;
    json_decref(pairs->texts);
    json_decref(pairs->ids);
    free(pairs->nodes);
    free(pairs->all);
    free(pairs);
}

void pairs_add(struct pairs *pairs, const struct pair *pair)
{
    if (pairs->count == pairs->capacity) {
        pairs->capacity = 2 * pairs->capacity + 64;
        pairs->all = reallocate(pairs->all, pairs->capacity, sizeof *pairs->all);
    }
    pairs->all[pairs->count++] = *pair;
}

void pairs_spread(struct pairs *pairs)
{
    struct pair *listed = pairs->all;
    size_t count = pairs->count, ranks = (size_t)pairs->ranks;

    pairs->count = pairs->capacity = (size_t)pairs->rails * ranks * ranks;
    pairs->all = allocate(pairs->count, sizeof *pairs->all);
    for (size_t i = 0; i < pairs->count; i++)
        pairs->all[i] = (struct pair){.from = (int)(i / ranks % ranks),
                                      .to = (int)(i % ranks),
                                      .rail = (uint8_t)(i / ranks / ranks)};
    for (const struct pair *each = listed; count--; each++)
        *pair_at(pairs, each->rail, each->from, each->to) = *each;
    free(listed);
}

text_id pairs_keep(struct pairs *pairs, json_t *string)
{
    const char *text = json_string_value(string);

    if (!text || !*text)
        return 0;
    bool is_name = json_string_length(string) <= LONGEST_NAME;
    json_int_t id = is_name ? json_integer_value(json_object_get(pairs->ids, text)) : 0;
    if (!id) {
        id = (json_int_t)json_array_size(pairs->texts);
        if (is_name)
            json_object_set_new_nocheck(pairs->ids, text, json_integer(id));
        json_array_append(pairs->texts, string);
    }
    return (text_id)id;
}

const char *pairs_text(const struct pairs *pairs, text_id id)
{
    return json_string_value(json_array_get(pairs->texts, id));
}

bool pair_is_local(const struct pairs *pairs, const struct pair *pair)
{
    return pairs->nodes[pair->from] == pairs->nodes[pair->to] ||
           strcmp(pairs_text(pairs, pair->transport), "shm") == 0;
}
