/* Fills in perftest's defaults, and refuses flags that do not go together. */
#include "perftest/params.h"

#include "common/perftest_names.h"
#include "common/save.h"

#include "util/text.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <wireup/wireup.h>

#define DEFAULT_GROUP "239.255.185.15"

enum { LARGEST_MODERATED = 8192 };

const char *const connection_names[] = {"RC", "UD", "XRC"};

static void refuse_if(const struct perftest_params *params, bool wrong, const char *why)
{
    if (wrong)
        params_refuse(params, "%s", why);
}

static void set_default(long *value, long fallback)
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

static void choose_groups(struct perftest_params *params)
{
    const char *text = params->mgid ? params->mgid : DEFAULT_GROUP;
    struct in6_addr group = {.s6_addr = {[10] = 0xff, 0xff}};
    uint8_t *ipv4 = &group.s6_addr[12];

    bool read = inet_pton(AF_INET, text, ipv4) == 1 || inet_pton(AF_INET6, text, &group) == 1 ||
                read_mgid(text, &group);
    bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(&group);
    if (!read || !(is_ipv4 ? *ipv4 >> 4 == 0xe : IN6_IS_ADDR_MULTICAST(&group)))
        params_refuse(params,
                      "-M takes a multicast group, as an IP address or as 16 bytes with colons, "
                      "not \"%s\"",
                      text);
    for (int i = 0; i < 2; i++, group.s6_addr[15] ^= 1)
        inet_ntop(is_ipv4 ? AF_INET : AF_INET6, is_ipv4 ? ipv4 : group.s6_addr, params->groups[i],
                  sizeof params->groups[i]);
}

static void resolve_connection(struct perftest_params *params)
{
    set_default(&params->connection, params->multicast ? CONNECTION_UD : CONNECTION_RC);
    if (params->multicast) {
        if (params->connection != CONNECTION_UD)
            say("-g uses UD, not %s", connection_names[params->connection]);
        params->connection = CONNECTION_UD;
        refuse_if(params, params->qps > 1, "-g uses one QP: leave out -q");
        refuse_if(params, params->both_ways, "-g goes one way: leave out -b");
        refuse_if(params, params->rdma_cm, "-g makes no connection: leave out -R");
        choose_groups(params);
    }
    refuse_if(params, params->mgid && !params->multicast, "-M needs -g");
    refuse_if(params, params->server_count > 1 && (!params->multicast || params->latency),
              "give one server; only ib_send_bw -g takes several");
    refuse_if(params, params->connection == CONNECTION_UD && params->verb != VERB_SEND,
              "-c UD can only send: use ib_send_bw or ib_send_lat");
    if (params->connection == CONNECTION_UD && params->rdma_cm) {
        say("-R has no effect with -c UD, which makes no connection");
        params->rdma_cm = false;
    }
    if (params->connection == CONNECTION_UD && params->qp_timeout != UNSET)
        say("-u has no effect with -c UD, which sends nothing again");
    refuse_if(params, params->connection == CONNECTION_XRC && params->rdma_cm,
              "-c XRC cannot be connected by -R");
    refuse_if(params, params->mtu != UNSET && params->mtu & (params->mtu - 1),
              "-m takes 256, 512, 1024, 2048 or 4096");
}

static void resolve_length(struct perftest_params *params)
{
    if (params->endless) {
        refuse_if(params, params->margin > 0, "--run_infinitely has no margins: leave out -f");
        set_default(&params->duration, 5);
        params->margin = 0;
    }
    if (params->duration == UNSET) {
        refuse_if(params, params->margin != UNSET, "-f needs -D");
        set_default(&params->iterations,
                    params->verb == VERB_WRITE && !params->latency ? 5000 : 1000);
        return;
    }
    set_default(&params->margin, params->duration / 4);
    refuse_if(params, 2 * params->margin >= params->duration, "-f leaves nothing of -D to measure");
    refuse_if(params, params->all_sizes, "-a does not go with -D or --run_infinitely");
    refuse_if(params, params->sorted_samples || params->unsorted_samples,
              "-H and -U do not go with -D or --run_infinitely");
    if (params->iterations != UNSET)
        say("-n has no effect in a run that is timed");
    params->iterations = UNSET;
}

static void resolve_queues(struct perftest_params *params)
{
    if (params->all_sizes && params->size != UNSET)
        say("-s has no effect with -a");
    params->size_given = params->size != UNSET && !params->all_sizes;
    if (!params->size_given)
        params->size = params->all_sizes ? LARGEST_OF_ALL : params->latency ? 2 : 65536;
    set_default(&params->tx_depth, params->latency ? 1 : 128);
    refuse_if(params, params->post_list > params->tx_depth, "-l is more than the depth, -t");
    refuse_if(params,
              params->post_list > 1 && params->moderation != UNSET &&
                  params->post_list % params->moderation,
              "-l must be a multiple of -Q");
    if (params->iterations != UNSET) {
        at_most(&params->tx_depth, params->iterations);
        if (params->post_list == 1) /* a list needs more receives than its length */
            at_most(&params->rx_depth, params->iterations);
        at_most(&params->post_list, params->iterations);
    }
    bool large = params->size > LARGEST_MODERATED && !params->all_sizes &&
                 params->connection != CONNECTION_UD;
    set_default(&params->moderation, params->post_list > 1      ? params->post_list
                                     : large || params->latency ? 1
                                                                : 100);
    at_most(&params->moderation, params->tx_depth);
}

static void resolve_output(struct perftest_params *params)
{
    refuse_if(params, params->bare != UNSET && (params->bare == BARE_LATENCY) != params->latency,
              params->latency ? "--output takes only latency here"
                              : "--output takes only bandwidth or message_rate here");
    refuse_if(params, params->sorted_samples && params->unsorted_samples,
              "give -H or -U, not both");
    if (params->json && !params->json_file)
        params->json_file = "perftest_out.json";
    int rc = params->json_file ? save_check(params->json_file) : 0;
    if (rc < 0)
        params_refuse(params, "cannot write %s: %s", params->json_file, strerror(-rc));
    if (save_is_key(params->json_file))
        params_refuse(params,
                      "--out_json_file would overwrite %s, which holds the key: give another name",
                      params->json_file);
}

void params_read(struct perftest_params *params, char **words)
{
    int index = perftest_index(words[0]);

    *params = (struct perftest_params){.name = basename(words[0]),
                                       .verb = index / 2,
                                       .latency = index % 2,
                                       .port = 18515,
                                       .qp_timeout = UNSET,
                                       .qps = 1,
                                       .rx_depth = 512,
                                       .post_list = 1};
    params->ib_port = params->gid_index = params->mtu = params->traffic_class =
        params->service_level = UNSET;
    params->reads = params->connection = params->size = params->iterations = params->duration =
        UNSET;
    params->margin = params->tx_depth = params->moderation = params->inline_size = params->bare =
        UNSET;
    params_parse(params, words);
    if (params->help)
        params_print_help(params);
    else if (params->version)
        printf("Version: wireup %s\n", wu_version());
    if (params->help || params->version)
        exit(STATUS_OK);
    resolve_connection(params);
    resolve_length(params);
    resolve_queues(params);
    resolve_output(params);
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

void params_to_compare(const struct perftest_params *params, char *text, size_t capacity)
{
    snprintf(text, capacity,
             "the test=%s\n-a=%s\n-s=%ld\n-n=%s\n-D=%s\n-f=%s\n--run_infinitely=%s\n-b=%s\n-q=%ld\n"
             "-c=%s\n-R=%s\n-g=%s\n-M=%s\n",
             params->name, on_or_off(params->all_sizes), params->size,
             number(params->iterations).text, number(params->duration).text,
             number(params->margin).text, on_or_off(params->endless), on_or_off(params->both_ways),
             params->qps, connection_names[params->connection], on_or_off(params->rdma_cm),
             on_or_off(params->multicast), params->multicast ? params->groups[0] : "unset");
}
