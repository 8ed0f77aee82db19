/* A command's result. */
#include "report/report.h"

#include "report/save.h"
#include "report/terminal.h"

#include "base/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <wireup/wireup.h>

enum { FORMAT = 1, TEXT_MAX = 2048 };

json_t *report_string(const char *text)
{
    json_t *string = text ? json_string(text) : json_null();

    if (!string) { /* it is not UTF-8 */
        char *copy = new_text("%s", text);
        terminal_defuse(copy);
        string = json_string(copy);
        free(copy);
    }
    return string;
}

const char *field_text(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));

    return text ? text : "";
}

double field_number(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}

const char *report_host(const json_t *root, int rank)
{
    return field_text(json_array_get(json_object_get(root, "ranks"), (size_t)rank), "host");
}

static bool is_marked(const void *marks, int rank)
{
    return ((const bool *)marks)[rank];
}

struct words show_ranks(const json_t *ranks)
{
    size_t count = json_array_size(ranks);
    int end = (int)json_integer_value(json_array_get(ranks, count - 1)) + 1;
    bool *marks = allocate((size_t)end, sizeof *marks);
    struct words words;

    for (size_t i = 0; i < count; i++)
        marks[json_integer_value(json_array_get(ranks, i))] = true;
    snprintf(words.text, sizeof words, "rank%s ", plural((long)count));
    text_append_ranks(words.text, sizeof words, end, is_marked, marks);
    free(marks);
    return words;
}

void report_open(struct report *report, const char *command, const struct layout *layout)
{
    *report = (struct report){.ranks = json_array(),
                              .results = json_array(),
                              .findings = json_array(),
                              .layout = layout,
                              .complete = true};
    report->root =
        json_pack("{si ss? sb sb ss so so so}", "format", FORMAT, "command", command, "ok", false,
                  "complete", false, "version", wu_version(), "ranks", report->ranks, "findings",
                  report->findings, "results", report->results);
}

void report_close(struct report *report)
{
    json_decref(report->root);
}

void report_replace(struct report *report, json_t *root)
{
    json_decref(report->root);
    report->root = json_incref(root);
    report->ranks = json_object_get(root, "ranks");
    report->results = json_object_get(root, "results");
    report->findings = json_object_get(root, "findings");
    report->complete = json_is_true(json_object_get(root, "complete"));
}

static void add_finding(struct report *report, struct finding finding, const char *text)
{
    json_array_append_new(report->findings,
                          json_pack("{ss so so so sb}", "kind", finding.kind, "ranks",
                                    finding.ranks ? finding.ranks : json_array(), "text",
                                    report_string(text), "advice",
                                    report_string(finding.advice ? finding.advice : ""), "fault",
                                    !finding.harmless));
}

void report_finding(struct report *report, struct finding finding, const char *format, ...)
{
    char text[TEXT_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    add_finding(report, finding, text);
    if (!finding.harmless && report->status == STATUS_OK)
        report->status = STATUS_FAULT;
}

void report_failure(struct report *report, enum status status, const char *advice,
                    const char *format, ...)
{
    char text[TEXT_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    say("%s%s%s", text, advice ? ". " : "", advice ? advice : "");
    add_finding(report,
                (struct finding){status == STATUS_USAGE ? "usage" : "error", .advice = advice},
                text);
    report->status = status;
    report->complete = false;
}

void report_interruption(struct report *report)
{
    add_finding(report, (struct finding){.kind = "interrupted"},
                "a signal cut the run short; this is what was measured until then");
    if (report->status == STATUS_OK)
        report->status = STATUS_CANNOT_RUN;
    report->complete = false;
}

static void print_findings(const struct report *report)
{
    const char *advised = "";
    const json_t *finding;
    size_t index;

    putchar('\n');
    json_array_foreach(report->findings, index, finding) {
        const char *advice = field_text(finding, "advice");
        print(json_is_true(json_object_get(finding, "fault")) ? COLOUR_BAD : COLOUR_NOTE,
              "%s: ", field_text(finding, "kind"));
        print(COLOUR_NONE, "%s\n", field_text(finding, "text"));
        if (*advice && strcmp(advice, advised) != 0)
            print(COLOUR_NONE, "  %s\n", advice);
        advised = advice;
    }
    if (report->status == STATUS_OK)
        print(COLOUR_GOOD, "No fault found.\n");
}

/* One line for each entry of an array: readable, and easy to grep at any size. */
static void write_json(FILE *file, const void *arg)
{
    enum { FLAGS = JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9) };
    const struct report *report = arg;
    const char *name, *before = "{";
    json_t *value;

    json_object_foreach(report->root, name, value) {
        size_t count = json_array_size(value);
        fprintf(file, "%s\n  \"%s\": ", before, name);
        for (size_t i = 0; i < count; i++) {
            fputs(i ? ",\n    " : "[\n    ", file);
            json_dumpf(json_array_get(value, i), file, FLAGS);
        }
        if (count)
            fputs("\n  ]", file);
        else
            json_dumpf(value, file, FLAGS);
        before = ",";
    }
    fputs("\n}\n", file);
}

static void write_csv(FILE *file, const void *arg)
{
    const struct report *report = arg;

    csv_write(file, report->root, report->layout);
}

static void save_as(struct report *report, const char *path, void (*write)(FILE *, const void *))
{
    int rc = path ? save(path, write, report) : 0;

    if (rc < 0) {
        say("cannot save %s: %s", path, strerror(-rc));
        if (report->status != STATUS_USAGE)
            report->status = STATUS_CANNOT_RUN;
    }
}

int report_deliver(struct report *report, const struct outputs *outputs)
{
    const char *json_path = outputs ? outputs->json : NULL;
    const char *csv_path = outputs ? outputs->csv : NULL;
    bool ran = json_array_size(report->ranks) || json_array_size(report->results);

    json_object_set_new(report->root, "ok", json_boolean(report->status == STATUS_OK));
    json_object_set_new(report->root, "complete", json_boolean(report->complete));
    progress_clear();
    save_as(report, json_path, write_json);
    if (report->layout && ran)
        save_as(report, csv_path, write_csv);
    if (!report->layout || !ran || save_is_stdout(json_path) || save_is_stdout(csv_path))
        return report->status;
    report->layout->print(report->root);
    print_findings(report);
    if (fflush(stdout) == 0 || errno == EPIPE)
        return report->status;
    say("cannot write the result: %s", strerror(errno));
    return STATUS_CANNOT_RUN;
}
