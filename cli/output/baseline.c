/* What has got worse since an earlier result: its ranks, and its rows. */
#include "output/baseline.h"

#include "common/units.h"

#include "util/error.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

/* Loss has got worse once it has doubled, and grown by this share of what was sent. */
#define WORSE_LOSS 0.001

enum { LISTED_MAX = 20 };

void baseline_worse(struct comparison *comparison, json_t *ranks, const char *format, ...)
{
    char text[1024];
    va_list arguments;

    if (comparison->listed == LISTED_MAX) {
        comparison->unlisted++;
        json_decref(ranks);
        return;
    }
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    comparison->listed++;
    report_finding(comparison->report, (struct finding){"worse", ranks, .advice = NULL}, "%s",
                   text);
}

bool baseline_has_worsened(const char *field, double before, double after, struct words *change)
{
    char *text = change->text;

    if (strcmp(field, "median_us") == 0) {
        snprintf(text, sizeof *change, "latency rose from %.20s to %.20s",
                 show_seconds(before / 1e6).text, show_seconds(after / 1e6).text);
        return before > 0 && after > WORSE_LATENCY * before;
    }
    if (strcmp(field, "lost") == 0) {
        snprintf(text, sizeof *change, "loss rose from %.3g%% to %.3g%%", 100 * before,
                 100 * after);
        return after > 2 * before && after > before + WORSE_LOSS;
    }
    snprintf(text, sizeof *change, "bandwidth fell by %.0f%%, from %.20s to %.20s",
             before > 0 ? 100 * (1 - after / before) : 0, show_rate(before).text,
             show_rate(after).text);
    return after < WORSE_RATE * before;
}

/* ---- Ranks ---- */

static bool took_part(const json_t *rank)
{
    return !*field_text(rank, "state") || strcmp(field_text(rank, "state"), "ok") == 0;
}

/* The ranks of each host, in order. */
static json_t *ranks_by_host(const json_t *ranks)
{
    json_t *hosts = json_object(), *rank;
    size_t index;

    json_array_foreach(ranks, index, rank) {
        const char *host = field_text(rank, "host");
        if (*host && !json_object_get(hosts, host))
            json_object_set_new(hosts, host, json_array());
        json_array_append_new(json_object_get(hosts, host), json_integer((json_int_t)index));
    }
    return hosts;
}

static void match_ranks(struct comparison *comparison)
{
    const struct report *report = comparison->report, *old = comparison->old;
    json_t *now_on = ranks_by_host(report->ranks), *was_on = ranks_by_host(old->ranks), *ranks,
           *rank;
    const char *host;
    size_t place;

    for (place = 0; place < json_array_size(report->ranks); place++)
        comparison->former[place] = -1;
    json_object_foreach(was_on, host, ranks) {
        json_t *lost = json_array();
        bool was_there = false;
        json_array_foreach(ranks, place, rank) {
            json_t *current = json_array_get(json_object_get(now_on, host), place);
            size_t index = (size_t)json_integer_value(current);
            if (!took_part(json_array_get(old->ranks, (size_t)json_integer_value(rank))))
                continue;
            was_there = true;
            if (current && took_part(json_array_get(report->ranks, index)))
                comparison->former[index] = (int)json_integer_value(rank);
            else if (current)
                json_array_append(lost, current);
        }
        if (was_there && (json_array_size(lost) || !json_object_get(now_on, host)))
            baseline_worse(comparison, json_incref(lost), "%s took part before, and is now %s",
                           host, json_array_size(lost) ? "lost" : "missing");
        json_decref(lost);
    }
    json_decref(now_on);
    json_decref(was_on);
}

/* ---- Rows ---- */

static const json_t *rows_of(const struct report *report)
{
    const json_t *rows = json_object_get(report->root, report->layout->rows);

    return rows ? rows : report->results;
}

/* With `former`, in the ranks of the old result. The caller frees it. */
static char *key_of(const json_t *row, const int *former, size_t ranks)
{
    double ends[2];

    for (int i = 0; i < 2; i++) {
        const json_t *end = json_object_get(row, i ? "to" : "from");
        ends[i] = !json_is_number(end)           ? -2
                  : !former                      ? json_number_value(end)
                  : is_count(end, (double)ranks) ? former[(size_t)json_number_value(end)]
                                                 : -1;
    }
    return new_text("%.0f %.0f %.0f", field_number(row, "size"), ends[0], ends[1]);
}

/* Returns whether the row has it. */
static bool figure_of(const json_t *row, const char *field, double *figure)
{
    *figure = field_number(row, field);
    if (strcmp(field, "lost") == 0)
        *figure = field_number(row, "sent") > 0 ? *figure / field_number(row, "sent") : 0;
    return json_is_number(json_object_get(row, field));
}

static void report_row(struct comparison *comparison, const json_t *row, const char *change)
{
    const json_t *root = comparison->report->root;
    double ranks = (double)json_array_size(comparison->report->ranks);
    bool has_from = is_count(json_object_get(row, "from"), ranks);
    bool has_to = is_count(json_object_get(row, "to"), ranks);
    int from = (int)field_number(row, "from"), to = (int)field_number(row, "to");
    json_t *ends = json_array();

    if (has_from)
        json_array_append_new(ends, json_integer(from));
    if (has_to)
        json_array_insert_new(ends, has_from && from < to, json_integer(to));
    baseline_worse(comparison, ends, "messages of %s%s%s%s%s: %s",
                   show_size((size_t)field_number(row, "size")).text, has_from ? " from " : "",
                   has_from ? report_host(root, from) : "", has_to ? " to " : "",
                   has_to ? report_host(root, to) : "", change);
}

static void compare_rows(struct comparison *comparison, const json_t *rows, const json_t *old_rows)
{
    static const char *const fields[] = {"bytes_per_s", "median_us", "lost", NULL};
    json_t *by_key = json_object(), *row;
    struct words change;
    double before, after;
    size_t index;

    json_array_foreach(old_rows, index, row) {
        char *key = key_of(row, NULL, 0);
        json_object_set(by_key, key, row);
        free(key);
    }
    json_array_foreach(rows, index, row) {
        char *key = key_of(row, comparison->former, json_array_size(comparison->report->ranks));
        for (const char *const *field = fields; *field; field++) {
            if (!figure_of(json_object_get(by_key, key), *field, &before) ||
                !figure_of(row, *field, &after))
                continue;
            comparison->compared++;
            if (baseline_has_worsened(*field, before, after, &change))
                report_row(comparison, row, change.text);
        }
        free(key);
    }
    json_decref(by_key);
}

static bool has_flag(const struct report *report, const char *field)
{
    const json_t *value = json_object_get(report->root, field);

    return json_is_true(value) || json_array_size(value);
}

static int check_flag(const struct report *report, const struct report *old, const char *name,
                      const char *field, const char *flag)
{
    bool had = has_flag(old, field);

    if (had == has_flag(report, field))
        return 0;
    return fail(EINVAL, "%s was measured %s %s, and this result %s", name, had ? "with" : "without",
                flag, had ? "without" : "with it");
}

static int check_likeness(const struct report *report, const struct report *old, const char *name)
{
    const char *command = field_text(report->root, "command");

    if (strcmp(command, field_text(old->root, "command")) != 0)
        return fail(EINVAL, "%s is a result of \"%s\", and this one of \"%s\"", name,
                    field_text(old->root, "command"), command);
    if (!report->layout || !report->layout->columns)
        return fail(EINVAL, "a result of \"%s\" has no figures to compare", command);
    for (int i = 0; i < 1 + report->layout->measures_pairs; i++) {
        const char *field = i ? "sizes" : "op";
        const json_t *now = json_object_get(report->root, field);
        const json_t *then = json_object_get(old->root, field);
        if (now && then && !json_equal(now, then))
            return fail(EINVAL, "%s was measured with another %s", name, i ? "-s" : "--op");
    }
    int rc = check_flag(report, old, name, "rails", "--each-port");
    return rc < 0 ? rc : check_flag(report, old, name, "verify", "--verify");
}

int baseline_compare(struct report *report, const struct report *old, const char *old_name)
{
    int rc = check_likeness(report, old, old_name);

    if (rc < 0)
        return rc;
    struct comparison comparison = {
        report, old, .former = allocate(json_array_size(report->ranks), sizeof(int))};
    report_retract(report, "worse");
    match_ranks(&comparison);
    if (report->pairs) {
        baseline_compare_pairs(&comparison);
    } else {
        compare_rows(&comparison, json_object_get(report->root, "totals"),
                     json_object_get(old->root, "totals"));
        compare_rows(&comparison, rows_of(report), rows_of(old));
    }
    free(comparison.former);
    if (!comparison.compared)
        return fail(EINVAL, "%s and this result have no figure for the same hosts, ports and sizes",
                    old_name);
    if (comparison.unlisted)
        report_finding(report, (struct finding){.kind = "worse"}, "%ld more things got worse",
                       comparison.unlisted);
    json_object_set_new(report->root, "baseline",
                        json_pack("{so sI sI}", "file", report_string(old_name), "compared",
                                  (json_int_t)comparison.compared, "worse",
                                  (json_int_t)comparison.listed + comparison.unlisted));
    return 0;
}
