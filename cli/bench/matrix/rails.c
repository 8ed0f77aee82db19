/* Sorts the ranks' ports into rails. */
#include "bench/matrix/rails.h"

#include "analyze/matrix.h"

#include <stdlib.h>

struct ports_reply {
    struct local_ports rdma, interfaces;
};

static const struct field port_fields[] = {FIELD(struct local_port, name),
                                           FIELD(struct local_port, address),
                                           FIELD(struct local_port, subnet),
                                           {0}};

static const struct field reply_fields[] = {
    FIELD_RECORDS(struct ports_reply, rdma, port_fields),
    FIELD_RECORDS(struct ports_reply, interfaces, port_fields),
    {0}};

struct trait_count {
    int hosts;     /* below zero if a host has it twice, since it then tells no ports apart */
    int last_rank; /* that had it */
};

struct rail_sort {
    const struct coordinator *coordinator;
    const struct ports_reply *replies; /* by rank */
    bool rdma;
    int hosts;
    struct string_set traits;         /* the ports' names, addresses and subnets */
    ARRAY(struct trait_count) counts; /* for each of those */
    struct string_set keys;           /* what each rail's ports have in common */
    ARRAY(const char **) rails;       /* for each of those, as in struct rails */
};

/* Those that have a port in `ports`, or with NULL all. */
static int count_hosts(const struct coordinator *coordinator, const char *const *ports)
{
    int hosts = 0;

    for (int rank = 0; rank < coordinator->size; rank++)
        hosts += (!ports || ports[rank]) && coordinator_is_first_on_host(coordinator, rank);
    return hosts;
}

static const struct local_ports *ports_of(const struct rail_sort *sort, int rank)
{
    return sort->rdma ? &sort->replies[rank].rdma : &sort->replies[rank].interfaces;
}

static void count_trait(struct rail_sort *sort, int rank, const char *trait)
{
    size_t number = (size_t)string_set_add(&sort->traits, trait);

    if (number == sort->counts.count)
        ARRAY_ADD(sort->counts)->last_rank = NONE;
    struct trait_count *count = &sort->counts.all[number];
    count->hosts = count->last_rank == rank ? -sort->coordinator->size : count->hosts + 1;
    count->last_rank = rank;
}

static int hosts_with(const struct rail_sort *sort, const char *trait)
{
    int number = *trait ? string_set_find(&sort->traits, trait) : -1;

    return number >= 0 && sort->counts.count ? sort->counts.all[number].hosts : 0;
}

/* What it has in common with its counterparts on other hosts. `place` is its index on its own. */
static const char *key_of(const struct rail_sort *sort, const struct local_port *port, long place)
{
    if (2 * hosts_with(sort, port->subnet) > sort->hosts)
        return port->subnet;
    if (2 * hosts_with(sort, port->name) > sort->hosts)
        return port->name;
    if (sort->rdma)
        return keep_format("%ld", place);
    return hosts_with(sort, port->subnet) > 1 ? port->subnet : port->name;
}

static void sort_ports(struct rail_sort *sort)
{
    int size = sort->coordinator->size;

    for (int rank = 0; rank < size; rank++) {
        if (!coordinator_is_first_on_host(sort->coordinator, rank))
            continue;
        array_each(port, *ports_of(sort, rank)) {
            count_trait(sort, rank, port->name);
            count_trait(sort, rank, port->address);
            count_trait(sort, rank, port->subnet);
        }
    }
    for (int rank = 0; rank < size; rank++) {
        array_each(port, *ports_of(sort, rank)) {
            /* An address that several hosts have leads to none of them. */
            if (hosts_with(sort, port->address) > 1)
                continue;
            const char *key = key_of(sort, port, port - ports_of(sort, rank)->all);
            size_t rail = (size_t)string_set_add(&sort->keys, key);
            if (rail == sort->rails.count)
                *ARRAY_ADD(sort->rails) = allocate((size_t)size, sizeof(const char *));
            if (!sort->rails.all[rail][rank])
                sort->rails.all[rail][rank] = port->name;
        }
    }
}

/* Takes over the rails that can be tested, and frees the others. */
static struct rails choose_rails(const struct rail_sort *sort, struct result *result)
{
    const struct coordinator *coordinator = sort->coordinator;
    const char *untested_port = NULL, *untested_host = NULL;
    struct rails rails = {0};
    int untested = 0;

    array_each(rail, sort->rails) {
        int first = 0;
        while (!(*rail)[first])
            first++;
        /* Ranks on one host can reach each other through an RDMA port, but not an interface. */
        if ((count_hosts(coordinator, *rail) > 1 || (sort->rdma && sort->hosts == 1)) &&
            rails.count < RAILS_MAX) {
            rails.ports[rails.count++] = *rail;
            *ARRAY_ADD(result->matrix.rails) = (*rail)[first];
            continue;
        }
        if (!untested++) {
            untested_port = (*rail)[first];
            untested_host = wu_peer_info(coordinator->job, first, "host");
        }
        free(*rail);
    }
    if (untested && sort->hosts > 1)
        note_untested_ports(result, untested, untested_port, untested_host);
    if (!rails.count)
        say("warning: --each-port found no port that two hosts share, so it has no effect");
    rails.rdma = sort->rdma && rails.count;
    return rails;
}

struct rails rails_collect(struct coordinator *coordinator, struct result *result)
{
    struct ports_reply *replies = allocate((size_t)coordinator->size, sizeof *replies);
    struct rail_sort sort = {coordinator, .replies = replies};
    double deadline = now() + coordinator->limit;

    replies[0] = (struct ports_reply){ports_list_rdma(), ports_list_interfaces()};
    for (int rank = 0; rank < coordinator->size; rank++) {
        if (rank > 0)
            coordinator_collect(coordinator, rank, deadline, RANK_DIED, reply_fields,
                                &replies[rank]);
        sort.rdma |= replies[rank].rdma.count > 0;
    }
    sort.hosts = count_hosts(coordinator, NULL);
    sort_ports(&sort);
    struct rails rails = choose_rails(&sort, result);
    for (int rank = 0; rank < coordinator->size; rank++)
        record_free(reply_fields, &replies[rank]);
    free(replies);
    string_set_free(&sort.traits);
    string_set_free(&sort.keys);
    free(sort.counts.all);
    free(sort.rails.all);
    return rails;
}

void rails_reply(struct coordinator *coordinator)
{
    struct ports_reply reply = {ports_list_rdma(), ports_list_interfaces()};

    coordinator_reply(coordinator, reply_fields, &reply);
    record_free(reply_fields, &reply);
}

void rails_free(struct rails *rails)
{
    for (int rail = 0; rail < rails->count; rail++)
        free(rails->ports[rail]);
}

bool rails_is_expected(const struct rails *rails, const struct coordinator *coordinator, int rail)
{
    return 2 * count_hosts(coordinator, rails->ports[rail]) > count_hosts(coordinator, NULL);
}
