/* The results of `check` and `perf matrix`, one for each ordered pair. A thousand hosts have a
 * million, which as JSON objects would take over a gigabyte, so they are kept in this table. */
#ifndef WIREUP_CLI_OUTPUT_PAIRS_H
#define WIREUP_CLI_OUTPUT_PAIRS_H

#include "common/common.h"

#include <jansson.h>

enum outcome {
    UNTESTED,
    PASSED,
    SLOW, /* it passed, and a verdict has blamed its figures */
    UNREACHABLE,
    STALLED, /* small messages pass, and large ones do not */
    CORRUPT,
    LOST, /* one of its ranks is */
};

/* What became of datagrams sent this way, when no connection could be made. */
enum echo { ECHO_UNTRIED, ECHO_HEARD, ECHO_SILENT };

enum metric { BANDWIDTH, LATENCY, METRICS };

/* Zero means not measured. */
struct figures {
    float bytes_per_s, median_us, min_us;
};

/* A number that stands for a text of the table. 0 is none. */
typedef uint32_t text_id;

struct pair {
    int from, to;
    uint8_t rail;    /* the set of like ports that it used */
    uint8_t outcome; /* enum outcome */
    uint8_t echo;    /* enum echo */
    bool repeated;   /* tested again beside other pairs, with the full time limit */
    text_id transport, method, reason, fallback, from_device, to_device;

    struct figures together;  /* in its round */
    struct figures alone;     /* its best with the fabric to itself */
    struct figures usual;     /* what good pairs did alone at that time */
    uint8_t tries;            /* alone */
    uint8_t strikes[METRICS]; /* the tries in which it was slow while a good pair was not */
    float share[METRICS];     /* its speed over that of its like; 0 if unknown */
};

enum { RAILS_MAX = 64 };

struct pairs {
    struct pair *all;
    size_t count, capacity;
    int ranks, rails;
    bool saved;          /* read from a file, so that no pair can be tested again */
    int *nodes;          /* for each rank, the lowest rank on its host */
    json_t *texts, *ids; /* an array, and an object that leads back into it */
};

/* The table starts empty, and each rank on a host of its own. */
struct pairs *pairs_new(int ranks, int rails);
void pairs_free(struct pairs *pairs);

void pairs_add(struct pairs *pairs, const struct pair *pair);

/* Gives every pair its place, untested if it was missing, so that pair_at works. */
void pairs_spread(struct pairs *pairs);

static inline struct pair *pair_at(const struct pairs *pairs, int rail, int from, int to)
{
    size_t ranks = (size_t)pairs->ranks;

    return &pairs->all[((size_t)rail * ranks + (size_t)from) * ranks + (size_t)to];
}

/* From a JSON string, or 0 from anything else; and back, where 0 gives "". Equal names of
 * transports, methods and devices get equal ids. */
text_id pairs_keep(struct pairs *pairs, json_t *string);
const char *pairs_text(const struct pairs *pairs, text_id id);

static inline bool pair_works(const struct pair *pair)
{
    return pair->outcome == PASSED || pair->outcome == SLOW;
}

/* Whether an abridged result keeps it. */
static inline bool pair_is_suspect(const struct pair *pair)
{
    return pair->outcome > PASSED || pair->fallback || pair->strikes[BANDWIDTH] ||
           pair->strikes[LATENCY];
}

/* Whether it stays within one host. */
bool pair_is_local(const struct pairs *pairs, const struct pair *pair);

#endif
