/* A saved result, and all that `wireup report` does with one. */
#include "fuzz.h"

#include "analyze/baseline.h"
#include "analyze/matrix.h"
#include "output/output.h"

enum { JUDGED_RANKS_MAX = 64 };

/* What has been saved once must load again. */
static void save_and_load(const struct result *result, enum abridge abridge)
{
    struct result again;
    char *text;
    size_t size;
    FILE *file = open_memstream(&text, &size);

    result_write_json(file, result, abridge);
    fclose(file);
    REQUIRE(result_parse(&again, text, "the copy") == 0);
    result_free(&again);
    free(text);
}

static void judge_again(struct result *result)
{
    if (!result->matrix.pairs || result->matrix.abridged ||
        result->matrix.pairs->ranks > JUDGED_RANKS_MAX)
        return;
    pairs_spread(result->matrix.pairs);
    judge_pairs(result, (struct thresholds){1e6, 1e-3});
}

TARGET(result)
{
    const char *path = file_of(input);
    struct result result, old;

    forget_kept_texts();
    if (result_load(&result, path) < 0)
        return;
    result_output_again(&result, NULL);
    if (result_has_rows(&result))
        result_write_csv(stdout, &result);
    result_write_html(stdout, &result);
    save_and_load(&result, ABRIDGE_ALWAYS);

    judge_again(&result);
    REQUIRE(result_load(&old, path) == 0);
    baseline_compare(&result, &old, "itself");
    result_free(&old);
    result_output_again(&result, NULL);
    save_and_load(&result, ABRIDGE_NEVER);
    result_free(&result);
}
