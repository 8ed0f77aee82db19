/* The text of `check`: the ranks, then the paths by kind with their reasons. */
#include "output/show.h"

#include "common/terminal.h"
#include "common/units.h"

static void print_reasons(const json_t *path)
{
    const json_t *reason;
    size_t index;

    json_array_foreach(json_object_get(path, "reasons"), index, reason) {
        print(COLOUR_NONE, "    %.0f -> %.0f", field_number(reason, "from"),
              field_number(reason, "to"));
        if (field_number(reason, "pairs") > 1)
            print(COLOUR_NONE, " and %.0f more", field_number(reason, "pairs") - 1);
        print(COLOUR_NONE, ": %s\n", field_text(reason, "text"));
    }
    if (field_number(path, "other_reasons") > 0)
        print(COLOUR_NONE, "    and %.0f more: --json and --csv list every path\n",
              field_number(path, "other_reasons"));
}

static void print_check(const struct report *report)
{
    const json_t *root = report->root, *each;
    double good = count_working(root), tested = field_number(root, "pairs_tested");
    size_t index;

    print_ranks(root);
    print(COLOUR_BOLD, "Paths: ");
    print(COLOUR_NONE, "%.0f of %.0f verified", good, tested);
    json_array_foreach(json_object_get(root, "sizes"), index, each)
        print(COLOUR_NONE, "%s%s", index ? ", " : " with messages of ",
              show_size((size_t)json_integer_value(each)).text);
    putchar('\n');
    json_array_foreach(json_object_get(root, "paths"), index, each) {
        print(COLOUR_NONE, "  %s\n", show_path(root, each).text);
        print_reasons(each);
    }
    if (good < tested)
        print_heat_maps(report);
}

const struct layout check_layout = {
    .print_pairs = print_check,
    .columns = (const char *const[]){"from", "to", "ok", "transport", "method", "reason",
                                     "from_host", "to_host", "from_device", "to_device", NULL}};
