/* The flags that say what becomes of a result. */
#include "options/flags.h"

#include "common/save.h"

#include "util/util.h"

#include <string.h>

#define A_FILE "a file name, or - for standard output"

static bool set_abridge(struct options *options, const char *value)
{
    (void)value;
    options->outputs.abridge = ABRIDGE_ALWAYS;
    return true;
}

static bool set_no_abridge(struct options *options, const char *value)
{
    (void)value;
    options->outputs.abridge = ABRIDGE_NEVER;
    return true;
}

const struct flag report_flags[] = {
    {"--json", "FILE", TAKES_JSON, STORES(FILE, outputs.json), "save the result as JSON", A_FILE},
    {"--csv", "FILE", TAKES_CSV, STORES(FILE, outputs.csv), "save the result's rows as CSV",
     A_FILE},
    {"--html", "FILE", TAKES_JSON, STORES(FILE, outputs.html),
     "save the result as a page that needs no other file", A_FILE},
    {"--abridge", NULL, TAKES_ABRIDGE, CALLS(set_abridge),
     "in JSON, keep only the suspect pairs (the default above 256 ranks)", NULL},
    {"--no-abridge", NULL, TAKES_ABRIDGE, CALLS(set_no_abridge), "keep every pair", NULL},
    {"--baseline", "FILE", TAKES_SAVED, STORES(FILE, baseline),
     "say what has got worse since this result", "a file that --json saved"},
    {"--rejudge", NULL, TAKES_SAVED, STORES(SWITCH, rejudge),
     "for check and perf matrix: take the verdict afresh, as a threshold also does", NULL},
    {0},
};

/* What the command reads from the file at `path`, or NULL if nothing. */
static const char *input_at(const struct options *options, const char *path)
{
    if (!path || save_is_stdout(path))
        return NULL;
    if (save_is_same(path, save_is_stdout(options->saved) ? "/dev/stdin" : options->saved))
        return "the result to show";
    if (save_is_same(path, save_is_stdout(options->baseline) ? "/dev/stdin" : options->baseline))
        return "the baseline";
    array_each(hostfile, options->hostfiles)
        if (save_is_same(path, *hostfile))
            return "the list of hosts";
    for (size_t i = 0; i < options->rsh.we_wordc; i++)
        if (save_is_same(path, options->rsh.we_wordv[i]))
            return "a part of --rsh";
    return save_is_key(path) ? "the key" : NULL;
}

bool options_check_files(struct options *options)
{
    struct outputs *outputs = &options->outputs;
    const struct {
        const char *flag, **path;
    } files[] = {{"--json", &outputs->json}, {"--csv", &outputs->csv}, {"--html", &outputs->html}};

    for (size_t i = 0; i < COUNT_OF(files); i++) {
        const char *flag = files[i].flag, *path = *files[i].path;
        int rc = path ? save_check(path) : 0;
        const char *input = input_at(options, path);
        for (size_t j = 0; j < i; j++)
            if (save_is_same(path, *files[j].path))
                options_refuse(options, "%s and %s cannot both write to %s", files[j].flag, flag,
                               path);
        if (input)
            options_refuse(options, "%s would overwrite %s, which holds %s: give another name",
                           flag, path, input);
        else if (rc < 0)
            options_refuse(options, "%s cannot write %s: %s", flag, path, strerror(-rc));
        if (input || rc < 0)
            *files[i].path = NULL;
    }
    return !options->error;
}
