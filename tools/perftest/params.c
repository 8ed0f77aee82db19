/* perftest's command line: the table of flags, their defaults, and which do not go together. */
#include "perftest/params.h"

#include "common/perftest_names.h"
#include "common/save.h"
#include "net/group_address.h"
#include "util/text.h"

#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wireup/wireup.h>

/* ---- The flags, and --help ---- */

enum flag_form { SWITCH, NUMBER, SIZE, REAL, TEXT, CHOICE };

/* The tests that take a flag: a bit for each kind, and one for each verb. */
enum { SEND = 1 << VERB_SEND, WRITE = 1 << VERB_WRITE, READ = 1 << VERB_READ, BW = 8, LAT = 16 };
enum { VERBS = SEND | WRITE | READ, ALL = VERBS | BW | LAT, FIRST_LONG = 256 };

struct perftest_flag {
    const char *name;
    char letter;
    int tests;
    enum flag_form form;
    size_t offset;
    const char *value; /* as shown; for a CHOICE, those that there are */
    const char *help;
    long least, most;
};

#define AT(field) offsetof(struct perftest_params, field)
#define IS(field, help) SWITCH, AT(field), NULL, help, 0, 0
#define COUNTS(field, least, most, help) NUMBER, AT(field), "N", help, least, most
#define TAKES(form, field, value, help) form, AT(field), value, help, 1, INT_MAX

static const struct perftest_flag flags[] = {
    {"ib-dev", 'd', ALL, TAKES(TEXT, device, "NAME", "RDMA device (the first)")},
    {"ib-port", 'i', ALL, COUNTS(ib_port, 1, 255, "its port (1)")},
    {"port", 'p', ALL, COUNTS(port, 1, 65535, "the server's TCP port (18515)")},
    {"gid-index", 'x', ALL, COUNTS(gid_index, 0, 255, "GID to send from (one that reaches)")},
    {"connection", 'c', ALL, TAKES(CHOICE, connection, "RC,UD,XRC", "kind of QP (RC)")},
    {"rdma_cm", 'R', ALL, IS(rdma_cm, "connect through RDMA CM (only on iWARP)")},
    {"mtu", 'm', ALL, COUNTS(mtu, 256, 4096, "largest MTU to use (the port's)")},
    {"tos", 'T', ALL, COUNTS(traffic_class, 0, 255, "traffic class (0)")},
    {"tclass", 0, ALL, COUNTS(traffic_class, 0, 255, "the same")},
    {"sl", 'S', ALL, COUNTS(service_level, 0, 15, "service level (0)")},
    {"qp-timeout", 'u', ALL, COUNTS(qp_timeout, 0, 31, "retransmit after 4 us x 2^N (14)")},
    {"outs", 'o', READ | BW | LAT, COUNTS(reads, 1, 255, "reads in flight (the device's most)")},
    {"mcg", 'g', SEND | BW | LAT, IS(multicast, "multicast, on UD")},
    {"MGID", 'M', SEND | BW | LAT,
     TAKES(TEXT, mgid, "GROUP", "16 bytes with colons, or an IP group")},

    {"size", 's', ALL, TAKES(SIZE, size, "BYTES", "with K or M if you like (64K; latency: 2)")},
    {"all", 'a', ALL, IS(all_sizes, "every power of two from 2 to 8M")},
    {"iters", 'n', ALL,
     COUNTS(iterations, 5, 100000000, "messages on each QP (1000; write bw: 5000)")},
    {"duration", 'D', ALL, COUNTS(duration, 1, INT_MAX, "run for N seconds instead")},
    {"margin", 'f', ALL, COUNTS(margin, 0, INT_MAX, "seconds left out at each end (a quarter)")},
    {"run_infinitely", 0, ALL, IS(endless, "a row every -D seconds (5), until killed")},
    {"perform_warm_up", 0, ALL, IS(warm_up, "start each size with a pass that is not measured")},
    {"bidirectional", 'b', VERBS | BW, IS(both_ways, "both ways at once; shows the sum")},
    {"qp", 'q', VERBS | BW, COUNTS(qps, 1, 16384, "QPs (1)")},
    {"tx-depth", 't', ALL,
     COUNTS(tx_depth, 1, 1 << 20, "sends in flight on each (128; latency: 1)")},
    {"rx-depth", 'r', ALL, COUNTS(rx_depth, 1, 1 << 20, "receives posted on each (512)")},
    {"cq-mod", 'Q', VERBS | BW,
     COUNTS(moderation, 1, 1024, "sends for each completion (100; above 8K: 1)")},
    {"post_list", 'l', VERBS | BW, COUNTS(post_list, 1, 1024, "sends posted in one call (1)")},
    {"inline_size", 'I', SEND | WRITE | BW | LAT,
     COUNTS(inline_size, 0, 4096, "largest message sent inline (0; latency: up to 236)")},

    {"report_gbits", 0, ALL, IS(gbits, "show 10^9 bit/s, not 2^20 byte/s")},
    {"output", 0, ALL,
     TAKES(CHOICE, bare, "bandwidth,message_rate,latency", "print that number alone")},
    {"out_json", 0, ALL, IS(json, "also save the last row, in perftest_out.json")},
    {"out_json_file", 0, ALL, TAKES(TEXT, json_file, "FILE", "save it there instead")},
    {"noPeak", 'N', ALL, IS(no_peak, "do not look for the peak")},
    {"report-histogram", 'H', VERBS | LAT,
     IS(sorted_samples, "the client prints every sample, sorted")},
    {"report-unsorted", 'U', VERBS | LAT, IS(unsorted_samples, "the same, in the order taken")},
    {"limit_bw", 'w', VERBS | BW,
     TAKES(REAL, least_bandwidth, "X", "exit 1 below this average, in the unit shown")},
    {"limit_msgrate", 'y', VERBS | BW, TAKES(REAL, least_rate, "X", "exit 1 below this many Mpps")},

    {"CPU-freq", 'F', ALL, IS(no_effect, "no effect: times do not come from the CPU's clock rate")},
    {"com_rdma_cm", 'z', ALL, IS(no_effect, "no effect: the two sides always meet over TCP")},
    {"use_old_post_send", 0, ALL, IS(no_effect, "no effect: ibv_post_send is always used")},
    {"disable_pcie_relaxed", 0, ALL, IS(no_effect, "no effect: relaxed ordering is never used")},
    {"version", 'V', ALL, IS(version, "show wireup's version")},
    {"help", 'h', ALL, IS(help, "show this")},
};

void params_refuse(const struct perftest_params *params, const char *format, ...)
{
    char text[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    say("%s: %s", params->name, text);
    exit(STATUS_USAGE);
}

static bool applies(const struct perftest_flag *flag, const struct perftest_params *params)
{
    return flag->tests & 1 << params->verb && flag->tests & (params->latency ? LAT : BW);
}

static const char *spelling(const struct perftest_flag *flag)
{
    return flag->letter ? keep_format("-%c, --%s", flag->letter, flag->name)
                        : keep_format("--%s", flag->name);
}

static bool read_number(const struct perftest_flag *flag, const char *text, long *value)
{
    char *end;

    *value = strtol(text, &end, 0); /* scripts write traffic classes in hexadecimal */
    long unit = flag->form != SIZE ? 1 : *end == 'K' ? KIB : *end == 'M' ? MIB : 1;
    if (end == text || end[unit > 1] || *value < flag->least || *value > flag->most / unit)
        return false;
    *value *= unit;
    return true;
}

static long read_choice(const char *choices, const char *text)
{
    char choice[32];

    for (long index = 0; text_next_item(&choices, choice, sizeof choice); index++)
        if (strcasecmp(choice, text) == 0)
            return index;
    return UNSET;
}

static void take(struct perftest_params *params, const struct perftest_flag *flag, const char *text)
{
    void *field = (char *)params + flag->offset;
    char *end;

    if (!applies(flag, params))
        params_refuse(params, "%s is not for this test: see --help", spelling(flag));
    switch (flag->form) {
    case SWITCH:
        *(bool *)field = true;
        break;
    case TEXT:
        *(const char **)field = text;
        break;
    case REAL:
        *(double *)field = strtod(text, &end);
        if (end == text || *end || !isfinite(*(double *)field) || *(double *)field < 0)
            params_refuse(params, "%s takes a number, not \"%s\"", spelling(flag), text);
        break;
    case CHOICE:
        if ((*(long *)field = read_choice(flag->value, text)) == UNSET)
            params_refuse(params, "%s %s is not supported: it takes one of %s", spelling(flag),
                          text, flag->value);
        break;
    default:
        if (!read_number(flag, text, field))
            params_refuse(params, "%s takes %ld to %ld%s, not \"%s\"", spelling(flag), flag->least,
                          flag->most, flag->form == SIZE ? ", with K or M if you like" : "", text);
    }
}

static const struct perftest_flag *flag_with(int code)
{
    if (code >= FIRST_LONG)
        return &flags[code - FIRST_LONG];
    for (size_t i = 0; code && i < COUNT_OF(flags); i++)
        if (flags[i].letter == code)
            return &flags[i];
    return NULL;
}

static _Noreturn void refuse_flag(const struct perftest_params *params, const char *word)
{
    static const char *const gpus[] = {"cuda", "rocm", "gpu", "neuron", "use_hl", "mlu", "opencl"};
    const struct perftest_flag *known = flag_with(optopt);

    if (known)
        params_refuse(params, "%s %s", spelling(known),
                      known->form == SWITCH ? "takes no value" : "needs a value");
    if (optopt)
        params_refuse(params, "-%c is not supported: --help lists what is", optopt);
    int length = (int)strcspn(word, "=");
    for (size_t i = 0; i < COUNT_OF(gpus); i++)
        if (memmem(word, (size_t)length, gpus[i], strlen(gpus[i])))
            params_refuse(params, "%.*s is not supported: wireup tests host memory, not a GPU's",
                          length, word);
    params_refuse(params, "%.*s is not supported, or is short for several flags: --help lists them",
                  length, word);
}

static void params_parse(struct perftest_params *params, char **words)
{
    struct option options[COUNT_OF(flags) + 1] = {0};
    char letters[2 * COUNT_OF(flags) + 1] = "";
    int count = (int)count_words(words);

    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        bool has_value = flags[i].form != SWITCH;
        options[i] = (struct option){flags[i].name, has_value, NULL, FIRST_LONG + (int)i};
        if (flags[i].letter)
            text_append(letters, sizeof letters, "%c%s", flags[i].letter, has_value ? ":" : "");
    }
    opterr = 0;
    for (int code; (code = getopt_long(count, words, letters, options, NULL)) != -1;) {
        const struct perftest_flag *flag = flag_with(code);
        if (!flag)
            refuse_flag(params, words[optind - 1]);
        take(params, flag, optarg);
    }
    params->servers = words + optind;
    params->server_count = count - optind;
}

static void params_print_help(const struct perftest_params *params)
{
    printf("Usage: wireup %s [OPTIONS]              the server\n"
           "       wireup %s [OPTIONS] HOST[:PORT]  the client\n",
           params->name, params->name);
    if (params->verb == VERB_SEND && !params->latency)
        printf("       wireup %s -g [OPTIONS] HOST...   multicast to several servers\n",
               params->name);
    puts("\nTakes perftest's flags and prints its table. Both sides must run wireup.\n\n"
         "Options, with their defaults:");
    for (const struct perftest_flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
        const char *shown = spelling(flag);
        if (flag->value)
            shown = keep_format("%s=%s", shown, flag->value);
        if (applies(flag, params))
            printf("  %-27s %s\n", shown, flag->help);
    }
}

/* ---- Defaults and conflicts ---- */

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

/* Answers go to a second group, which differs from the first in its last bit. */
static void choose_groups(struct perftest_params *params)
{
    const char *given = params->mgid ? params->mgid : DEFAULT_GROUP;
    char text[ADDRESS_TEXT_MAX];
    struct group_address group;

    if (group_address_parse(given, &group) < 0 || group.port != GROUP_PORT || *group.zone)
        params_refuse(params,
                      "-M takes a multicast group, as an IP address or as 16 bytes with colons, "
                      "not \"%s\"",
                      given);
    for (int i = 0; i < 2; i++, group.bytes[15] ^= 1)
        params->groups[i] = keep_text(group_address_text(&group, text));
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
    refuse_if(params, params->mgid && !params->multicast, "-M needs -g, which turns multicast on");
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
              "-c XRC cannot be connected by -R: leave out -R");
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
        refuse_if(params, params->margin != UNSET,
                  "-f needs -D, the duration whose ends it leaves out");
        set_default(&params->iterations,
                    params->verb == VERB_WRITE && !params->latency ? 5000 : 1000);
        return;
    }
    set_default(&params->margin, params->duration / 4);
    refuse_if(params, 2 * params->margin >= params->duration,
              "-f leaves nothing of -D to measure: make it less than half of -D");
    refuse_if(params, params->all_sizes,
              "-a does not go with -D or --run_infinitely: give one size with -s");
    refuse_if(params, params->sorted_samples || params->unsorted_samples,
              "-H and -U do not go with -D or --run_infinitely: give a count with -n");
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
    refuse_if(params, params->post_list > params->tx_depth,
              "-l is more than the depth, -t: lower -l or raise -t");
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

    *params = (struct perftest_params){
        .name = basename(words[0]), .verb = index / 2, .latency = index % 2};
    for (const struct perftest_flag *flag = flags; flag < flags + COUNT_OF(flags); flag++)
        if (flag->form == NUMBER || flag->form == SIZE || flag->form == CHOICE)
            *(long *)((char *)params + flag->offset) = UNSET;
    params->port = 18515;
    params->qps = params->post_list = 1;
    params->rx_depth = 512;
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

static const char *number(long value)
{
    return value == UNSET ? "unset" : keep_format("%ld", value);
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
             params->name, on_or_off(params->all_sizes), params->size, number(params->iterations),
             number(params->duration), number(params->margin), on_or_off(params->endless),
             on_or_off(params->both_ways), params->qps, connection_names[params->connection],
             on_or_off(params->rdma_cm), on_or_off(params->multicast),
             params->multicast ? params->groups[0] : "unset");
}
