/* A pair as an entry of "results". */
#include "output/entry.h"

#include "output/report.h"

#include "util/util.h"

#include <math.h>
#include <string.h>

#define LARGEST_FIGURE 1e18

static const char *const faults[] = {[SLOW] = "slow",
                                     [UNREACHABLE] = "unreachable",
                                     [STALLED] = "stalled",
                                     [CORRUPT] = "corrupt",
                                     [LOST] = "lost"};

static const struct text_field {
    const char *name;
    size_t offset;
    bool optional; /* left out, where the others are null */
} text_fields[] = {{"transport", offsetof(struct pair, transport), false},
                   {"method", offsetof(struct pair, method), false},
                   {"reason", offsetof(struct pair, reason), false},
                   {"from_device", offsetof(struct pair, from_device), false},
                   {"to_device", offsetof(struct pair, to_device), false},
                   {"fallback", offsetof(struct pair, fallback), true}};

json_t *entry_figure(double value)
{
    if (!(value > 0))
        return json_null();
    double digits = 5 - floor(log10(value)), scale = pow(10, fabs(digits));
    return json_real(digits > 0 ? round(value * scale) / scale : round(value / scale) * scale);
}

static void put(json_t *object, const char *name, json_t *value)
{
    json_object_set_new_nocheck(object, name, value);
}

static json_t *with_figures(json_t *object, const struct figures *figures)
{
    put(object, "median_us", entry_figure(figures->median_us));
    put(object, "min_us", entry_figure(figures->min_us));
    put(object, "bytes_per_s", entry_figure(figures->bytes_per_s));
    return object;
}

static void write_measures(json_t *entry, const struct pair *pair)
{
    with_figures(entry, &pair->together);
    put(entry, "bandwidth_ratio", entry_figure(pair->share[BANDWIDTH]));
    put(entry, "latency_ratio", entry_figure(pair->share[LATENCY] ? 1 / pair->share[LATENCY] : 0));
    if (pair->tries)
        put(entry, "alone",
            with_figures(json_pack("{si si si so}", "tries", pair->tries, "slow_tries",
                                   pair->strikes[BANDWIDTH], "late_tries", pair->strikes[LATENCY],
                                   "usual", with_figures(json_object(), &pair->usual)),
                         &pair->alone));
}

json_t *entry_write(const struct pairs *pairs, const struct pair *pair, bool measured)
{
    json_t *entry = json_object();

    put(entry, "from", json_integer(pair->from));
    put(entry, "to", json_integer(pair->to));
    if (pairs->rails > 1)
        put(entry, "rail", json_integer(pair->rail));
    put(entry, "ok", json_boolean(pair->outcome == PASSED));
    if (pair->outcome > PASSED)
        put(entry, "fault", json_string(faults[pair->outcome]));
    for (size_t i = 0; i < COUNT_OF(text_fields); i++) {
        text_id id = *(const text_id *)((const char *)pair + text_fields[i].offset);
        if (id || !text_fields[i].optional)
            put(entry, text_fields[i].name,
                id ? json_incref(json_array_get(pairs->texts, id)) : json_null());
    }
    if (pair->repeated)
        put(entry, "repeated", json_true());
    if (pair->echo)
        put(entry, "datagrams_pass", json_boolean(pair->echo == ECHO_HEARD));
    if (measured)
        write_measures(entry, pair);
    return entry;
}

static float read_figure(const json_t *object, const char *name)
{
    double value = field_number(object, name);

    return value > 1 / LARGEST_FIGURE && value < LARGEST_FIGURE ? (float)value : 0;
}

struct figures entry_read_figures(const json_t *object)
{
    return (struct figures){read_figure(object, "bytes_per_s"), read_figure(object, "median_us"),
                            read_figure(object, "min_us")};
}

void entry_read_texts(struct pairs *pairs, json_t *object, struct pair *pair)
{
    for (size_t i = 0; i < COUNT_OF(text_fields); i++)
        *(text_id *)((char *)pair + text_fields[i].offset) =
            pairs_keep(pairs, json_object_get(object, text_fields[i].name));
}

static uint8_t read_count(const json_t *object, const char *name)
{
    return (uint8_t)fmax(0, fmin(field_number(object, name), UINT8_MAX));
}

static void read_measures(const json_t *entry, struct pair *pair)
{
    const json_t *alone = json_object_get(entry, "alone");
    float delay = read_figure(entry, "latency_ratio");

    pair->together = entry_read_figures(entry);
    pair->share[BANDWIDTH] = read_figure(entry, "bandwidth_ratio");
    pair->share[LATENCY] = delay ? 1 / delay : 0;
    pair->alone = entry_read_figures(alone);
    pair->usual = entry_read_figures(json_object_get(alone, "usual"));
    pair->tries = read_count(alone, "tries");
    pair->strikes[BANDWIDTH] = read_count(alone, "slow_tries");
    pair->strikes[LATENCY] = read_count(alone, "late_tries");
}

static enum outcome read_outcome(const json_t *entry, const struct pair *pair)
{
    if (json_is_true(json_object_get(entry, "ok")))
        return PASSED;
    for (enum outcome outcome = SLOW; outcome <= LOST; outcome++)
        if (strcmp(field_text(entry, "fault"), faults[outcome]) == 0)
            return outcome;
    return pair->together.bytes_per_s ? SLOW : UNREACHABLE;
}

const char *entry_read(struct pairs *pairs, json_t *entry)
{
    const json_t *echo = json_object_get(entry, "datagrams_pass");
    const json_t *rail = json_object_get(entry, "rail");

    if (!is_count(json_object_get(entry, "from"), pairs->ranks) ||
        !is_count(json_object_get(entry, "to"), pairs->ranks))
        return "its \"from\" or \"to\" is not one of the ranks";
    if (rail && !is_count(rail, pairs->rails))
        return "its \"rail\" is not one of the rails";
    if (!json_is_boolean(json_object_get(entry, "ok")))
        return "its \"ok\" is neither true nor false";
    const char *fault = figures_fault(entry);
    if (fault)
        return fault;

    struct pair pair = {.from = (int)field_number(entry, "from"),
                        .to = (int)field_number(entry, "to"),
                        .rail = (uint8_t)json_number_value(rail),
                        .echo = !echo                ? ECHO_UNTRIED
                                : json_is_true(echo) ? ECHO_HEARD
                                                     : ECHO_SILENT,
                        .repeated = json_is_true(json_object_get(entry, "repeated"))};
    entry_read_texts(pairs, entry, &pair);
    read_measures(entry, &pair);
    pair.outcome = (uint8_t)read_outcome(entry, &pair);
    if (pair.from != pair.to)
        pairs_add(pairs, &pair);
    return NULL;
}
