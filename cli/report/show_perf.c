/* The text of `perf lat` and `perf bw`: a table for each pair. */
#include "report/report.h"

#include "report/terminal.h"
#include "units.h"

#include <string.h>

/* A list of these ends with one that has no title. */
struct figure {
    const char *title, *field;
    double unit;
    int decimals;
};

static void print_heading(const json_t *root, const json_t *row, const struct figure *figures)
{
    int from = (int)field_number(row, "from"), to = (int)field_number(row, "to");

    print(COLOUR_NONE, "%s\n", "");
    print(COLOUR_BOLD, "rank %d (%s) -> rank %d (%s) over %s (%s)\n", from, report_host(root, from),
          to, report_host(root, to), field_text(row, "transport"), field_text(row, "method"));
    print(COLOUR_NONE, "%10s", "size");
    for (; figures->title; figures++)
        print(COLOUR_NONE, " %10s", figures->title);
    putchar('\n');
}

static void print_tables(const json_t *root, const char *title, const struct figure *figures)
{
    const json_t *rows = json_object_get(root, "pairs"), *row, *last = NULL;
    size_t index, ranks = json_array_size(json_object_get(root, "ranks"));

    if (!rows)
        rows = json_object_get(root, "results");
    print(COLOUR_NONE, "%s, --op %s%s%s\n", title, field_text(root, "op"),
          json_is_true(json_object_get(root, "verify")) ? ", every byte verified" : "",
          ranks > 2 ? "; rank 0 with each other rank in turn" : "");
    json_array_foreach(rows, index, row) {
        if (!json_equal(json_object_get(row, "from"), json_object_get(last, "from")) ||
            !json_equal(json_object_get(row, "to"), json_object_get(last, "to")))
            print_heading(root, row, figures);
        print(COLOUR_NONE, "%10s", show_size((size_t)field_number(row, "size")).text);
        for (const struct figure *each = figures; each->title; each++)
            print(COLOUR_NONE, " %10s",
                  show_figure(row, each->field, each->unit, each->decimals).text);
        putchar('\n');
        last = row;
    }
}

static void print_latency(const json_t *root)
{
    static const struct figure figures[] = {
        {"median", "median_us", 1, 2}, {"mean", "mean_us", 1, 2},
        {"p99", "p99_us", 1, 2},       {"p99.9", "p999_us", 1, 2},
        {"min", "min_us", 1, 2},       {"max", "max_us", 1, 2},
        {"samples", "messages", 1, 0}, {0}};

    print_tables(root,
                 strcmp(field_text(root, "op"), "read") == 0
                     ? "Latency in microseconds (a whole read)"
                     : "Latency in microseconds (half a round trip)",
                 figures);
}

static void print_bandwidth(const json_t *root)
{
    static const struct figure figures[] = {{"MB/s", "bytes_per_s", 1e6, 1},
                                            {"Gbit/s", "bytes_per_s", 1e9 / 8, 3},
                                            {"messages/s", "messages_per_s", 1, 0},
                                            {"messages", "messages", 1, 0},
                                            {0}};

    print_tables(root, "Bandwidth in one direction", figures);
}

#define PAIR_COLUMNS "messages", "method", "from", "to", "from_host", "to_host", NULL

const struct layout latency_layout = {
    .print = print_latency,
    .rows = "pairs",
    .columns = (const char *const[]){"size", "transport", "median_us", "mean_us", "p99_us",
                                     "p999_us", "min_us", "max_us", PAIR_COLUMNS}};

const struct layout bandwidth_layout = {
    .print = print_bandwidth,
    .rows = "pairs",
    .columns =
        (const char *const[]){"size", "transport", "bytes_per_s", "messages_per_s", PAIR_COLUMNS}};
