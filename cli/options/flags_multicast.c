/* The flags of `perf mcast`. */
#include "options/flags.h"

#include "net/group_address.h"
#include "util/error.h"
#include "util/settings.h"
#include "util/text.h"

#include <stdlib.h>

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
    {"--rate", "R", TAKES_MULTICAST, CALLS(set_rate), "each sender's even pace (default: flat out)",
     "a rate such as 200Mbit or 1GB, or a number of datagrams a second"},
    {"--find-rate", NULL, TAKES_MULTICAST, STORES(SWITCH, test.multicast.find_rate),
     "search for the highest rate without loss, up to --rate", NULL},
    {"--senders", "N", TAKES_MULTICAST, CALLS(set_senders),
     "ranks 0 to N-1 send (default 1); if all do, all receive too", "a number above 0"},
    {"--group", "ADDRESS", TAKES_MULTICAST, CALLS(set_group),
     "the group (default: one of this job's own)", "239.1.2.3[:PORT], ff15::77, or an MGID"},
    {"--medium", "NAME", TAKES_MULTICAST, CALLS(set_medium),
     "what carries the group, as does --transport (default: verbs if all have it)", "udp or verbs"},
    {"--standalone", "ROLE", TAKES_MULTICAST, CALLS(set_standalone),
     "no job and no handshake: needs only --group", "send or receive"},
    {"--max-loss", "PERCENT", TAKES_MULTICAST, CALLS(set_max_loss),
     "exit 1 if a receiver loses more", "0 to 100"},
    {0},
};
