/* Fills in perftest's defaults, and refuses flags that do not go together. */
#include "perftest/plan.h"

#include "output/save.h"
#include "perftest_names.h"

#include "util/text.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <wireup/wireup.h>

#define DEFAULT_GROUP "239.255.185.15"

enum { LARGEST_MODERATED = 8192 };

const char *const connection_names[] = {"RC", "UD", "XRC"};

static void refuse_if(const struct plan *plan, bool wrong, const char *why)
{
    if (wrong)
        plan_refuse(plan, "%s", why);
}

static void otherwise(long *value, long fallback)
{
    if (*value == UNSET)
        *value = fallback;
}

static void at_most(long *value, long most)
{
    if (*value > most)
        *value = most;
}

/* perftest's own form: 16 numbers with colons between them. */
static bool read_mgid(const char *text, struct in6_addr *group)
{
    for (int i = 0; i < 16; i++) {
        char *end;
        long byte = strtol(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
        if (end == text || byte < 0 || byte > 255 || *end != (i < 15 ? ':' : '\0'))
            return false;
        group->s6_addr[i] = (uint8_t)byte;
        text = end + 1;
    }
    return true;
}

static void choose_groups(struct plan *plan)
{
    const char *text = plan->mgid ? plan->mgid : DEFAULT_GROUP;
    struct in6_addr group = {.s6_addr = {[10] = 0xff, 0xff}};
    uint8_t *ipv4 = &group.s6_addr[12];

    bool read = inet_pton(AF_INET, text, ipv4) == 1 || inet_pton(AF_INET6, text, &group) == 1 ||
                read_mgid(text, &group);
    bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(&group);
    if (!read || !(is_ipv4 ? *ipv4 >> 4 == 0xe : IN6_IS_ADDR_MULTICAST(&group)))
        plan_refuse(plan,
                    "-M takes a multicast group, as an IP address or as 16 bytes with colons, "
                    "not \"%s\"",
                    text);
    for (int i = 0; i < 2; i++, group.s6_addr[15] ^= 1)
        inet_ntop(is_ipv4 ? AF_INET : AF_INET6, is_ipv4 ? ipv4 : group.s6_addr, plan->groups[i],
                  sizeof plan->groups[i]);
}

static void settle_connection(struct plan *plan)
{
    otherwise(&plan->connection, plan->multicast ? CONNECTION_UD : CONNECTION_RC);
    if (plan->multicast) {
        if (plan->connection != CONNECTION_UD)
            say("-g uses UD, not %s", connection_names[plan->connection]);
        plan->connection = CONNECTION_UD;
        refuse_if(plan, plan->qps > 1, "-g uses one QP: leave out -q");
        refuse_if(plan, plan->both_ways, "-g goes one way: leave out -b");
        refuse_if(plan, plan->rdma_cm, "-g makes no connection: leave out -R");
        choose_groups(plan);
    }
    refuse_if(plan, plan->mgid && !plan->multicast, "-M needs -g");
    refuse_if(plan, plan->server_count > 1 && (!plan->multicast || plan->latency),
              "give one server; only ib_send_bw -g takes several");
    refuse_if(plan, plan->connection == CONNECTION_UD && plan->verb != VERB_SEND,
              "-c UD can only send: use ib_send_bw or ib_send_lat");
    if (plan->connection == CONNECTION_UD && plan->rdma_cm) {
        say("-R has no effect with -c UD, which makes no connection");
        plan->rdma_cm = false;
    }
    if (plan->connection == CONNECTION_UD && plan->qp_timeout != UNSET)
        say("-u has no effect with -c UD, which sends nothing again");
    refuse_if(plan, plan->connection == CONNECTION_XRC && plan->rdma_cm,
              "-c XRC cannot be connected by -R");
    refuse_if(plan, plan->mtu != UNSET && plan->mtu & (plan->mtu - 1),
              "-m takes 256, 512, 1024, 2048 or 4096");
}

static void settle_length(struct plan *plan)
{
    if (plan->endless) {
        refuse_if(plan, plan->margin > 0, "--run_infinitely has no margins: leave out -f");
        otherwise(&plan->duration, 5);
        plan->margin = 0;
    }
    if (plan->duration == UNSET) {
        refuse_if(plan, plan->margin != UNSET, "-f needs -D");
        otherwise(&plan->iterations, plan->verb == VERB_WRITE && !plan->latency ? 5000 : 1000);
        return;
    }
    otherwise(&plan->margin, plan->duration / 4);
    refuse_if(plan, 2 * plan->margin >= plan->duration, "-f leaves nothing of -D to measure");
    refuse_if(plan, plan->all_sizes, "-a does not go with -D or --run_infinitely");
    refuse_if(plan, plan->sorted_samples || plan->unsorted_samples,
              "-H and -U do not go with -D or --run_infinitely");
    if (plan->iterations != UNSET)
        say("-n has no effect in a run that is timed");
    plan->iterations = UNSET;
}

static void settle_queues(struct plan *plan)
{
    if (plan->all_sizes && plan->size != UNSET)
        say("-s has no effect with -a");
    plan->size_given = plan->size != UNSET && !plan->all_sizes;
    if (!plan->size_given)
        plan->size = plan->all_sizes ? LARGEST_OF_ALL : plan->latency ? 2 : 65536;
    otherwise(&plan->tx_depth, plan->latency ? 1 : 128);
    refuse_if(plan, plan->post_list > plan->tx_depth, "-l is more than the depth, -t");
    refuse_if(plan,
              plan->post_list > 1 && plan->moderation != UNSET &&
                  plan->post_list % plan->moderation,
              "-l must be a multiple of -Q");
    if (plan->iterations != UNSET) {
        at_most(&plan->tx_depth, plan->iterations);
        if (plan->post_list == 1) /* a list needs more receives than its length */
            at_most(&plan->rx_depth, plan->iterations);
        at_most(&plan->post_list, plan->iterations);
    }
    bool large =
        plan->size > LARGEST_MODERATED && !plan->all_sizes && plan->connection != CONNECTION_UD;
    otherwise(&plan->moderation, plan->post_list > 1      ? plan->post_list
                                 : large || plan->latency ? 1
                                                          : 100);
    at_most(&plan->moderation, plan->tx_depth);
}

static void settle_output(struct plan *plan)
{
    refuse_if(plan, plan->bare != UNSET && (plan->bare == BARE_LATENCY) != plan->latency,
              plan->latency ? "--output takes only latency here"
                            : "--output takes only bandwidth or message_rate here");
    refuse_if(plan, plan->sorted_samples && plan->unsorted_samples, "give -H or -U, not both");
    if (plan->json && !plan->json_file)
        plan->json_file = "perftest_out.json";
    int rc = plan->json_file ? save_check(plan->json_file) : 0;
    if (rc < 0)
        plan_refuse(plan, "cannot write %s: %s", plan->json_file, strerror(-rc));
    if (save_is_key(plan->json_file))
        plan_refuse(plan,
                    "--out_json_file would overwrite %s, which holds the key: give another name",
                    plan->json_file);
}

void plan_read(struct plan *plan, char **words)
{
    int index = perftest_index(words[0]);

    *plan = (struct plan){.name = basename(words[0]),
                          .verb = index / 2,
                          .latency = index % 2,
                          .port = 18515,
                          .qp_timeout = UNSET,
                          .qps = 1,
                          .rx_depth = 512,
                          .post_list = 1};
    plan->ib_port = plan->gid_index = plan->mtu = plan->traffic_class = plan->service_level = UNSET;
    plan->reads = plan->connection = plan->size = plan->iterations = plan->duration = UNSET;
    plan->margin = plan->tx_depth = plan->moderation = plan->inline_size = plan->bare = UNSET;
    plan_parse(plan, words);
    if (plan->help)
        plan_print_help(plan);
    else if (plan->version)
        printf("Version: wireup %s\n", wu_version());
    if (plan->help || plan->version)
        exit(STATUS_OK);
    settle_connection(plan);
    settle_length(plan);
    settle_queues(plan);
    settle_output(plan);
}

static struct words number(long value)
{
    struct words words = {"unset"};

    if (value != UNSET)
        snprintf(words.text, sizeof words.text, "%ld", value);
    return words;
}

static const char *on_or_off(bool value)
{
    return value ? "on" : "off";
}

void plan_terms(const struct plan *plan, char *text, size_t capacity)
{
    snprintf(text, capacity,
             "the test=%s\n-a=%s\n-s=%ld\n-n=%s\n-D=%s\n-f=%s\n--run_infinitely=%s\n-b=%s\n-q=%ld\n"
             "-c=%s\n-R=%s\n-g=%s\n-M=%s\n",
             plan->name, on_or_off(plan->all_sizes), plan->size, number(plan->iterations).text,
             number(plan->duration).text, number(plan->margin).text, on_or_off(plan->endless),
             on_or_off(plan->both_ways), plan->qps, connection_names[plan->connection],
             on_or_off(plan->rdma_cm), on_or_off(plan->multicast),
             plan->multicast ? plan->groups[0] : "unset");
}
