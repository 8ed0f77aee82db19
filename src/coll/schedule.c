/* Sorts the members by host, and works out one member's steps. */
#include "coll/schedule.h"

#include "util/error.h"

#include <stdlib.h>

/* ---- Hosts ---- */

struct placement {
    uint64_t host;
    int member;
};

static int compare_placements(const void *left, const void *right)
{
    const struct placement *a = left, *b = right;

    return a->host != b->host ? (a->host > b->host) - (a->host < b->host) : a->member - b->member;
}

/* Keys change from run to run, and the order of operations must not. So each is replaced with its
 * host's first member. */
static void sort_by_host(struct placement *placements, const uint64_t *keys, int count)
{
    for (int i = 0; i < count; i++)
        placements[i] = (struct placement){keys[i], i};
    qsort(placements, (size_t)count, sizeof *placements, compare_placements);
    for (int i = 0, first = 0; i < count; i++) {
        if (i == 0 || keys[placements[i].member] != keys[first])
            first = placements[i].member;
        placements[i].host = (uint64_t)first;
    }
    qsort(placements, (size_t)count, sizeof *placements, compare_placements);
}

static void fill_order(struct topology *topology, const struct placement *placements)
{
    for (int i = 0; i < topology->count; i++) {
        if (i == 0 || placements[i].host != placements[i - 1].host)
            topology->starts[topology->hosts++] = i;
        topology->order[i] = placements[i].member;
        if (placements[i].member == topology->index) {
            topology->host = topology->hosts - 1;
            topology->position = i;
        }
    }
    topology->starts[topology->hosts] = topology->count;
    topology->leaders = topology->hosts == 1 ? topology->count : topology->hosts;
}

int topology_open(struct topology *topology, const uint64_t *keys, int count, int index)
{
    struct placement *placements = calloc((size_t)count, sizeof *placements);

    *topology = (struct topology){.count = count, .index = index};
    topology->order = calloc(2 * (size_t)count + 1, sizeof *topology->order);
    if (placements && topology->order) {
        topology->starts = topology->order + count;
        sort_by_host(placements, keys, count);
        fill_order(topology, placements);
        topology_schedule(topology, DOUBLING);
    }
    free(placements);
    if (topology->schedules[DOUBLING])
        return 0;
    topology_close(topology);
    return fail_memory("the list of hosts");
}

void topology_close(struct topology *topology)
{
    for (int kind = 0; kind < SCHEDULE_KINDS; kind++)
        free(topology->schedules[kind]);
    free(topology->order);
}

/* ---- Steps. Here members are named by their positions in the topology's order. ---- */

struct builder {
    const struct topology *topology;
    struct step *steps; /* NULL to count them */
    int count, blocks;
    bool has_result; /* something has been received */
};

static bool is_on_this_host(const struct topology *topology, int position)
{
    return position >= topology->starts[topology->host] &&
           position < topology->starts[topology->host + 1];
}

static void add(struct builder *builder, struct step step)
{
    const struct topology *topology = builder->topology;

    step.sends_input = !builder->has_result;
    step.combines_input |= !builder->has_result;
    step.is_to_this_host = is_on_this_host(topology, step.to);
    step.is_from_this_host = is_on_this_host(topology, step.from);
    builder->has_result |= step.from != NO_MEMBER;
    step.to = step.to == NO_MEMBER ? NO_MEMBER : topology->order[step.to];
    step.from = step.from == NO_MEMBER ? NO_MEMBER : topology->order[step.from];
    if (builder->steps)
        builder->steps[builder->count] = step;
    builder->count++;
}

static void send_all(struct builder *builder, int to)
{
    add(builder, (struct step){.to = to, .from = NO_MEMBER, .sent = {0, builder->blocks}});
}

static void receive_all(struct builder *builder, int from, bool combines)
{
    add(builder,
        (struct step){
            .to = NO_MEMBER, .from = from, .received = {0, builder->blocks}, .combines = combines});
}

static void ask_parent(struct builder *builder, int parent)
{
    send_all(builder, parent);
    receive_all(builder, parent, false);
}

static int leader_at(const struct builder *builder, int leader)
{
    const struct topology *topology = builder->topology;

    leader %= topology->leaders;
    return topology->hosts == 1 ? leader : topology->starts[leader];
}

static void exchange(struct builder *builder, int leader, struct span sent, struct span received,
                     bool combines)
{
    int partner = leader_at(builder, leader);

    add(builder, (struct step){partner, partner, sent, received, .combines = combines});
}

static void add_doubling(struct builder *builder, int me, int leaders)
{
    for (int bit = 1; bit < leaders; bit *= 2)
        exchange(builder, me ^ bit, (struct span){0, 1}, (struct span){0, 1}, true);
}

static void add_halving(struct builder *builder, int me, int leaders)
{
    struct span own = {0, leaders};

    for (int bit = 1; bit < leaders; bit *= 2) {
        own.count /= 2;
        own.first += me & bit ? own.count : 0;
        exchange(builder, me ^ bit, (struct span){own.first ^ own.count, own.count}, own, true);
    }
    for (int bit = leaders / 2; bit > 0; bit /= 2) {
        exchange(builder, me ^ bit, own, (struct span){own.first ^ own.count, own.count}, false);
        own.first &= ~own.count;
        own.count *= 2;
    }
}

static int power_of_two_within(int count)
{
    return 1 << (31 - __builtin_clz((unsigned)count));
}

static void add_recursive(struct builder *builder, enum schedule_kind kind, int me)
{
    int leaders = builder->topology->leaders, power = power_of_two_within(leaders);

    if (me >= power) {
        ask_parent(builder, leader_at(builder, me - power));
        return;
    }
    if (me + power < leaders)
        receive_all(builder, leader_at(builder, me + power), true);
    if (kind == DOUBLING)
        add_doubling(builder, me, power);
    else
        add_halving(builder, me, power);
    if (me + power < leaders)
        send_all(builder, leader_at(builder, me + power));
}

/* Each block goes round almost twice: first to be reduced, and then to be handed out. */
static void add_ring(struct builder *builder, int me)
{
    int leaders = builder->topology->leaders;
    bool starts_from_input = !builder->has_result;

    for (int i = 0; i < 2 * (leaders - 1); i++)
        add(builder, (struct step){.to = leader_at(builder, me + 1),
                                   .from = leader_at(builder, me + leaders - 1),
                                   .sent = {(me + 2 * leaders - i) % leaders, 1},
                                   .received = {(me + 2 * leaders - i - 1) % leaders, 1},
                                   .combines = i < leaders - 1,
                                   .combines_input = starts_from_input});
}

static void add_scattering(struct builder *builder)
{
    const struct topology *topology = builder->topology;
    int count = topology->count, me = topology->position;

    for (int i = 1; i < count; i++)
        add(builder, (struct step){.to = (me + 1) % count,
                                   .from = (me + count - 1) % count,
                                   .sent = {topology->order[(me + count - i) % count], 1},
                                   .received = {topology->order[(me + count - i - 1) % count], 1},
                                   .combines = true,
                                   .combines_input = true});
}

/* In a host's tree, a member's parent differs from it in its lowest set bit. */
static void add_allreduce(struct builder *builder, enum schedule_kind kind)
{
    const struct topology *topology = builder->topology;
    bool has_tree = topology->hosts > 1;
    int me = topology->position, leader = has_tree ? topology->host : me;
    int first = leader_at(builder, leader), bit = 1;
    int end = has_tree ? topology->starts[leader + 1] : me + 1;

    for (; me + bit < end && !((me - first) & bit); bit *= 2)
        receive_all(builder, me + bit, true);
    if (me != first)
        ask_parent(builder, first + ((me - first) & (me - first - 1)));
    else if (kind == RING)
        add_ring(builder, leader);
    else
        add_recursive(builder, kind, leader);
    for (bit /= 2; bit > 0; bit /= 2)
        send_all(builder, me + bit);
}

static struct builder build(const struct topology *topology, enum schedule_kind kind,
                            struct step *steps)
{
    const int blocks[] = {[DOUBLING] = 1,
                          [HALVING] = power_of_two_within(topology->leaders),
                          [RING] = topology->leaders,
                          [SCATTERING] = topology->count};
    struct builder builder = {.topology = topology, .steps = steps, .blocks = blocks[kind]};

    if (kind == SCATTERING)
        add_scattering(&builder);
    else
        add_allreduce(&builder, kind);
    return builder;
}

const struct schedule *topology_schedule(struct topology *topology, enum schedule_kind kind)
{
    struct schedule *schedule = topology->schedules[kind];

    if (schedule)
        return schedule;
    struct builder counted = build(topology, kind, NULL);
    schedule = malloc(sizeof *schedule + (size_t)counted.count * sizeof *schedule->steps);
    if (!schedule)
        return NULL;
    schedule->blocks = counted.blocks;
    schedule->count = build(topology, kind, schedule->steps).count;
    return topology->schedules[kind] = schedule;
}
