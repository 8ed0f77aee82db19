/* The table of flags: reading them, and --help. */
#include "perftest/params.h"

#include "util/text.h"

#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

static struct words spelling(const struct perftest_flag *flag)
{
    struct words words = {""};

    if (flag->letter)
        text_append(words.text, sizeof words.text, "-%c, ", flag->letter);
    text_append(words.text, sizeof words.text, "--%s", flag->name);
    return words;
}

static bool read_number(const struct perftest_flag *flag, const char *text, long *value)
{
    char digits[32];
    size_t length = strlen(text);
    long unit = 1;

    if (!length || length >= sizeof digits)
        return false;
    if (flag->form == SIZE)
        unit = text[length - 1] == 'K' ? 1 << 10 : text[length - 1] == 'M' ? 1 << 20 : 1;
    text_copy(digits, length + (unit == 1), text);
    char *end;
    *value = strtol(digits, &end, 0); /* scripts write traffic classes in hexadecimal */
    if (end == digits || *end || *value < flag->least || *value > flag->most / unit)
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
        params_refuse(params, "%s is not for this test: see --help", spelling(flag).text);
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
            params_refuse(params, "%s takes a number, not \"%s\"", spelling(flag).text, text);
        break;
    case CHOICE:
        if ((*(long *)field = read_choice(flag->value, text)) == UNSET)
            params_refuse(params, "%s %s is not supported: it takes one of %s", spelling(flag).text,
                          text, flag->value);
        break;
    default:
        if (!read_number(flag, text, field))
            params_refuse(params, "%s takes %ld to %ld%s, not \"%s\"", spelling(flag).text,
                          flag->least, flag->most,
                          flag->form == SIZE ? ", with K or M if you like" : "", text);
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
        params_refuse(params, "%s %s", spelling(known).text,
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

void params_parse(struct perftest_params *params, char **words)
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

void params_print_help(const struct perftest_params *params)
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
        struct words shown = spelling(flag);
        if (flag->value)
            text_append(shown.text, sizeof shown.text, "=%s", flag->value);
        if (applies(flag, params))
            printf("  %-27s %s\n", shown.text, flag->help);
    }
}
