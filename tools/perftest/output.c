/* Prints the banner and the rows, and saves the JSON. Scripts take the first line that holds the
 * size, or the last but one: so the banner leaves the size out, and a rule ends the output. */
#include "perftest/output.h"

#include "common/save.h"
#include "common/terminal.h"

#include "util/text.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { RULE_WIDTH = 87, BANNER_LINES_MAX = 20, COLUMNS_MAX = 9 };

struct banner_line {
    const char *label, *key, *unit; /* only numbers have a unit, if an empty one */
    char value[80];
};

struct banner {
    struct banner_line each[BANNER_LINES_MAX];
    int count;
};

struct result_column {
    const char *heading, *key;
    double value;
    int decimals;
};

struct result_columns {
    struct result_column each[COLUMNS_MAX + 1]; /* ends with one that has no key */
};

static void print_rule(void)
{
    for (int i = 0; i < RULE_WIDTH; i++)
        putchar('-');
    putchar('\n');
}

static void add_text(struct banner *banner, const char *label, const char *key, const char *value)
{
    struct banner_line *line = &banner->each[banner->count++];

    *line = (struct banner_line){.label = label, .key = key};
    text_copy(line->value, sizeof line->value, value);
}

static void add_number(struct banner *banner, const char *label, const char *key, long value,
                       const char *unit)
{
    struct banner_line *line = &banner->each[banner->count++];

    *line = (struct banner_line){.label = label, .key = key, .unit = unit};
    snprintf(line->value, sizeof line->value, "%ld", value);
}

static struct words title(const struct perftest_params *params, char space)
{
    static const char *const verbs[] = {"Send", "RDMA_Write", "RDMA_Read"};
    struct words words;

    snprintf(words.text, sizeof words.text, "%s %s%s %sTest", verbs[params->verb],
             params->both_ways ? "Bidirectional " : "", params->latency ? "Latency" : "BW",
             params->multicast ? "Multicast " : "");
    for (char *at = words.text; *at; at++)
        if (*at == ' ')
            *at = space;
    return words;
}

static void fill_banner(const struct perftest_context *ctx, struct banner *banner)
{
    const struct perftest_params *params = ctx->params;
    struct ibv_device *device = ctx->pd->context->device;

    banner->count = 0;
    add_text(banner, "Dual-port", "Dual_port", "OFF");
    add_text(banner, "Device", "Device", ibv_get_device_name(device));
    add_number(banner, "Number of qps", "Number_of_qps", params->qps, "");
    add_text(banner, "Transport type", "Transport_type", context_is_iwarp(ctx) ? "IW" : "IB");
    add_text(banner, "Connection type", "Connection_type", connection_names[params->connection]);
    add_text(banner, "Using SRQ", "Using_SRQ", params->connection == CONNECTION_XRC ? "ON" : "OFF");
    add_text(banner, "PCIe relax order", "PCIe_relax_order", "OFF");
    add_text(banner, "ibv_wr* API", "ibv_wr_API", "OFF");
    if (ctx->sends)
        add_number(banner, "TX depth", "TX_depth", params->tx_depth, "");
    if (ctx->receives)
        add_number(banner, "RX depth", "RX_depth", params->rx_depth, "");
    if (params->post_list > 1)
        add_number(banner, "Post List", "Post_List", params->post_list, "");
    if (!params->latency)
        add_number(banner, "CQ Moderation", "CQ_Moderation", params->moderation, "");
    add_number(banner, "Mtu", "Mtu", ctx->mtu, "[B]");
    add_text(banner, "Link type", "Link_type",
             ctx->port.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "IB");
    if (ctx->gid_index != UNSET)
        add_number(banner, "GID index", "GID_index", ctx->gid_index, "");
    if (params->verb == VERB_READ)
        add_number(banner, "Outstand reads", "Outstand_reads", ctx->reads, "");
    else
        add_number(banner, "Max inline data", "Max_inline_data", ctx->inline_size, "[B]");
    add_text(banner, "rdma_cm QPs", "rdma_cm_QPs", ctx->by_rdma_cm ? "ON" : "OFF");
    add_text(banner, "Data ex. method", "Data_ex_method", "Ethernet");
}

double output_bandwidth(const struct perftest_params *params, long size, double rate)
{
    return rate * (double)size / (params->gbits ? 1e9 / 8 : 1 << 20);
}

static struct result_columns latency_columns(const struct perftest_params *params, long size,
                                             const struct pass_result *of)
{
    struct result_column bytes = {"#bytes", "MsgSize", (double)size, 0};
    struct result_column count = {"#iterations", "n_iterations", of->messages, 0};
    struct result_column mean = {"t_avg[usec]", "t_avg", of->mean, 2};

    if (params->duration != UNSET)
        return (struct result_columns){
            {bytes, count, mean, {"tps average", "tps_average", of->rate, 2}}};
    return (struct result_columns){{bytes,
                                    count,
                                    {"t_min[usec]", "t_min", of->least, 2},
                                    {"t_max[usec]", "t_max", of->most, 2},
                                    {"t_typical[usec]", "t_typical", of->median, 2},
                                    mean,
                                    {"t_stdev[usec]", "t_stdev", of->deviation, 2},
                                    {"99% percentile[usec]", "percentile_99", of->p99, 2},
                                    {"99.9% percentile[usec]", "percentile_99.9", of->p999, 2}}};
}

static struct result_columns columns_of(const struct perftest_params *params, long size,
                                        const struct pass_result *of)
{
    if (params->latency)
        return latency_columns(params, size, of);
    double average = output_bandwidth(params, size, of->rate);
    int decimals = params->gbits && average < 0.1 ? 6 : 2;
    return (struct result_columns){{{"#bytes", "MsgSize", (double)size, 0},
                                    {"#iterations", "n_iterations", of->messages, 0},
                                    {params->gbits ? "BW peak[Gb/sec]" : "BW peak[MiB/sec]",
                                     "BW_peak", output_bandwidth(params, size, of->peak), decimals},
                                    {params->gbits ? "BW average[Gb/sec]" : "BW average[MiB/sec]",
                                     "BW_average", average, decimals},
                                    {"MsgRate[Mpps]", "MsgRate", of->rate / 1e6, 6}}};
}

static int width_of(const struct result_column *column)
{
    return (int)strlen(column->heading) + 3;
}

void output_waiting(const struct perftest_params *params)
{
    if (params->bare == UNSET)
        puts("Waiting for client to connect...");
}

void output_banner(const struct perftest_context *ctx)
{
    struct banner banner;

    if (ctx->params->bare != UNSET)
        return;
    fill_banner(ctx, &banner);
    print_rule();
    printf("%20s%s\n", "", title(ctx->params, ' ').text);
    for (const struct banner_line *line = banner.each; line < banner.each + banner.count; line++)
        printf(" %-16s: %s%s\n", line->label, line->value, line->unit ? line->unit : "");
    print_rule();
}

void output_header(const struct perftest_params *params)
{
    struct result_columns columns = columns_of(params, 0, &(struct pass_result){0});

    if (params->bare != UNSET)
        return;
    for (const struct result_column *column = columns.each; column->key; column++)
        printf(" %-*s", column[1].key || remote_count > 1 ? width_of(column) : 0, column->heading);
    puts(remote_count > 1 ? " #lost      Receiver" : "");
}

void output_samples(const double *samples, long count)
{
    puts("#, usec");
    for (long i = 0; i < count; i++)
        printf("%ld, %g\n", i + 1, samples[i]);
    print_rule();
}

static double lost_by(const struct result_row *row, const struct remote_side *remote)
{
    return row->result.posted - remote->message.result.arrived;
}

/* `receiver` is NULL unless there are several. */
static void print_result(const struct result_row *row, const struct remote_side *receiver)
{
    const struct perftest_params *params = row->ctx->params;
    const struct pass_result *of = receiver ? &receiver->message.result : &row->result;
    struct result_columns columns = columns_of(params, row->size, of);

    if (params->bare != UNSET) {
        printf("%f\n", params->bare == BARE_LATENCY ? of->mean
                       : params->bare == BARE_MESSAGE_RATE
                           ? of->rate / 1e6
                           : output_bandwidth(params, row->size, of->rate));
        return;
    }
    for (const struct result_column *column = columns.each; column->key; column++)
        printf(" %-*.*f", column[1].key || receiver ? width_of(column) : 0, column->decimals,
               column->value);
    if (receiver)
        print(COLOUR_NONE, " %-10.0f %s", lost_by(row, receiver), receiver->host);
    putchar('\n');
}

static void write_text(FILE *file, const char *text)
{
    json_t *string = json_string(text);

    if (!string || json_dumpf(string, file, JSON_ENCODE_ANY) < 0)
        fputs("null", file);
    json_decref(string);
}

/* The keys differ from those of "results", which scripts find with awk. */
static void write_receivers(FILE *file, const struct result_row *row)
{
    const char *before = "";

    fputs(",\n\"receivers\": [", file);
    each_remote(remote)
    {
        const struct pass_result *of = &remote->message.result;
        fprintf(file, "%s\n{\n\"host\": ", before);
        write_text(file, remote->host);
        fprintf(file, ",\n\"received\": %.0f,\n\"lost\": %.0f,\n\"bandwidth\": %f\n}", of->arrived,
                lost_by(row, remote), output_bandwidth(row->ctx->params, row->size, of->rate));
        before = ",";
    }
    fputs("\n]", file);
}

/* One key to a line, with the decimals of the table. */
static void write_json(FILE *file, const void *arg)
{
    const struct result_row *row = arg;
    const struct perftest_params *params = row->ctx->params;
    struct result_columns columns = columns_of(params, row->size, &row->result);
    struct banner banner;

    fill_banner(row->ctx, &banner);
    fprintf(file, "{\n\"test_info\": {\n\"test\": \"%s\"", title(params, '_').text);
    for (const struct banner_line *line = banner.each; line < banner.each + banner.count; line++) {
        fprintf(file, ",\n\"%s\": ", line->key);
        if (line->unit)
            fputs(line->value, file);
        else
            write_text(file, line->value);
    }
    fputs("\n},\n\"results\": {\n", file);
    for (const struct result_column *column = columns.each; column->key; column++)
        fprintf(file, "\"%s\": %.*f%s\n", column->key, column->decimals, column->value,
                column[1].key ? "," : "");
    fputs("}", file);
    if (params->multicast && !params->latency && runs_as_client(params))
        write_receivers(file, row);
    fputs("\n}\n", file);
}

void output_row(const struct result_row *row)
{
    const char *path = row->ctx->params->json_file;

    if (remote_count == 1) {
        print_result(row, NULL);
    } else {
        each_remote(remote) print_result(row, remote);
    }
    int rc = path ? save(path, write_json, row) : 0;
    if (rc < 0)
        give_up(STATUS_CANNOT_RUN, "cannot write %s: %s", path, strerror(-rc));
}

void output_end(const struct perftest_params *params)
{
    if (params->bare == UNSET)
        print_rule();
}
