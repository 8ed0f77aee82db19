/* A saved result, and all that `wireup report` does with one. */
#include "fuzz.h"

#include "analyze/words.h"
#include "output/baseline.h"
#include "output/formats.h"
#include "output/load.h"

enum { JUDGED_RANKS_MAX = 64 };

/* What has been saved once must load again. */
static void save_and_load(const struct report *report, enum abridge abridge)
{
    struct report again;
    char *text;
    size_t size;
    FILE *file = open_memstream(&text, &size);

    json_write(file, report, abridge);
    fclose(file);
    REQUIRE(report_parse(&again, text, "the copy") == 0);
    report_close(&again);
    free(text);
}

static void judge_again(struct report *report)
{
    if (!report->pairs || report_is_abridged(report) || report->pairs->ranks > JUDGED_RANKS_MAX)
        return;
    pairs_spread(report->pairs);
    verdict_retract(report);
    verdict_report(report, (struct standards){1e6, 1e-3});
}

TARGET(result)
{
    const char *path = file_of(input);
    struct report report, old;

    if (report_load(&report, path) < 0)
        return;
    report.retold = true;
    report_deliver(&report, NULL);
    if (report.layout && report.layout->columns)
        csv_write(stdout, &report);
    html_write(stdout, &report);
    save_and_load(&report, ABRIDGE_ALWAYS);

    judge_again(&report);
    REQUIRE(report_load(&old, path) == 0);
    baseline_compare(&report, &old, "itself");
    report_close(&old);
    report_deliver(&report, NULL);
    save_and_load(&report, ABRIDGE_NEVER);
    report_close(&report);
}
