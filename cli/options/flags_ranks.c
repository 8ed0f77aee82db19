/* The flags that say where the ranks come from, and how they run. */
#include "options/flags.h"

#include "util/error.h"
#include "util/settings.h"
#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

static bool keep_setting(struct options *options, const char *name, const char *value)
{
    assignment_set(&options->settings, name, value);
    return true;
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
    *ARRAY_ADD(options->hostfiles) = value;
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
    bool good = length && *name != '-' && !name[strcspn(name, " ,")];

    if (good)
        assignment_set(&options->variables, name, value[length] ? value + length + 1 : NULL);
    free(name);
    return good;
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

const struct flag rank_flags[] = {
    {"-n", "N", TAKES_RANKS, CALLS(set_ranks),
     "how many ranks (default 2, or one for each slot of the hosts)", "a number from 1 to 1048576"},
    {"--hosts", "LIST", TAKES_RANKS, CALLS(set_hosts), "start the ranks on these hosts, over ssh",
     "a list such as a,b:4,user@c or n[01-16]; :4 means four slots"},
    {"--hostfile", "FILE", TAKES_RANKS, CALLS(set_hostfile), "the same, from a file",
     "a host file as for MPI or a scheduler, /etc/hosts, an Ansible inventory or a table"},
    {"--rsh", "COMMAND", TAKES_RANKS, CALLS(set_rsh),
     "use this in place of ssh, as COMMAND HOST LINE",
     "a program and its arguments, such as 'ssh -F config'"},
    {"-x", "NAME[=VALUE]", TAKES_RANKS, CALLS(set_variable),
     "give the ranks this variable; may be repeated", "one NAME=VALUE, or NAME for its value here"},
    {"--listen", "[ADDRESS]", TAKES_MEETING, CALLS(set_listen),
     "be rank 0, and wait for the others to --join (default port " DEFAULT_PORT ")",
     "PORT, HOST, HOST:PORT, [IPV6]:PORT or a socket's path"},
    {"--join", "ADDRESS", TAKES_MEETING, CALLS(set_join),
     "join a rank 0 that listens; the test and its options come from there",
     "HOST, HOST:PORT, [IPV6]:PORT or a socket's path"},
    {"--bind", "HOW", TAKES_RANKS, CALLS(set_binding),
     "auto divides the cores among the ranks; core gives each just one", "auto, core or none"},
    {"--keep-going", NULL, TAKES_RANKS, STORES(SWITCH, keep_going),
     "let the other ranks run on when one fails (check and perf always do)", NULL},
    {"--label", NULL, TAKES_PROGRAM, STORES(SWITCH, label),
     "start each line of output with its rank", NULL},
    {"--grace", "T", TAKES_PROGRAM, STORES(TIME, grace),
     "how long ranks have between SIGTERM and SIGKILL (default 2 s)", A_TIME},
    {"--transport", "LIST", TAKES_RANKS, CALLS(set_transport), "the same as --set transports=LIST",
     "transports separated by commas, best first"},
    {"--set", "NAME=VALUE", TAKES_RANKS, CALLS(set_setting), "a library setting; may be repeated",
     "NAME=VALUE, for a setting that wireup --help lists"},
    {0},
};
