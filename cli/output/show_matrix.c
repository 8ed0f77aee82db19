/* The text of `perf matrix`: the usual figures of each kind of path, and the heat maps. */
#include "output/show.h"

#include "common/terminal.h"
#include "common/units.h"

static void print_path(const json_t *root, const json_t *path)
{
    double rate = field_number(path, "bytes_per_s"), latency = field_number(path, "median_us");

    print(COLOUR_NONE, "  %s, %s", show_path(root, path).text,
          json_is_true(json_object_get(path, "local")) ? "within a host" : "between hosts");
    if (rate > 0)
        print(COLOUR_NONE, ": median %s (%.3g Gbit/s)", show_rate(rate).text, rate * 8e-9);
    if (latency > 0)
        print(COLOUR_NONE, "%s %s", rate > 0 ? " and" : ": median",
              show_seconds(latency / 1e6).text);
    putchar('\n');
}

static void print_matrix(const struct report *report)
{
    const json_t *root = report->root, *path;
    double cleared = field_number(root, "pairs_cleared");
    size_t index;

    print_ranks(root);
    if (json_object_get(root, "paths")) {
        print(COLOUR_BOLD, "Pairs: ");
        print(COLOUR_NONE, "%.0f of %.0f work", count_working(root),
              field_number(root, "pairs_tested"));
        if (cleared > 0)
            print(COLOUR_NONE, "; %.0f seemed slow beside the others, but not alone", cleared);
        putchar('\n');
    }
    json_array_foreach(json_object_get(root, "paths"), index, path)
        print_path(root, path);
    print_heat_maps(report);
}

const struct layout matrix_layout = {
    .print_pairs = print_matrix,
    .measures_pairs = true,
    .columns =
        (const char *const[]){"from", "to", "ok", "transport", "median_us", "bytes_per_s", "min_us",
                              "bandwidth_ratio", "latency_ratio", "method", "fault", "reason",
                              "from_host", "to_host", "from_device", "to_device", NULL}};
