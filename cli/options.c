/* The command line. */
#include "options.h"

#include "flags.h"

#include "base/error.h"
#include "base/settings.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The groups that describe a test, and so travel from rank 0 to the others. */
enum {
    PLAN_GROUPS = TAKES_MESSAGES | TAKES_TIMING | TAKES_MAX_LATENCY | TAKES_MIN_BANDWIDTH |
                  TAKES_OPERATION | TAKES_EACH_PORT | TAKES_MULTICAST
};

static const struct flag *const tables[] = {rank_flags, test_flags, multicast_flags, report_flags};

/* The flag of these groups that follows `after`, or with NULL the first. NULL at the end. */
static const struct flag *next_flag(const struct flag *after, unsigned groups)
{
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const struct flag *flag = tables[i]; flag->name; flag++) {
            if (!after && flag->group & groups)
                return flag;
            if (flag == after)
                after = NULL;
        }
    }
    return NULL;
}

int find_word(const char *const *names, const char *word)
{
    for (int i = 0; names[i]; i++)
        if (strcmp(names[i], word) == 0)
            return i;
    return -1;
}

void options_init(struct options *options, char **command_line)
{
    *options = (struct options){.command_line = command_line,
                                .settings = json_object(),
                                .variables = json_object(),
                                .hostfiles = json_array(),
                                .plan = json_array()};
}

void options_free(struct options *options)
{
    json_decref(options->settings);
    json_decref(options->variables);
    json_decref(options->hostfiles);
    json_decref(options->plan);
    placement_free(&options->placement);
    host_list_free(&options->hosts);
    wordfree(&options->rsh);
    free(options->error);
}

bool options_refuse(struct options *options, const char *format, ...)
{
    char text[ERROR_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!options->error)
        options->error = new_text("%s", text);
    return false;
}

/* Sets *value if the word holds it too, as in "-n4" and "--op=read". */
static const struct flag *find_option(const char *word, unsigned groups, const char **value)
{
    for (const struct flag *option = NULL; (option = next_flag(option, groups));) {
        size_t length = strlen(option->name);
        if (strncmp(word, option->name, length) != 0)
            continue;
        const char *rest = word + length;
        if (*rest && *rest != '=' && option->name[1] == '-')
            continue;
        *value = *rest == '=' ? rest + 1 : *rest ? rest : NULL;
        return option;
    }
    return NULL;
}

static void refuse_word(struct options *options, unsigned groups, const char *word)
{
    char names[512] = "";

    for (const struct flag *option = NULL; (option = next_flag(option, groups));)
        text_append(names, sizeof names, "%s, ", option->name);
    options_refuse(options, "\"%.*s\" is not an option of this command, which takes %s--help",
                   (int)strcspn(word, "="), word, names);
}

static void apply(struct options *options, const struct flag *option, const char *value)
{
    if (!option->value && value)
        options_refuse(options, "%s takes no value", option->name);
    else if (option->value && *option->value != '[' && !value)
        options_refuse(options, "%s needs a value: %s", option->name, option->choices);
    else if (!option->set(options, value ? value : ""))
        options_refuse(options, "%s cannot be \"%s\": give %s", option->name, value,
                       option->choices);
    else if (option->group & PLAN_GROUPS)
        json_array_append_new(options->plan, value ? json_sprintf("%s=%s", option->name, value)
                                                   : json_string(option->name));
}

static bool gives_key(const struct flag *option, const char *value)
{
    const char *start = strcmp(option->name, "--set") == 0 ? "key="
                        : strcmp(option->name, "-x") == 0  ? "WIREUP_KEY="
                                                           : NULL;

    return start && value && strncmp(value, start, strlen(start)) == 0;
}

/* Every user can read a command line. So this blanks the key in ours, and drops the words from
 * `first` to before `rest`, since the ranks of a test run the same ones. They get it as a variable.
 */
static void hide_key(char **first, char **rest, const char *value)
{
    char *key = strchr(value, '=') + 1;

    explicit_bzero(key, strlen(key));
    memmove(first, rest, (count_words(rest) + 1) * sizeof *rest);
}

bool options_parse(struct options *options, unsigned groups, char **words)
{
    while (*words) {
        if (groups & TAKES_PROGRAM && (**words != '-' || strcmp(*words, "--") == 0)) {
            options->program = **words == '-' ? words + 1 : words;
            break;
        }
        char **first = words++;
        const char *word = *first, *value = NULL;
        const struct flag *option = find_option(word, groups, &value);
        if (option) {
            if (option->value && !value && *words && (*option->value != '[' || **words != '-'))
                value = *words++;
            apply(options, option, value);
            if (gives_key(option, value)) {
                hide_key(first, words, value);
                words = first;
            }
        } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            options->help = true;
        } else if (groups & TAKES_SAVED && (*word != '-' || !word[1])) {
            if (options->saved)
                options_refuse(options, "give one file, and another to compare with as --baseline");
            options->saved = word;
        } else {
            refuse_word(options, groups, word);
        }
    }
    return !options->error;
}

void options_place_ranks(struct options *options)
{
    if (!options->hosts.count || options->error)
        return;
    int size = placement_make(&options->placement, &options->hosts, options->ranks);
    if (size < 0)
        options_refuse(options, "%s", error_text());
    else
        options->ranks = size;
}

bool options_adopt(struct options *options, unsigned groups, const json_t *plan)
{
    size_t index;
    const json_t *word;

    options->test = (struct test_options){0};
    json_array_clear(options->plan);
    json_array_foreach(plan, index, word) {
        char *words[] = {(char *)json_string_value(word), NULL};
        options_parse(options, groups & PLAN_GROUPS, words);
    }
    return !options->error;
}

/* As a list, so that an error does not blame a variable that the user never set. */
static bool check_settings(struct options *options)
{
    char **list = allocate(json_object_size(options->settings) + 1, sizeof *list);
    struct settings settings;
    size_t count = 0;
    const char *name;
    json_t *value;

    json_object_foreach(options->settings, name, value) {
        list[count++] = new_text("%s=%s", name, json_string_value(value));
    }
    int rc = settings_load(&settings, (const char *const *)list);
    free_words(list);
    return rc == 0 || options_refuse(options, "%s", error_text());
}

bool options_export_settings(struct options *options)
{
    const char *name;
    json_t *value;
    char variable[64];

    json_object_foreach(options->variables, name, value) {
        if (json_is_string(value))
            setenv(name, json_string_value(value), 1);
        else if (!getenv(name) && options->hosts.count)
            say("warning: -x %s has no effect, since that variable is not set here", name);
    }
    json_object_foreach(options->settings, name, value) {
        setting_variable(name, variable, sizeof variable);
        setenv(variable, json_string_value(value), 1);
    }
    return check_settings(options);
}

void options_print_help(unsigned groups)
{
    for (const struct flag *option = NULL; (option = next_flag(option, groups));) {
        char usage[32];
        snprintf(usage, sizeof usage, "%s %s", option->name, option->value ? option->value : "");
        printf("  %-19s %s\n", usage, option->meaning);
        if (option->choices)
            printf("  %-19s   %s\n", "", option->choices);
    }
}
