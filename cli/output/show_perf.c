/* The text of `perf lat` and `perf bw`: a table for each pair. */
#include "output/show.h"

#include "common/units.h"

#include <string.h>

static void print_heading(const json_t *root, const json_t *row, const struct column *columns)
{
    int from = (int)field_number(row, "from"), to = (int)field_number(row, "to");

    print(COLOUR_NONE, "%s\n", "");
    print(COLOUR_BOLD, "rank %d (%s) -> rank %d (%s) over %s (%s)\n", from, report_host(root, from),
          to, report_host(root, to), field_text(row, "transport"), field_text(row, "method"));
    print(COLOUR_NONE, "%10s", "size");
    print_titles(columns);
}

static void print_tables(const json_t *root, const char *title, const struct column *columns)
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
            print_heading(root, row, columns);
        print(COLOUR_NONE, "%10s", show_size((size_t)field_number(row, "size")).text);
        print_figures(row, columns, COLOUR_NONE);
        last = row;
    }
}

static void print_latency(const json_t *root)
{
    static const struct column columns[] = {
        {"median", "median_us", 10, 2, 1}, {"mean", "mean_us", 10, 2, 1},
        {"p99", "p99_us", 10, 2, 1},       {"p99.9", "p999_us", 10, 2, 1},
        {"min", "min_us", 10, 2, 1},       {"max", "max_us", 10, 2, 1},
        {"samples", "messages", 10, 0, 1}, {0}};

    print_tables(root,
                 strcmp(field_text(root, "op"), "read") == 0
                     ? "Latency in microseconds (a whole read)"
                     : "Latency in microseconds (half a round trip)",
                 columns);
}

static void print_bandwidth(const json_t *root)
{
    static const struct column columns[] = {{"MB/s", "bytes_per_s", 10, 1, 1e6},
                                            {"Gbit/s", "bytes_per_s", 10, 3, 1e9 / 8},
                                            {"messages/s", "messages_per_s", 10, 0, 1},
                                            {"messages", "messages", 10, 0, 1},
                                            {0}};

    print_tables(root, "Bandwidth in one direction", columns);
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
