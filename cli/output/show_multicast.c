/* The text of `perf mcast` and `perf bcast`. */
#include "multicast.h"

#include "common/units.h"
#include "output/show.h"

#include <math.h>
#include <string.h>

static struct words size_of(const json_t *row)
{
    return show_size((size_t)fmin(fmax(field_number(row, "size"), 0), 0x1p60));
}

static struct words rank_of(const json_t *root, const json_t *row, const char *field)
{
    int rank = (int)fmin(fmax(field_number(row, field), 0), INT32_MAX);
    const char *host = report_host(root, rank);
    struct words words;

    snprintf(words.text, sizeof words.text, "%d (%.100s)", rank, *host ? host : "?");
    return words;
}

static bool same(const json_t *a, const json_t *b, const char *field)
{
    return json_equal(json_object_get(a, field), json_object_get(b, field));
}

static void print_receivers(const json_t *root)
{
    static const struct column columns[] = {
        {"received", "received", 10, 0, 1},       {"lost", "lost", 9, 0, 1},
        {"in host", "host_drops", 9, 0, 1},       {"twice", "duplicated", 6, 0, 1},
        {"late", "reordered", 6, 0, 1},           {"corrupt", "corrupt", 7, 0, 1},
        {"Mbit/s", "bytes_per_s", 9, 1, 1e6 / 8}, {"per second", "messages_per_s", 10, 0, 1},
        {"median us", "median_us", 9, 1, 1},      {0}};
    const json_t *rows = json_object_get(root, "results"), *row, *last = NULL;
    int width = (int)strlen("receiver");
    size_t index;

    json_array_foreach(rows, index, row)
        width = (int)fmax(width, (double)strlen(rank_of(root, row, "to").text));
    json_array_foreach(rows, index, row) {
        if (!last || !same(row, last, "from") || !same(row, last, "size") ||
            same(row, last, "to")) {
            putchar('\n');
            print(COLOUR_BOLD, "%s %s sent %.0f datagrams of %s",
                  *field_text(root, "standalone") ? "sender" : "rank",
                  rank_of(root, row, "from").text, field_number(row, "sent"), size_of(row).text);
            if (field_number(row, "sent_per_s") > 0)
                print(COLOUR_BOLD, ", %.0f a second", field_number(row, "sent_per_s"));
            print(COLOUR_NONE, "\n");
            print(COLOUR_NONE, "%-*s", width, "receiver");
            print_titles(columns);
        }
        print(COLOUR_NONE, "%-*s", width, rank_of(root, row, "to").text);
        print_figures(row, columns,
                      field_number(row, "corrupt") > 0 || field_number(row, "received") == 0
                          ? COLOUR_BAD
                      : field_number(row, "lost") > 0 ? COLOUR_NOTE
                                                      : COLOUR_NONE);
        last = row;
    }
}

static void print_by_size(const json_t *rows, const struct column *columns)
{
    const json_t *row;
    size_t index;

    print(COLOUR_NONE, "%10s", "size");
    print_titles(columns);
    json_array_foreach(rows, index, row) {
        print(COLOUR_NONE, "%10s", size_of(row).text);
        print_figures(row, columns, COLOUR_NONE);
    }
}

static void print_mcast(const json_t *root)
{
    static const struct column rates[] = {{"sent", "sent", 12, 0, 1},
                                          {"Mbit/s", "bytes_per_s", 10, 1, 1e6 / 8},
                                          {"per second", "messages_per_s", 12, 0, 1},
                                          {0}};
    const json_t *group = json_object_get(root, "group");
    const json_t *searches = json_object_get(root, "searches");

    if (group)
        print(COLOUR_NONE, "Multicast to %s over %s (%s), every byte checked\n",
              field_text(group, "address"), field_text(group, "transport"),
              field_text(group, "device"));
    if (strcmp(field_text(root, "standalone"), "send") == 0)
        print_by_size(json_object_get(root, "results"), rates);
    else
        print_receivers(root);
    if (json_array_size(searches)) {
        putchar('\n');
        print(COLOUR_BOLD, "The highest rate without loss, for each sender\n");
        print_by_size(searches, rates + 1);
    }
}

static void print_bcast(const json_t *root)
{
    static const struct column columns[] = {{"MB/s", "bytes_per_s", 10, 1, 1e6},
                                            {"Gbit/s", "bytes_per_s", 10, 3, 1e9 / 8},
                                            {"messages/s", "messages_per_s", 10, 1, 1},
                                            {"messages", "messages", 10, 0, 1},
                                            {0}};
    const json_t *rows = json_object_get(root, "results"), *first = json_array_get(rows, 0);
    size_t ranks = json_array_size(json_object_get(root, "ranks"));

    if (!first)
        return;
    print(COLOUR_NONE, "Broadcast from rank 0 among %zu ranks, by %s over %s%s\n", ranks,
          field_text(first, "method"), field_text(first, "transport"),
          json_is_true(json_object_get(root, "verify")) ? ", every byte verified" : "");
    putchar('\n');
    print_by_size(rows, columns);
}

const struct layout mcast_layout = {
    .print = print_mcast,
    .rows = "results",
    .columns = (const char *const[]){"from", "to", "size", "transport", "sent", "received", "lost",
                                     "host_drops", "duplicated", "reordered", "corrupt",
                                     "bytes_per_s", "messages_per_s", "median_us", "first_loss_s",
                                     "from_host", "to_host", NULL}};

const struct layout bcast_layout = {
    .print = print_bcast,
    .rows = "results",
    .columns = (const char *const[]){"size", "transport", "bytes_per_s", "messages_per_s",
                                     "messages", "method", NULL}};
