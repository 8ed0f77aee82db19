/* Prints a finished result, and saves it in the forms that were asked for. */
#include "output/report.h"

#include "common/save.h"
#include "common/terminal.h"
#include "output/formats.h"
#include "output/load.h"
#include "output/show.h"

#include "util/util.h"

#include <errno.h>
#include <string.h>

/* No larger file is read to see whether it records only a failure. */
enum { FAILURE_BYTES_MAX = 4 * MIB };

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

/* A record of a failure may replace that of an earlier one, so that a script reads the latest
 * cause. But one that lists ranks says more than one of a command that never started any. */
static bool may_replace(const struct report *report, const char *path)
{
    off_t size = save_size_replaced(path);
    struct report old;

    if (!size || report_has_measurements(report))
        return true;
    if (size > FAILURE_BYTES_MAX || report_load(&old, path) < 0)
        return false;
    bool may = !report_has_measurements(&old) &&
               (json_array_size(report->ranks) || !json_array_size(old.ranks));
    report_close(&old);
    return may;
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
        if (!path)
            continue;
        if (!may_replace(report, path)) {
            say("%s is left as it was, since nothing was measured", path);
            continue;
        }
        int rc = save(path, files[i].write, &(struct saving){report, outputs->abridge});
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
