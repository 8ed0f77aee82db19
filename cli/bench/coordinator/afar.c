/* A test whose ranks are on other hosts. */
#include "bench/coordinator/afar.h"

#include <string.h>

char **afar_command_line(const struct command *command, const struct options *options)
{
    enum { OTHER_WORDS = 6 };
    char **words = allocate(json_array_size(options->plan) + OTHER_WORDS, sizeof *words);
    const char *space = strchrnul(command->name, ' ');
    const struct outputs *outputs = &options->outputs;
    const json_t *option;
    size_t count = 0, index;

    words[count++] = new_text("wireup");
    words[count++] = new_text("%.*s", (int)(space - command->name), command->name);
    if (*space)
        words[count++] = new_text("%s", space + 1);
    json_array_foreach(options->plan, index, option)
        words[count++] = new_text("%s", json_string_value(option));
    /* All that is saved here is made from that JSON. */
    if (command->options & TAKES_ABRIDGE &&
        (outputs->csv || outputs->html || outputs->abridge == ABRIDGE_NEVER))
        words[count++] = new_text("--no-abridge");
    words[count] = new_text("--json=-");
    return words;
}

/* Rank 0 knows no host for a rank that never joined. */
static bool never_joined(const struct report *report, int rank)
{
    return !*report_host(report->root, rank);
}

/* Leaves in rank 0's finding only the ranks that no lost host accounts for. */
static void narrow_absence(struct report *report, const struct placement *placement)
{
    json_t *finding, *rank;
    size_t place, index;

    json_array_foreach(report->findings, place, finding) {
        if (strcmp(field_text(finding, "kind"), "absent") != 0)
            continue;
        json_t *others = json_array();
        json_array_foreach(json_object_get(finding, "ranks"), index, rank) {
            const struct host *host = placement_find(placement, (int)json_integer_value(rank));
            if (host && !host->trouble)
                json_array_append(others, rank);
        }
        json_object_set_new(finding, "ranks", others);
        if (json_array_size(others))
            json_object_set_new(finding, "text",
                                json_sprintf("%s never joined", show_ranks(others).text));
        else
            json_array_remove(report->findings, place);
        return;
    }
}

static void explain_host(struct report *report, const struct host *host)
{
    json_t *absent = json_array();

    for (int i = 0; i < host->count; i++) {
        if (!never_joined(report, host->ranks[i]))
            continue;
        json_array_append_new(absent, json_integer(host->ranks[i]));
        json_object_set_new(json_array_get(report->ranks, (size_t)host->ranks[i]), "host",
                            json_string(host->entry->name));
    }
    if (host->trouble && json_array_size(absent))
        report_finding(report,
                       (struct finding){"absent", json_incref(absent),
                                        .advice = "Check that ssh HOST wireup --version works "
                                                  "from here, without a prompt."},
                       "%s (%s) took no part: %s", show_ranks(absent).text, host->entry->name,
                       host->trouble);
    json_decref(absent);
}

void afar_explain_losses(struct report *report, const struct placement *placement)
{
    narrow_absence(report, placement);
    for (int i = 0; i < placement->count; i++)
        explain_host(report, &placement->hosts[i]);
}
