/* The flags and the help of `perf mcast` and `perf bcast`, and which of them go together. */
#include "multicast.h"
#include "options/flags.h"

#include "net/group_address.h"
#include "util/error.h"
#include "util/settings.h"
#include "util/text.h"

#include <stdlib.h>

const char mcast_help[] =
    "Rank 0 sends datagrams to a group, and the other ranks receive them. For each receiver it\n"
    "shows what was lost, and how much of that in its own host; what came twice, late (out of\n"
    "order) or corrupt; the rate; and half a round trip, out by multicast and back by unicast.\n"
    "Without --rate it sends flat out, which may flood a shared network. The size defaults to "
    "1400.\n"
    "\n"
    "Examples:\n"
    "  wireup perf mcast --hosts n[1-4] --rate 200Mbit       one sender, three receivers\n"
    "  wireup perf mcast --listen -n 4 --find-rate           on host n1, and then on three "
    "others:\n"
    "  wireup perf --join n1\n"
    "  wireup perf mcast --standalone receive --group 239.1.2.3\n"
    "  wireup perf mcast --standalone send --group 239.1.2.3 --rate 50000 --duration 1m\n";

const char bcast_help[] =
    "Rank 0 calls wu_broadcast again and again. The rate is that at which every rank gets the "
    "data.\n"
    "The sizes default to 8,4K,64K,1M, or to 1M with --min-bandwidth.\n"
    "\n"
    "Examples:\n"
    "  wireup perf bcast --hosts n[1-8]                      down the tree\n"
    "  wireup perf bcast --hosts n[1-8] --set broadcast=multicast -s 64K,4M --verify\n";

static bool set_rate(struct options *options, const char *value)
{
    options->test.multicast.rate_in_bytes = strpbrk(value, "bB");
    return parse_rate(value, &options->test.multicast.rate);
}

static bool set_senders(struct options *options, const char *value)
{
    long count = 0;
    bool valid = text_to_int(value, 1, RANKS_MAX, &count);

    options->test.multicast.senders = (int)count;
    return valid;
}

static bool set_group(struct options *options, const char *value)
{
    struct words *text = &options->test.multicast.group;
    struct group_address address;

    if (group_address_parse(value, &address) < 0)
        return options_refuse(options, "--group: %s", error_text());
    group_address_text(&address, text->text);
    return true;
}

static bool pick(const char *const *names, const char *value, const char **picked)
{
    int found = find_word(names, value);

    *picked = found < 0 ? NULL : names[found];
    return found >= 0;
}

static bool set_medium(struct options *options, const char *value)
{
    static const char *const names[] = {"udp", "verbs", NULL};

    return pick(names, value, &options->test.multicast.transport);
}

static bool set_standalone(struct options *options, const char *value)
{
    static const char *const names[] = {"send", "receive", NULL};

    return pick(names, value, &options->test.multicast.standalone);
}

static bool set_find_rate(struct options *options, const char *value)
{
    (void)value;
    return options->test.multicast.find_rate = true;
}

static bool set_max_loss(struct options *options, const char *value)
{
    struct multicast_options *multicast = &options->test.multicast;
    char *end;

    multicast->has_max_loss = true;
    multicast->max_loss = strtod(value, &end);
    return end > value && !end[*end == '%'] && multicast->max_loss >= 0 &&
           multicast->max_loss <= 100;
}

const struct flag multicast_flags[] = {
    {"--rate", "R", TAKES_MULTICAST, set_rate, "each sender's even pace (default: flat out)",
     "a rate such as 200Mbit or 1GB, or a number of datagrams a second"},
    {"--find-rate", NULL, TAKES_MULTICAST, set_find_rate,
     "search for the highest rate without loss, up to --rate", NULL},
    {"--senders", "N", TAKES_MULTICAST, set_senders,
     "ranks 0 to N-1 send (default 1); if all do, all receive too", "a number above 0"},
    {"--group", "ADDRESS", TAKES_MULTICAST, set_group, "the group (default: one of this job's own)",
     "239.1.2.3[:PORT], ff15::77, or an MGID"},
    {"--medium", "NAME", TAKES_MULTICAST, set_medium,
     "what carries the group, as does --transport (default: verbs if all have it)", "udp or verbs"},
    {"--standalone", "ROLE", TAKES_MULTICAST, set_standalone,
     "no job and no handshake: needs only --group", "send or receive"},
    {"--max-loss", "PERCENT", TAKES_MULTICAST, set_max_loss, "exit 1 if a receiver loses more",
     "0 to 100"},
    {0},
};

/* --transport udp or verbs is about the group, and leaves the paths between the ranks alone. */
static void take_medium(struct options *options)
{
    const char *name = json_string_value(json_object_get(options->settings, "transports"));

    if (!name || (strcmp(name, "udp") != 0 && strcmp(name, "verbs") != 0))
        return;
    options_parse(options, TAKES_MULTICAST, (char *[]){"--medium", (char *)name, NULL});
    json_object_del(options->settings, "transports");
}

static bool check_standalone(struct options *options)
{
    const struct test_options *test = &options->test;
    const struct multicast_options *multicast = &test->multicast;

    if (!*multicast->group.text)
        options_refuse(options, "--standalone needs --group, such as --group 239.1.2.3");
    if (options->ranks || options->hosts.count || options->listen || options->join ||
        multicast->senders)
        options_refuse(options, "--standalone is one process with no job: leave out -n, --hosts, "
                                "--listen, --join and --senders, and start it on each host");
    if (multicast->find_rate || test->max_latency > 0)
        options_refuse(options, "--find-rate and --max-latency need the receivers' answers: use "
                                "them in a job, without --standalone");
    if (strcmp(multicast->standalone, "send") == 0 &&
        (multicast->has_max_loss || test->min_bandwidth > 0))
        options_refuse(options, "a standalone sender hears from no receiver: give --max-loss and "
                                "--min-bandwidth to the receivers");
    return options_export_settings(options) && options_check_files(options);
}

int mcast_main(const struct command *command, struct options *options)
{
    const struct multicast_options *multicast = &options->test.multicast;
    struct report report;

    take_medium(options);
    if (options->ranks && multicast->senders > options->ranks) {
        options_refuse(options, "--senders is %d, but there are only %d ranks", multicast->senders,
                       options->ranks);
        return STATUS_USAGE;
    }
    if (!multicast->standalone)
        return test_main(command, options);
    if (!check_standalone(options))
        return STATUS_USAGE;
    interrupt_catch();
    report_open(&report, command->name, command->layout);
    standalone_run(&options->test, &report);
    int status = report_deliver(&report, &options->outputs);
    report_close(&report);
    return status;
}
