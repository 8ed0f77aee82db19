/* Prints the banner and the rows, and saves the JSON. Scripts take the first line that holds the
 * size, or the last but one: so the banner leaves the size out, and a rule ends the output. */
#include "perftest/output.h"

#include "output/save.h"
#include "output/terminal.h"

#include "util/text.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { RULE_WIDTH = 87, FACTS_MAX = 20, COLUMNS_MAX = 9 };

struct fact {
    const char *label, *key, *unit; /* only numbers have a unit, if an empty one */
    char value[80];
};

struct facts {
    struct fact each[FACTS_MAX];
    int count;
};

struct column {
    const char *heading, *key;
    double value;
    int decimals;
};

struct columns {
    struct column each[COLUMNS_MAX + 1]; /* ends with one that has no key */
};

static void print_rule(void)
{
    for (int i = 0; i < RULE_WIDTH; i++)
        putchar('-');
    putchar('\n');
}

static void add_text(struct facts *facts, const char *label, const char *key, const char *value)
{
    struct fact *fact = &facts->each[facts->count++];

    *fact = (struct fact){.label = label, .key = key};
    text_copy(fact->value, sizeof fact->value, value);
}

static void add_number(struct facts *facts, const char *label, const char *key, long value,
                       const char *unit)
{
    struct fact *fact = &facts->each[facts->count++];

    *fact = (struct fact){.label = label, .key = key, .unit = unit};
    snprintf(fact->value, sizeof fact->value, "%ld", value);
}

static struct words title(const struct plan *plan, char space)
{
    static const char *const verbs[] = {"Send", "RDMA_Write", "RDMA_Read"};
    struct words words;

    snprintf(words.text, sizeof words.text, "%s %s%s %sTest", verbs[plan->verb],
             plan->both_ways ? "Bidirectional " : "", plan->latency ? "Latency" : "BW",
             plan->multicast ? "Multicast " : "");
    for (char *at = words.text; *at; at++)
        if (*at == ' ')
            *at = space;
    return words;
}

static void gather_facts(const struct link *link, struct facts *facts)
{
    const struct plan *plan = link->plan;
    struct ibv_device *device = link->pd->context->device;

    facts->count = 0;
    add_text(facts, "Dual-port", "Dual_port", "OFF");
    add_text(facts, "Device", "Device", ibv_get_device_name(device));
    add_number(facts, "Number of qps", "Number_of_qps", plan->qps, "");
    add_text(facts, "Transport type", "Transport_type", link_is_iwarp(link) ? "IW" : "IB");
    add_text(facts, "Connection type", "Connection_type", connection_names[plan->connection]);
    add_text(facts, "Using SRQ", "Using_SRQ", plan->connection == CONNECTION_XRC ? "ON" : "OFF");
    add_text(facts, "PCIe relax order", "PCIe_relax_order", "OFF");
    add_text(facts, "ibv_wr* API", "ibv_wr_API", "OFF");
    if (link->sends)
        add_number(facts, "TX depth", "TX_depth", plan->tx_depth, "");
    if (link->receives)
        add_number(facts, "RX depth", "RX_depth", plan->rx_depth, "");
    if (plan->post_list > 1)
        add_number(facts, "Post List", "Post_List", plan->post_list, "");
    if (!plan->latency)
        add_number(facts, "CQ Moderation", "CQ_Moderation", plan->moderation, "");
    add_number(facts, "Mtu", "Mtu", link->mtu, "[B]");
    add_text(facts, "Link type", "Link_type",
             link->port.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "IB");
    if (link->gid_index != UNSET)
        add_number(facts, "GID index", "GID_index", link->gid_index, "");
    if (plan->verb == VERB_READ)
        add_number(facts, "Outstand reads", "Outstand_reads", link->reads, "");
    else
        add_number(facts, "Max inline data", "Max_inline_data", link->inline_size, "[B]");
    add_text(facts, "rdma_cm QPs", "rdma_cm_QPs", link->by_rdma_cm ? "ON" : "OFF");
    add_text(facts, "Data ex. method", "Data_ex_method", "Ethernet");
}

double output_bandwidth(const struct plan *plan, long size, double rate)
{
    return rate * (double)size / (plan->gbits ? 1e9 / 8 : 1 << 20);
}

static struct columns latency_columns(const struct plan *plan, long size, const struct figures *of)
{
    struct column bytes = {"#bytes", "MsgSize", (double)size, 0};
    struct column count = {"#iterations", "n_iterations", of->messages, 0};
    struct column mean = {"t_avg[usec]", "t_avg", of->mean, 2};

    if (plan->duration != UNSET)
        return (struct columns){{bytes, count, mean, {"tps average", "tps_average", of->rate, 2}}};
    return (struct columns){{bytes,
                             count,
                             {"t_min[usec]", "t_min", of->least, 2},
                             {"t_max[usec]", "t_max", of->most, 2},
                             {"t_typical[usec]", "t_typical", of->median, 2},
                             mean,
                             {"t_stdev[usec]", "t_stdev", of->deviation, 2},
                             {"99% percentile[usec]", "percentile_99", of->p99, 2},
                             {"99.9% percentile[usec]", "percentile_99.9", of->p999, 2}}};
}

static struct columns columns_of(const struct plan *plan, long size, const struct figures *of)
{
    if (plan->latency)
        return latency_columns(plan, size, of);
    double average = output_bandwidth(plan, size, of->rate);
    int decimals = plan->gbits && average < 0.1 ? 6 : 2;
    return (struct columns){{{"#bytes", "MsgSize", (double)size, 0},
                             {"#iterations", "n_iterations", of->messages, 0},
                             {plan->gbits ? "BW peak[Gb/sec]" : "BW peak[MiB/sec]", "BW_peak",
                              output_bandwidth(plan, size, of->peak), decimals},
                             {plan->gbits ? "BW average[Gb/sec]" : "BW average[MiB/sec]",
                              "BW_average", average, decimals},
                             {"MsgRate[Mpps]", "MsgRate", of->rate / 1e6, 6}}};
}

static int width_of(const struct column *column)
{
    return (int)strlen(column->heading) + 3;
}

void output_waiting(const struct plan *plan)
{
    if (plan->bare == UNSET)
        puts("Waiting for client to connect...");
}

void output_banner(const struct link *link)
{
    struct facts facts;

    if (link->plan->bare != UNSET)
        return;
    gather_facts(link, &facts);
    print_rule();
    printf("%20s%s\n", "", title(link->plan, ' ').text);
    for (const struct fact *fact = facts.each; fact < facts.each + facts.count; fact++)
        printf(" %-16s: %s%s\n", fact->label, fact->value, fact->unit ? fact->unit : "");
    print_rule();
}

void output_header(const struct plan *plan)
{
    struct columns columns = columns_of(plan, 0, &(struct figures){0});

    if (plan->bare != UNSET)
        return;
    for (const struct column *column = columns.each; column->key; column++)
        printf(" %-*s", column[1].key || peer_count > 1 ? width_of(column) : 0, column->heading);
    puts(peer_count > 1 ? " #lost      Receiver" : "");
}

void output_samples(const double *samples, long count)
{
    puts("#, usec");
    for (long i = 0; i < count; i++)
        printf("%ld, %g\n", i + 1, samples[i]);
    print_rule();
}

static double lost_by(const struct row *row, const struct peer *peer)
{
    return row->figures.posted - peer->note.figures.arrived;
}

/* `receiver` is NULL unless there are several. */
static void print_figures(const struct row *row, const struct peer *receiver)
{
    const struct plan *plan = row->link->plan;
    const struct figures *of = receiver ? &receiver->note.figures : &row->figures;
    struct columns columns = columns_of(plan, row->size, of);

    if (plan->bare != UNSET) {
        printf("%f\n", plan->bare == BARE_LATENCY ? of->mean
                       : plan->bare == BARE_MESSAGE_RATE
                           ? of->rate / 1e6
                           : output_bandwidth(plan, row->size, of->rate));
        return;
    }
    for (const struct column *column = columns.each; column->key; column++)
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
static void write_receivers(FILE *file, const struct row *row)
{
    const char *before = "";

    fputs(",\n\"receivers\": [", file);
    each_peer(peer) {
        const struct figures *of = &peer->note.figures;
        fprintf(file, "%s\n{\n\"host\": ", before);
        write_text(file, peer->host);
        fprintf(file, ",\n\"received\": %.0f,\n\"lost\": %.0f,\n\"bandwidth\": %f\n}", of->arrived,
                lost_by(row, peer), output_bandwidth(row->link->plan, row->size, of->rate));
        before = ",";
    }
    fputs("\n]", file);
}

/* One key to a line, with the decimals of the table. */
static void write_json(FILE *file, const void *arg)
{
    const struct row *row = arg;
    const struct plan *plan = row->link->plan;
    struct columns columns = columns_of(plan, row->size, &row->figures);
    struct facts facts;

    gather_facts(row->link, &facts);
    fprintf(file, "{\n\"test_info\": {\n\"test\": \"%s\"", title(plan, '_').text);
    for (const struct fact *fact = facts.each; fact < facts.each + facts.count; fact++) {
        fprintf(file, ",\n\"%s\": ", fact->key);
        if (fact->unit)
            fputs(fact->value, file);
        else
            write_text(file, fact->value);
    }
    fputs("\n},\n\"results\": {\n", file);
    for (const struct column *column = columns.each; column->key; column++)
        fprintf(file, "\"%s\": %.*f%s\n", column->key, column->decimals, column->value,
                column[1].key ? "," : "");
    fputs("}", file);
    if (plan->multicast && !plan->latency && plan_is_client(plan))
        write_receivers(file, row);
    fputs("\n}\n", file);
}

void output_row(const struct row *row)
{
    const char *path = row->link->plan->json_file;

    if (peer_count == 1) {
        print_figures(row, NULL);
    } else {
        each_peer(peer)
            print_figures(row, peer);
    }
    int rc = path ? save(path, write_json, row) : 0;
    if (rc < 0)
        give_up(STATUS_CANNOT_RUN, "cannot write %s: %s", path, strerror(-rc));
}

void output_end(const struct plan *plan)
{
    if (plan->bare == UNSET)
        print_rule();
}
