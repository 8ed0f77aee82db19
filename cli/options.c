/* The command line. */
#include "options.h"

#include "report/save.h"

#include "base/error.h"
#include "base/settings.h"
#include "base/text.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The groups that describe a test, and so travel from rank 0 to the others. */
enum { PLAN_GROUPS = TAKES_MESSAGES | TAKES_TIMING | TAKES_MAX_LATENCY | TAKES_MIN_BANDWIDTH };

struct option {
    const char *name;
    const char *value; /* its name in the help; in brackets if optional; NULL for a switch */
    enum option_group group;
    bool (*set)(struct options *options, const char *value);
    const char *meaning;
    const char *choices;
};

const char *const operation_names[] = {"send", "write", "read", NULL};

static int find_word(const char *const *names, const char *word)
{
    for (int i = 0; names[i]; i++)
        if (strcmp(names[i], word) == 0)
            return i;
    return -1;
}

static bool set_ranks(struct options *options, const char *value)
{
    long ranks;

    if (!text_to_int(value, 1, RANKS_MAX, &ranks))
        return false;
    options->ranks = (int)ranks;
    return true;
}

static bool set_binding(struct options *options, const char *value)
{
    int found = find_word((const char *const[]){"auto", "core", "none", NULL}, value);

    options->binding = found < 0 ? BIND_AUTO : (enum binding)found;
    return found >= 0;
}

static bool set_keep_going(struct options *options, const char *value)
{
    (void)value;
    return options->keep_going = true;
}

static bool keep_setting(struct options *options, const char *name, const char *value)
{
    /* Unchecked, since a path or a key need not be UTF-8. */
    return json_object_set_new(options->settings, name, json_string_nocheck(value)) == 0;
}

static bool set_setting(struct options *options, const char *value)
{
    size_t length = strcspn(value, "=");
    char names[512] = "";

    for (size_t i = 0; i < setting_count; i++) {
        const char *name = setting_table[i].name;
        if (strlen(name) == length && strncmp(name, value, length) == 0)
            return value[length] && keep_setting(options, name, value + length + 1);
        text_append(names, sizeof names, "%s%s", i ? ", " : "", name);
    }
    return options_refuse(options, "--set: there is no setting \"%.*s\"; the settings are %s",
                          (int)length, value, names);
}

static bool set_transport(struct options *options, const char *value)
{
    return *value && keep_setting(options, "transports", value);
}

static bool set_hosts(struct options *options, const char *value)
{
    return host_list_parse(&options->hosts, value) == 0 ||
           options_refuse(options, "%s", error_text());
}

static bool set_hostfile(struct options *options, const char *value)
{
    return *value && (host_list_read(&options->hosts, value) == 0 ||
                      options_refuse(options, "%s", error_text()));
}

static bool set_rsh(struct options *options, const char *value)
{
    wordexp_t words = {0};

    if (wordexp(value, &words, WRDE_NOCMD) != 0)
        return false;
    wordfree(&options->rsh);
    options->rsh = words;
    return words.we_wordc > 0;
}

static bool set_variable(struct options *options, const char *value)
{
    size_t length = strcspn(value, "=");
    char *name = new_text("%.*s", (int)length, value);
    bool good = length && *name != '-' && !name[strcspn(name, " ,")] &&
                json_object_set_new(options->variables, name,
                                    value[length] ? json_string_nocheck(value + length + 1)
                                                  : json_null()) == 0;

    free(name);
    return good;
}

static bool set_label(struct options *options, const char *value)
{
    (void)value;
    return options->label = true;
}

static bool set_grace(struct options *options, const char *value)
{
    return parse_seconds(value, &options->grace);
}

/* Adds the default port, and the brackets that an IPv6 address then needs. */
static bool set_root(struct options *options, const char *address)
{
    struct words *root = &options->root;
    const char *colon = strrchr(address, ':'), *bracket = strrchr(address, ']');
    bool bare_ipv6 = !bracket && colon != strchr(address, ':');
    bool has_port = colon && !bare_ipv6 && (!bracket || colon > bracket);
    long port;

    if (*address == '/')
        return snprintf(root->text, sizeof *root, "%s", address) < (int)sizeof *root;
    if (has_port && !text_to_int(colon + 1, 1, UINT16_MAX, &port))
        return false;
    return snprintf(root->text, sizeof *root, bare_ipv6 ? "[%s]%s" : "%s%s", address,
                    has_port ? "" : ":" DEFAULT_PORT) < (int)sizeof *root;
}

static bool set_listen(struct options *options, const char *value)
{
    char port[16];

    options->listen = true;
    if (!*value || value[strspn(value, "0123456789")])
        return set_root(options, value);
    snprintf(port, sizeof port, ":%s", value);
    return set_root(options, port);
}

static bool set_join(struct options *options, const char *value)
{
    options->join = true;
    return *value && *value != '-' && set_root(options, value) && *options->root.text != ':';
}

static bool set_sizes(struct options *options, const char *value)
{
    return parse_sizes(value, &options->test.sizes);
}

static bool set_verify(struct options *options, const char *value)
{
    (void)value;
    return options->test.verify = true;
}

static bool set_count(struct options *options, const char *value)
{
    return text_to_int(value, 1, LONG_MAX, &options->test.count);
}

static bool set_duration(struct options *options, const char *value)
{
    return parse_seconds(value, &options->test.duration);
}

static bool set_operation(struct options *options, const char *value)
{
    int found = find_word(operation_names, value);

    options->test.operation = found < 0 ? OP_SEND : (enum operation)found;
    return found >= 0;
}

static bool set_max_latency(struct options *options, const char *value)
{
    return parse_seconds(value, &options->test.max_latency);
}

static bool set_min_bandwidth(struct options *options, const char *value)
{
    return parse_rate(value, &options->test.min_bandwidth);
}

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
    return set_file(&options->json, value);
}

static bool set_csv(struct options *options, const char *value)
{
    return set_file(&options->csv, value);
}

#define A_TIME "a time such as 5 (seconds), 20us, 500ms or 2m"
#define A_FILE "a file name, or - for standard output"

static const struct option table[] = {
    {"-n", "N", TAKES_RANKS, set_ranks,
     "how many ranks (default 2, or one for each slot of the hosts)", "a number from 1 to 1048576"},
    {"--hosts", "LIST", TAKES_RANKS, set_hosts, "start the ranks on these hosts, over ssh",
     "a list such as a,b:4,user@c or n[01-16]; :4 means four slots"},
    {"--hostfile", "FILE", TAKES_RANKS, set_hostfile, "the same, from a file",
     "a host file as for Open MPI, Hydra, PBS, LSF or Grid Engine"},
    {"--rsh", "COMMAND", TAKES_RANKS, set_rsh, "use this in place of ssh, as COMMAND HOST LINE",
     "a program and its arguments, such as 'ssh -F config'"},
    {"-x", "NAME[=VALUE]", TAKES_RANKS, set_variable,
     "give the ranks this variable; may be repeated", "one NAME=VALUE, or NAME for its value here"},
    {"--listen", "[ADDRESS]", TAKES_MEETING, set_listen,
     "be rank 0, and wait for the others to --join (default port " DEFAULT_PORT ")",
     "PORT, HOST, HOST:PORT, [IPV6]:PORT or a socket's path"},
    {"--join", "ADDRESS", TAKES_MEETING, set_join,
     "join a rank 0 that listens; the test and its options come from there",
     "HOST, HOST:PORT, [IPV6]:PORT or a socket's path"},
    {"--bind", "HOW", TAKES_RANKS, set_binding,
     "give each rank a core; auto does when there are enough", "auto, core or none"},
    {"--keep-going", NULL, TAKES_RANKS, set_keep_going,
     "let the other ranks run on when one fails (check and perf always do)", NULL},
    {"--label", NULL, TAKES_PROGRAM, set_label, "start each line of output with its rank", NULL},
    {"--grace", "T", TAKES_PROGRAM, set_grace,
     "how long ranks have between SIGTERM and SIGKILL (default 2 s)", A_TIME},
    {"-s", "SIZES", TAKES_MESSAGES, set_sizes, "message sizes, up to 64 of them",
     "8, 64K, 1MiB, a list 8,4K or a doubling range 8:1M"},
    {"--count", "N", TAKES_TIMING, set_count, "messages for each figure", "a number above 0"},
    {"--duration", "T", TAKES_TIMING, set_duration,
     "time for each figure (default: until it is stable)", A_TIME},
    {"--op", "OP", TAKES_TIMING, set_operation, "two-sided (the default) or one-sided",
     "send, write or read"},
    {"--verify", NULL, TAKES_MESSAGES, set_verify, "write and check every byte (check always does)",
     NULL},
    {"--max-latency", "T", TAKES_MAX_LATENCY, set_max_latency, "exit 1 if a median is above this",
     A_TIME},
    {"--min-bandwidth", "R", TAKES_MIN_BANDWIDTH, set_min_bandwidth,
     "exit 1 if a bandwidth is below this", "a rate such as 200Mbit, 10Gbit, 1.5GB or 1GiB"},
    {"--transport", "LIST", TAKES_RANKS, set_transport, "the same as --set transports=LIST",
     "transports separated by commas, best first"},
    {"--set", "NAME=VALUE", TAKES_RANKS, set_setting, "a library setting; may be repeated",
     "NAME=VALUE, for a setting that wireup --help lists"},
    {"--json", "FILE", TAKES_JSON, set_json, "save the result as JSON", A_FILE},
    {"--csv", "FILE", TAKES_CSV, set_csv, "save the result's rows as CSV", A_FILE},
};

void options_init(struct options *options, char **command_line)
{
    *options = (struct options){.command_line = command_line,
                                .settings = json_object(),
                                .variables = json_object(),
                                .plan = json_array()};
}

void options_free(struct options *options)
{
    json_decref(options->settings);
    json_decref(options->variables);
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
static const struct option *find_option(const char *word, unsigned groups, const char **value)
{
    for (const struct option *option = table; option < table + COUNT_OF(table); option++) {
        size_t length = strlen(option->name);
        if (!(option->group & groups) || strncmp(word, option->name, length) != 0)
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

    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (table[i].group & groups)
            text_append(names, sizeof names, "%s, ", table[i].name);
    options_refuse(options, "\"%.*s\" is not an option of this command, which takes %s--help",
                   (int)strcspn(word, "="), word, names);
}

static void apply(struct options *options, const struct option *option, const char *value)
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

bool options_parse(struct options *options, unsigned groups, char **words)
{
    while (*words) {
        if (groups & TAKES_PROGRAM && (**words != '-' || strcmp(*words, "--") == 0)) {
            options->program = **words == '-' ? words + 1 : words;
            break;
        }
        const char *word = *words++, *value = NULL;
        const struct option *option = find_option(word, groups, &value);
        if (option) {
            if (option->value && !value && *words && (*option->value != '[' || **words != '-'))
                value = *words++;
            apply(options, option, value);
        } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            options->help = true;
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
    while (count)
        free(list[--count]);
    free(list);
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

static void check_file(struct options *options, const char *option, const char **path)
{
    int rc = *path ? save_check(*path) : 0;

    if (rc < 0) {
        options_refuse(options, "%s cannot write %s: %s", option, *path, strerror(-rc));
        *path = NULL;
    }
}

bool options_check_files(struct options *options)
{
    if (options->json && options->csv && strcmp(options->json, options->csv) == 0)
        options_refuse(options, "--json and --csv cannot both write to %s", options->json);
    check_file(options, "--json", &options->json);
    check_file(options, "--csv", &options->csv);
    return !options->error;
}

void options_print_help(unsigned groups)
{
    for (const struct option *option = table; option < table + COUNT_OF(table); option++) {
        char usage[32];
        if (!(option->group & groups))
            continue;
        snprintf(usage, sizeof usage, "%s %s", option->name, option->value ? option->value : "");
        printf("  %-19s %s\n", usage, option->meaning);
        if (option->choices)
            printf("  %-19s   %s\n", "", option->choices);
    }
}
