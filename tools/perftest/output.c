/* Prints the banner and the rows, and saves the JSON. Scripts take the first line that holds the
 * size, or the last but one: so the banner leaves the size out, and a rule ends the output. */
#include "perftest/output.h"

#include "common/save.h"
#include "common/terminal.h"

#include <jansson.h>
#include <string.h>

enum { RULE_WIDTH = 87, COLUMNS_MAX = 9 };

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

static void write_text(FILE *file, const char *text)
{
    json_t *string = json_string(text);

    if (!string || json_dumpf(string, file, JSON_ENCODE_ANY) < 0)
        fputs("null", file);
    json_decref(string);
}

/* One line of the banner, or of the JSON unless `json` is NULL. */
static void show_text(FILE *json, const char *label, const char *key, const char *value)
{
    if (json) {
        fprintf(json, ",\n\"%s\": ", key);
        write_text(json, value);
    } else {
        printf(" %-16s: %s\n", label, value);
    }
}

static void show_number(FILE *json, const char *label, const char *key, long value,
                        const char *unit)
{
    if (json)
        fprintf(json, ",\n\"%s\": %ld", key, value);
    else
        printf(" %-16s: %ld%s\n", label, value, unit);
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

static void show_test_info(const struct perftest_context *ctx, FILE *json)
{
    const struct perftest_params *params = ctx->params;
    struct ibv_device *device = ctx->pd->context->device;

    show_text(json, "Dual-port", "Dual_port", "OFF");
    show_text(json, "Device", "Device", ibv_get_device_name(device));
    show_number(json, "Number of qps", "Number_of_qps", params->qps, "");
    show_text(json, "Transport type", "Transport_type", context_is_iwarp(ctx) ? "IW" : "IB");
    show_text(json, "Connection type", "Connection_type", connection_names[params->connection]);
    show_text(json, "Using SRQ", "Using_SRQ", params->connection == CONNECTION_XRC ? "ON" : "OFF");
    show_text(json, "PCIe relax order", "PCIe_relax_order", "OFF");
    show_text(json, "ibv_wr* API", "ibv_wr_API", "OFF");
    if (ctx->sends)
        show_number(json, "TX depth", "TX_depth", params->tx_depth, "");
    if (ctx->receives)
        show_number(json, "RX depth", "RX_depth", params->rx_depth, "");
    if (params->post_list > 1)
        show_number(json, "Post List", "Post_List", params->post_list, "");
    if (!params->latency)
        show_number(json, "CQ Moderation", "CQ_Moderation", params->moderation, "");
    show_number(json, "Mtu", "Mtu", ctx->mtu, "[B]");
    show_text(json, "Link type", "Link_type",
              ctx->port.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "IB");
    if (ctx->gid_index != UNSET)
        show_number(json, "GID index", "GID_index", ctx->gid_index, "");
    if (params->verb == VERB_READ)
        show_number(json, "Outstand reads", "Outstand_reads", ctx->reads, "");
    else
        show_number(json, "Max inline data", "Max_inline_data", ctx->inline_size, "[B]");
    show_text(json, "rdma_cm QPs", "rdma_cm_QPs", ctx->by_rdma_cm ? "ON" : "OFF");
    show_text(json, "Data ex. method", "Data_ex_method", "Ethernet");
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
    if (ctx->params->bare != UNSET)
        return;
    print_rule();
    printf("%20s%s\n", "", title(ctx->params, ' ').text);
    show_test_info(ctx, NULL);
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

    fprintf(file, "{\n\"test_info\": {\n\"test\": \"%s\"", title(params, '_').text);
    show_test_info(row->ctx, file);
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
