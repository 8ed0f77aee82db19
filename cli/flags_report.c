/* The flags that say what becomes of a result. */
#include "flags.h"

#define A_FILE "a file name, or - for standard output"

/* A forgotten file name must not turn the next option into one. */
static bool set_file(const char **file, const char *value)
{
    if (!*value || (value[0] == '-' && value[1]))
        return false;
    *file = value;
    return true;
}

static bool set_json(struct options *options, const char *value)
{
    return set_file(&options->outputs.json, value);
}

static bool set_csv(struct options *options, const char *value)
{
    return set_file(&options->outputs.csv, value);
}

const struct flag report_flags[] = {
    {"--json", "FILE", TAKES_JSON, set_json, "save the result as JSON", A_FILE},
    {"--csv", "FILE", TAKES_CSV, set_csv, "save the result's rows as CSV", A_FILE},
    {0},
};
