/* A command's result. */
#include "report/report.h"

#include "report/formats.h"
#include "report/save.h"
#include "report/show.h"
#include "report/terminal.h"

#include "base/text.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <wireup/wireup.h>

enum { TEXT_MAX = 2048 };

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

bool report_is_abridged(const struct report *report)
{
    return json_is_true(json_object_get(report->root, "abridged"));
}

bool finding_is_fault(const json_t *finding)
{
    return !json_is_false(json_object_get(finding, "fault"));
}

bool is_count(const json_t *value, double limit)
{
    double number = json_number_value(value);

    return json_is_number(value) && number >= 0 && number < limit && number == floor(number);
}

const char *figures_fault(const json_t *row)
{
    static const struct {
        const char *name;
        double limit;
        const char *fault;
    } fields[] = {{"from", INT_MAX, "its \"from\" is not a rank"},
                  {"to", INT_MAX, "its \"to\" is not a rank"},
                  {"rail", RAILS_MAX, "its \"rail\" is not one of the rails"},
                  {"size", 0x1p60, "its \"size\" is not a number of bytes"},
                  {"bytes_per_s", INFINITY, "its \"bytes_per_s\" is not a rate"},
                  {"median_us", INFINITY, "its \"median_us\" is not a time"}};

    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const json_t *value = json_object_get(row, fields[i].name);
        double number = json_is_number(value) ? json_number_value(value) : -1;
        if (value && !json_is_null(value) && (number < 0 || number >= fields[i].limit))
            return fields[i].fault;
    }
    return json_is_object(row) ? NULL : "it is not an object";
}

json_t *marked_ranks(const bool *marks, int count)
{
    json_t *ranks = json_array();

    for (int rank = 0; rank < count; rank++)
        if (marks[rank])
            json_array_append_new(ranks, json_integer(rank));
    return ranks;
}

struct words show_figure(const json_t *row, const char *field, double unit, int decimals)
{
    struct words words = {"-"};

    if (json_is_number(json_object_get(row, field)))
        snprintf(words.text, sizeof words.text, "%.*f", decimals, field_number(row, field) / unit);
    return words;
}

static bool is_marked(const void *marks, int rank)
{
    return ((const bool *)marks)[rank];
}

struct words show_ranks(const json_t *ranks)
{
    size_t count = json_array_size(ranks);
    struct words words;
    int end = 0;

    for (size_t i = 0; i < count; i++)
        end = (int)fmax(end, json_number_value(json_array_get(ranks, i)) + 1);
    bool *marks = allocate((size_t)end, sizeof *marks);
    for (size_t i = 0; i < count; i++)
        marks[(int)json_number_value(json_array_get(ranks, i))] = true;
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
        json_pack("{si ss? sb sb ss so so so}", "format", REPORT_FORMAT, "command", command, "ok",
                  false, "complete", false, "version", wu_version(), "ranks", report->ranks,
                  "findings", report->findings, "results", report->results);
}

void report_close(struct report *report)
{
    json_decref(report->root);
    pairs_free(report->pairs);
}

void report_adopt(struct report *report, json_t *root, const struct layout *layout)
{
    bool ok = json_is_true(json_object_get(root, "ok"));

    *report = (struct report){.root = json_incref(root),
                              .ranks = json_object_get(root, "ranks"),
                              .results = json_object_get(root, "results"),
                              .findings = json_object_get(root, "findings"),
                              .layout = layout,
                              .status = ok ? STATUS_OK : STATUS_FAULT,
                              .complete = !json_is_false(json_object_get(root, "complete"))};
}

static json_t *add_finding(struct report *report, struct finding finding, const char *text)
{
    json_t *added = json_pack(
        "{ss so so so sb}", "kind", finding.kind, "ranks",
        finding.ranks ? finding.ranks : json_array(), "text", report_string(text), "advice",
        report_string(finding.advice ? finding.advice : ""), "fault", !finding.harmless);

    json_array_append_new(report->findings, added);
    return added;
}

json_t *report_finding(struct report *report, struct finding finding, const char *format, ...)
{
    char text[TEXT_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!finding.harmless && report->status == STATUS_OK)
        report->status = STATUS_FAULT;
    return add_finding(report, finding, text);
}

void report_retract(struct report *report, const char *kind)
{
    bool removed = false, faulty = false;

    for (size_t index = json_array_size(report->findings); index--;) {
        const json_t *finding = json_array_get(report->findings, index);
        if (strcmp(field_text(finding, "kind"), kind) == 0)
            removed = json_array_remove(report->findings, index) == 0;
        else
            faulty |= finding_is_fault(finding);
    }
    if (removed && !faulty)
        report->status = STATUS_OK;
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

struct saving {
    const struct report *report;
    enum abridge abridge;
};

static void write_json(FILE *file, const void *arg)
{
    const struct saving *saving = arg;

    json_write(file, saving->report, saving->abridge);
}

static void write_csv(FILE *file, const void *arg)
{
    csv_write(file, ((const struct saving *)arg)->report);
}

static void write_html(FILE *file, const void *arg)
{
    html_write(file, ((const struct saving *)arg)->report);
}

/* Returns whether it took the place of the text. */
static bool save_all(struct report *report, const struct outputs *outputs, bool has_rows)
{
    const struct {
        const char *path;
        void (*write)(FILE *, const void *);
    } files[] = {{outputs->json, write_json},
                 {has_rows ? outputs->csv : NULL, write_csv},
                 {report->status == STATUS_USAGE ? NULL : outputs->html, write_html}};
    bool printed = false;

    for (size_t i = 0; i < COUNT_OF(files); i++) {
        const char *path = files[i].path;
        int rc = path ? save(path, files[i].write, &(struct saving){report, outputs->abridge}) : 0;
        printed |= save_is_stdout(path);
        if (rc < 0)
            say("cannot save %s: %s", path, strerror(-rc));
        if (rc < 0 && report->status != STATUS_USAGE)
            report->status = STATUS_CANNOT_RUN;
    }
    return printed;
}

int report_deliver(struct report *report, const struct outputs *outputs)
{
    const struct layout *layout = report->layout;
    bool ran = layout && (json_array_size(report->ranks) || json_array_size(report->results));

    json_object_set_new(report->root, "ok", json_boolean(report->status == STATUS_OK));
    json_object_set_new(report->root, "complete", json_boolean(report->complete));
    progress_clear();
    if ((outputs && save_all(report, outputs, ran && layout->columns)) || !(ran || report->retold))
        return report->status;
    if (ran && report->pairs)
        layout->print_pairs(report);
    else if (ran && layout->print)
        layout->print(report->root);
    print_conclusion(report);
    if (fflush(stdout) == 0 || errno == EPIPE)
        return report->status;
    say("cannot write the result: %s", strerror(errno));
    return STATUS_CANNOT_RUN;
}
