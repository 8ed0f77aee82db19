/* The verdict as findings: who, which way, the evidence, and what to do. */
#include "analyze/words.h"

#include "common/units.h"
#include "output/digest.h"

#include "util/text.h"

#include <stdlib.h>
#include <string.h>

enum { HOSTS_NAMED = 6, TEXT_MAX = 2000 };

static const struct {
    const char *name, *kind, *what, *advice;
} symptoms[] = {
    [NO_PATH] =
        {"unreachable", "unreachable", "no message passes",
         "Check cables, firewalls and routes, and that both ends allow a common transport."},
    [JAM] = {"stalled", "unreachable", "small messages pass and large ones do not",
             "Most often the MTU at the ends is larger than somewhere between them: compare them "
             "with wireup info and the switches' ports, and let ICMP through."},
    [DAMAGE] = {"corrupt", "corrupt", "data arrives corrupt",
                "Suspect the memory, the network card and its offloads, or a device on the way."},
    [FALLBACK] = {"fallback", "fallback", "RDMA fails, and messages fall back to TCP,",
                  "Compare the ports' state, GIDs and MTU with wireup info. For RoCE, let UDP port "
                  "4791 through."},
    [LOW_RATE] = {"bandwidth", "slow", "bandwidth is low", NULL},
    [DELAY] = {"latency", "slow", "latency is high", NULL}};

static const char *const slow_advice[] = {
    [HOST] = "Check that host's link speed, cable and switch port, the width of its PCIe slot, any "
             "shaping (tc qdisc), and its other load.",
    [GROUP] = "Check the uplinks of the switch that these hosts share.",
    [LINK] = "Suspect what only this route uses: a link between switches, one member of a bond, or "
             "a rule for this pair.",
    [MOST] = "If these hosts have slower cards by design, test them apart. Otherwise compare their "
             "link speeds and settings with those of the others.",
    [ALL] = "Check the threshold itself, the link speeds, and whatever all hosts share.",
    [REST] = "Scattered pairs point to links between switches, or to congestion."};

struct telling {
    struct report *report;
    const struct verdict *verdict;
    const struct pairs *pairs;
    const struct culprit *culprit;
    json_t *ports;
    text_id *devices; /* for each rank, the last that went into `ports` */
    char text[TEXT_MAX];
};

#define TELL(telling, ...) text_append((telling)->text, TEXT_MAX, __VA_ARGS__)

static json_t *blamed_ranks(const struct culprit *culprit, int count)
{
    bool *marks = allocate((size_t)count, sizeof *marks);

    for (int rank = 0; rank < count; rank++)
        marks[rank] = culprit->near[rank] || (culprit->far && culprit->far[rank]);
    json_t *ranks = marked_ranks(marks, count);
    free(marks);
    return ranks;
}

/* As "h3 (ranks 4-5)". Returns the number of hosts. */
static int tell_hosts(struct telling *telling, const bool *marks)
{
    const struct pairs *pairs = telling->pairs;
    bool *named = allocate((size_t)pairs->ranks, sizeof *named);
    json_t *ranks = marked_ranks(marks, pairs->ranks);
    int hosts = 0;

    for (int rank = 0; rank < pairs->ranks; rank++) {
        if (!marks[rank] || named[pairs->nodes[rank]])
            continue;
        named[pairs->nodes[rank]] = true;
        if (++hosts <= HOSTS_NAMED)
            TELL(telling, "%s%s", hosts > 1 ? ", " : "", report_host(telling->report->root, rank));
    }
    if (hosts > HOSTS_NAMED)
        TELL(telling, " and %d more", hosts - HOSTS_NAMED);
    TELL(telling, " (%s)", show_ranks(ranks).text);
    json_decref(ranks);
    free(named);
    return hosts;
}

static const struct pair *reverse_of(const struct pairs *pairs, const struct pair *pair)
{
    return pair_at(pairs, pair->rail, pair->to, pair->from);
}

/* Connections need both directions, so only datagrams show which of them is broken. */
static unsigned ways_at_fault(const struct telling *telling)
{
    const struct culprit *culprit = telling->culprit;
    const struct pair *pair = culprit->tally.example, *back = reverse_of(telling->pairs, pair);

    if (culprit->symptom != NO_PATH || culprit->ways != BOTH_WAYS || !pair->echo ||
        pair->echo == back->echo)
        return culprit->ways;
    return culprit->near[pair->echo == ECHO_SILENT ? pair->from : pair->to] ? OUT : IN;
}

static void tell_far_end(struct telling *telling)
{
    const struct culprit *culprit = telling->culprit;
    long pairs = culprit->tally.bad + culprit->tally.good;

    if (culprit->far)
        tell_hosts(telling, culprit->far);
    else if (culprit->shape == HOST && 10 * culprit->tally.bad < 9 * pairs)
        TELL(telling, "others, in %ld of %ld pairs", culprit->tally.bad, pairs);
    else
        TELL(telling, "the others");
}

static void tell_ends(struct telling *telling, unsigned ways)
{
    const bool *near = telling->culprit->near;

    TELL(telling, ways == BOTH_WAYS ? " between " : " from ");
    if (ways == IN)
        tell_far_end(telling);
    else
        tell_hosts(telling, near);
    TELL(telling, ways == BOTH_WAYS ? " and " : " to ");
    if (ways == IN)
        tell_hosts(telling, near);
    else
        tell_far_end(telling);
}

static void tell_place(struct telling *telling, unsigned ways)
{
    const struct culprit *culprit = telling->culprit;
    const json_t *rails = json_object_get(telling->report->root, "rails");
    const struct pair *pair = culprit->tally.example;
    text_id device = culprit->near[pair->from] ? pair->from_device : pair->to_device;

    if (culprit->shape == MOST)
        TELL(telling, "most of the fabric is bad: ");
    TELL(telling, "%s", symptoms[culprit->symptom].what);
    if (json_array_size(rails) && device)
        TELL(telling, " on %s", pairs_text(telling->pairs, device));
    if (culprit->shape == REST) {
        TELL(telling, " in %ld more pairs, which --json and --csv list", culprit->tally.bad);
    } else if (culprit->shape == ALL) {
        TELL(telling, " in every pair among ");
        tell_hosts(telling, culprit->near);
    } else {
        tell_ends(telling, ways);
    }
    if (culprit->shape == GROUP)
        TELL(telling, ", though not within that group");
    else if (ways != BOTH_WAYS && culprit->shape <= LINK && culprit->symptom != DELAY &&
             reverse_of(telling->pairs, pair)->outcome == PASSED &&
             verdict_grade(telling->verdict, reverse_of(telling->pairs, pair), culprit->symptom) !=
                 BAD)
        TELL(telling, ", but not the other way");
}

static void tell_figures(struct telling *telling, const struct pair *pair)
{
    const struct norms *norms = telling->verdict->norms;
    const struct norm *norm = norm_of(norms, pair);
    enum metric metric = metric_of(telling->culprit->symptom);
    const struct figures *got = pair->tries ? &pair->alone : &pair->together;
    struct figures usual = pair->usual;
    bool missed = norms_missed_by(norms, got, metric);

    if (!pair->tries)
        norm_set_speed(norm, &usual, metric, norm->levels[metric].together);
    if (metric == BANDWIDTH)
        TELL(telling, "%s, %s %s", show_rate(got->bytes_per_s).text,
             missed ? "below the --min-bandwidth of" : "where the usual is",
             show_rate(missed ? norms->standards.min_bandwidth : usual.bytes_per_s).text);
    else if (missed)
        TELL(telling, "%s, above the --max-latency of %s", show_seconds(got->median_us / 1e6).text,
             show_seconds(norms->standards.max_latency).text);
    else
        TELL(telling, "%s at best, where the usual is %s",
             show_seconds((got->min_us ? got->min_us : got->median_us) / 1e6).text,
             show_seconds(usual.min_us / 1e6).text);
    if (telling->culprit->tally.tries)
        TELL(telling, ", also in %ld test%s alone", telling->culprit->tally.tries,
             plural(telling->culprit->tally.tries));
    else
        TELL(telling, "; it was not tested alone");
}

static void tell_evidence(struct telling *telling, unsigned ways)
{
    const struct culprit *culprit = telling->culprit;
    const struct pair *pair = culprit->tally.example;
    const json_t *root = telling->report->root;

    if (ways != culprit->ways) {
        TELL(telling, ": packets vanish in that direction, while datagrams pass the other way");
        return;
    }
    if (culprit->shape != LINK || culprit->tally.bad > 2)
        TELL(telling, "; for example from %s to %s", report_host(root, pair->from),
             report_host(root, pair->to));
    TELL(telling, ": ");
    if (is_slowness(culprit->symptom))
        tell_figures(telling, pair);
    else
        TELL(telling, "%s",
             pairs_text(telling->pairs,
                        culprit->symptom == FALLBACK ? pair->fallback : pair->reason));
}

static void tell_doubt(struct telling *telling)
{
    static const char *const doubts[] = {
        [LINK] = "Too few other pairs work to tell the link from the hosts at its ends",
        [GROUP] = "The two sides are of one size, so the fault may be on either",
        [ALL] = "With no good pair to compare, no host can be singled out"};
    const struct culprit *culprit = telling->culprit;

    if (culprit->ambiguous)
        TELL(telling, ". %s", doubts[culprit->shape]);
    if (!culprit_is_fault(culprit))
        TELL(telling, ". That is too little evidence to tell a fault from noise");
}

static const char *advice_for(const struct telling *telling, unsigned ways)
{
    const struct culprit *culprit = telling->culprit;

    if (!culprit_is_fault(culprit))
        return "Run perf matrix again when the hosts are idle, or with a longer --duration.";
    if (culprit->symptom == NO_PATH && ways != culprit->ways)
        return "Check the filters and routes in that direction, including rp_filter.";
    if (culprit->symptom == NO_PATH && ways != BOTH_WAYS && culprit->shape <= MOST)
        return "A firewall probably blocks new connections in that direction: open a range for the "
               "ports setting, or run jobs with connect=all.";
    if (is_slowness(culprit->symptom) && culprit->node >= 0)
        return "Check that host's other load, its memory, and how the ranks are bound.";
    return is_slowness(culprit->symptom) ? slow_advice[culprit->shape]
                                         : symptoms[culprit->symptom].advice;
}

static void add_port(struct telling *telling, int rank, text_id device)
{
    if (!device || telling->devices[rank] == device)
        return;
    telling->devices[rank] = device;
    char *key = new_text("%d %u", telling->pairs->nodes[rank], device);
    if (!json_object_get(telling->ports, key))
        json_object_set_new(telling->ports, key,
                            json_pack("{ss ss}", "host", report_host(telling->report->root, rank),
                                      "device", pairs_text(telling->pairs, device)));
    free(key);
}

static void blame_pair(struct telling *telling, int from, int to)
{
    const struct culprit *culprit = telling->culprit;
    struct pair *pair = pair_at(telling->pairs, culprit->rail, from, to);

    if (!culprit_covers(culprit, telling->pairs, pair) ||
        verdict_grade(telling->verdict, pair, culprit->symptom) != BAD)
        return;
    if (is_slowness(culprit->symptom) && culprit_is_fault(culprit))
        pair->outcome = SLOW;
    if (culprit->far || culprit->near[from])
        add_port(telling, from, pair->from_device);
    if (culprit->far || culprit->near[to])
        add_port(telling, to, pair->to_device);
}

/* Returns the ports at fault. */
static json_t *blame_pairs(struct telling *telling)
{
    json_t *ports = json_array(), *port;
    const char *key;

    telling->ports = json_object();
    telling->devices = allocate((size_t)telling->pairs->ranks, sizeof *telling->devices);
    for (int rank = 0; rank < telling->pairs->ranks; rank++) {
        for (int other = 0; telling->culprit->near[rank] && other < telling->pairs->ranks;
             other++) {
            blame_pair(telling, rank, other);
            blame_pair(telling, other, rank);
        }
    }
    json_object_foreach(telling->ports, key, port)
        json_array_append(ports, port);
    json_decref(telling->ports);
    free(telling->devices);
    return ports;
}

static json_t *describe(struct telling *telling, unsigned ways)
{
    static const char *const shapes[] = {"host", "group", "link", "most", "all", "scattered"};
    const struct culprit *culprit = telling->culprit;
    json_t *facts = json_pack("{ss ss ss so}", "symptom", symptoms[culprit->symptom].name, "scope",
                              shapes[culprit->shape], "direction",
                              ways == BOTH_WAYS || culprit->shape > MOST ? "both"
                              : ways == OUT || culprit->shape == LINK    ? "out"
                                                                         : "in",
                              "ports", blame_pairs(telling));

    if (json_object_get(telling->report->root, "rails"))
        json_object_set_new(facts, "rails", json_pack("[i]", culprit->rail));
    if (culprit->shape == LINK) {
        const bool *from = ways == IN ? culprit->far : culprit->near;
        const bool *to = ways == IN ? culprit->near : culprit->far;
        json_object_set_new(facts, "from", marked_ranks(from, telling->pairs->ranks));
        json_object_set_new(facts, "to", marked_ranks(to, telling->pairs->ranks));
    }
    return facts;
}

/* If all that tells two findings apart is their ports, the fault is not in a port. */
static bool join_rails(struct report *report, json_t *facts, const json_t *ranks)
{
    static const char *const same[] = {"symptom", "scope", "direction", "from"};
    json_t *old;
    size_t index;

    json_array_foreach(report->findings, index, old) {
        bool alike = json_equal(json_object_get(old, "ranks"), ranks) && finding_is_fault(old);
        for (size_t i = 0; i < COUNT_OF(same); i++) {
            const json_t *value = json_object_get(facts, same[i]);
            alike &= !value || json_equal(json_object_get(old, same[i]), value);
        }
        const json_t *ports = json_object_get(facts, "ports");
        if (!alike || !json_array_size(ports))
            continue;
        json_array_extend(json_object_get(old, "rails"), json_object_get(facts, "rails"));
        json_array_extend(json_object_get(old, "ports"), json_object_get(facts, "ports"));
        json_object_set_new(old, "text",
                            json_sprintf("%s. Likewise on %s", field_text(old, "text"),
                                         field_text(json_array_get(ports, 0), "device")));
        return true;
    }
    return false;
}

static void tell(struct telling *telling)
{
    const struct culprit *culprit = telling->culprit;
    unsigned ways = ways_at_fault(telling);
    bool fault = culprit_is_fault(culprit);
    json_t *ranks = blamed_ranks(culprit, telling->pairs->ranks);

    tell_place(telling, ways);
    tell_evidence(telling, ways);
    tell_doubt(telling);
    json_t *facts = describe(telling, ways);
    if (!fault || !culprit->rail || !join_rails(telling->report, facts, ranks))
        json_object_update(
            report_finding(telling->report,
                           (struct finding){fault ? symptoms[culprit->symptom].kind : "suspect",
                                            json_incref(ranks), advice_for(telling, ways), !fault},
                           "%s", telling->text),
            facts);
    json_decref(facts);
    json_decref(ranks);
}

void verdict_report(struct report *report, struct standards standards)
{
    struct pairs *pairs = report->pairs;
    struct verdict verdict = verdict_reach(pairs, standards);
    json_int_t cleared = 0;

    for (struct pair *pair = pairs->all; pair < pairs->all + pairs->count; pair++) {
        if (pair->outcome == SLOW)
            pair->outcome = PASSED;
        for (enum metric metric = 0; metric < METRICS; metric++)
            pair->share[metric] = (float)norms_share(verdict.norms, pair, metric);
        cleared += pair->tries && verdict_grade(&verdict, pair, LOW_RATE) == CLEARED;
    }
    for (int i = 0; i < verdict.count; i++)
        tell(&(struct telling){report, &verdict, pairs, .culprit = &verdict.culprits[i]});
    verdict_free(&verdict);
    if (report->layout->measures_pairs)
        json_object_set_new(report->root, "pairs_cleared", json_integer(cleared));
    digest_pairs(report);
}

void verdict_retract(struct report *report)
{
    for (size_t index = 0; index < json_array_size(report->findings); index++) {
        json_t *finding = json_array_get(report->findings, index);
        if (json_object_get(finding, "symptom"))
            json_object_set_new(finding, "kind", json_string("slow"));
    }
    report_retract(report, "slow");
}
