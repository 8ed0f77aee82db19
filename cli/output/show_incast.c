/* The text of `perf incast` and `perf alltoall`: for each size, the senders and their total. */
#include "output/show.h"

#include "common/samples.h"
#include "common/terminal.h"
#include "common/units.h"

enum { SENDERS_LISTED = 32, SLOWEST_LISTED = 8 };

static void print_rates(const char *label, const json_t *row, const char *more)
{
    print(COLOUR_NONE, "  %-24.24s %10s %10s %12s%s\n", label,
          show_figure(row, "bytes_per_s", 1e6, 1).text,
          show_figure(row, "bytes_per_s", 1e9 / 8, 3).text,
          show_figure(row, "messages_per_s", 1, 0).text, more);
}

/* Of many senders, only the slowest. */
static void print_senders(const json_t *root, double size)
{
    const json_t *rows = json_object_get(root, "results"), *row;
    struct samples rates = {0};
    size_t index, listed = 0;

    json_array_foreach(rows, index, row)
        if (field_number(row, "size") == size)
            samples_add(&rates, field_number(row, "bytes_per_s"));
    size_t room = rates.count <= SENDERS_LISTED ? rates.count : SLOWEST_LISTED;
    double bar = samples_quantile(&rates, ((double)room - 0.5) / (double)(rates.count + !room));
    json_array_foreach(rows, index, row) {
        int rank = (int)field_number(row, "from");
        struct words label;
        if (field_number(row, "size") != size || (float)field_number(row, "bytes_per_s") > bar ||
            listed++ >= room)
            continue;
        snprintf(label.text, sizeof label.text, "%d (%s)", rank, report_host(root, rank));
        print_rates(label.text, row, "");
    }
    if (room < rates.count)
        print(COLOUR_NONE, "  and %zu faster senders, up to %s\n", rates.count - room,
              show_rate(samples_quantile(&rates, 1)).text);
    samples_free(&rates);
}

static void print_size(const json_t *root, double size)
{
    const json_t *total;
    size_t index;

    putchar('\n');
    print(COLOUR_BOLD, "Messages of %s\n", show_size((size_t)size).text);
    print(COLOUR_NONE, "  %-24s %10s %10s %12s\n", "sender", "MB/s", "Gbit/s", "messages/s");
    print_senders(root, size);
    json_array_foreach(json_object_get(root, "totals"), index, total) {
        struct words fairness;
        snprintf(fairness.text, sizeof fairness.text, "   fairness %.3f",
                 field_number(total, "fairness"));
        if (field_number(total, "size") == size)
            print_rates("total", total, field_number(total, "fairness") > 0 ? fairness.text : "");
    }
}

static void print_sizes(const json_t *root, const char *title)
{
    const json_t *row;
    double size = -1;
    size_t index;

    print(COLOUR_NONE, "%s, as counted on arrival%s\n", title,
          json_is_true(json_object_get(root, "verify")) ? "; every byte verified" : "");
    print_ranks(root);
    json_array_foreach(json_object_get(root, "results"), index, row)
        if (field_number(row, "size") != size)
            print_size(root, size = field_number(row, "size"));
}

static void print_incast(const json_t *root)
{
    print_sizes(root, "Bandwidth of all ranks to rank 0 at once");
}

static void print_alltoall(const json_t *root)
{
    print_sizes(root, "Bandwidth of each rank to all the others at once");
}

static const char *const columns[] = {"from",     "size",      "bytes_per_s", "messages_per_s",
                                      "messages", "transport", "from_host",   NULL};

const struct layout incast_layout = {.print = print_incast, .rows = "results", .columns = columns};
const struct layout alltoall_layout = {
    .print = print_alltoall, .rows = "results", .columns = columns};
