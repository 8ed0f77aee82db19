/* A command's result: its findings and its status. */
#include "output/report.h"

#include <stdarg.h>
#include <string.h>
#include <wireup/wireup.h>

enum { TEXT_MAX = 2048 };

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

bool report_has_measurements(const struct report *report)
{
    const struct pairs *pairs = report->pairs;
    const json_t *finding;
    size_t index;

    /* Of the pairs that work, an abridged result has only the summary in "paths". */
    if (report->status == STATUS_OK || json_array_size(report->results) ||
        json_array_size(json_object_get(report->root, "paths")))
        return true;
    for (index = 0; pairs && index < pairs->count; index++)
        if (pairs->all[index].outcome != UNTESTED && pairs->all[index].outcome != LOST)
            return true;
    json_array_foreach(report->findings, index, finding) {
        const char *kind = field_text(finding, "kind");
        if (strcmp(kind, "unreachable") == 0 || strcmp(kind, "deaf") == 0)
            return true;
    }
    return false;
}
