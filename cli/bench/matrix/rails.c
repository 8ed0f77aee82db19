/* Sorts the ranks' ports into rails. */
#include "bench/matrix/rails.h"

#include "bench/coordinator/ports.h"

#include <stdlib.h>

/* Those that have a port in `ports`, or with NULL all. */
static int count_hosts(const struct coordinator *coordinator, const json_t *ports)
{
    int hosts = 0;

    for (int rank = 0; rank < coordinator->size; rank++)
        hosts += (!ports || json_is_string(json_array_get(ports, (size_t)rank))) &&
                 coordinator_is_first_on_host(coordinator, rank);
    return hosts;
}

/* For each rank, what ports_list gave there. */
static json_t *ask_for_ports(struct coordinator *coordinator)
{
    json_t *lists = json_pack("[o]", ports_list());

    coordinator_order_all(coordinator, json_pack("{sb}", "ports", true));
    double deadline = now() + coordinator->limit;
    for (int rank = 1; rank < coordinator->size; rank++) {
        json_t *list = coordinator_collect(coordinator, rank, deadline, RANK_DIED);
        json_array_append_new(lists, list ? list : json_object());
    }
    return lists;
}

static int count_of(const json_t *counts, const char *key)
{
    return (int)json_integer_value(json_object_get(counts, key));
}

/* How many hosts have each name, address and subnet. One that has a subnet twice spoils it. */
static json_t *count_traits(const struct coordinator *coordinator, const json_t *lists,
                            const char *kind)
{
    static const char *const traits[] = {"name", "address", "subnet", NULL};
    json_t *counts = json_object();

    for (int rank = 0; rank < coordinator->size; rank++) {
        const json_t *ports = json_object_get(json_array_get(lists, (size_t)rank), kind), *port;
        size_t index;
        if (!coordinator_is_first_on_host(coordinator, rank))
            continue;
        json_t *own = json_object();
        json_array_foreach(ports, index, port) {
            for (const char *const *trait = traits; *trait; trait++) {
                const char *key = field_text(port, *trait);
                int count =
                    json_object_get(own, key) ? -coordinator->size : count_of(counts, key) + 1;
                json_object_set_new(counts, key, json_integer(*key ? count : 0));
                json_object_set_new(own, key, json_true());
            }
        }
        json_decref(own);
    }
    return counts;
}

/* What its like on other hosts have in common with it. The caller frees it. */
static char *key_of(const json_t *port, size_t place, const json_t *counts, int hosts, bool rdma)
{
    const char *subnet = field_text(port, "subnet"), *name = field_text(port, "name");

    if (2 * count_of(counts, subnet) > hosts)
        return new_text("%s", subnet);
    if (2 * count_of(counts, name) > hosts)
        return new_text("%s", name);
    if (rdma)
        return new_text("%zu", place);
    return new_text("%s", count_of(counts, subnet) > 1 ? subnet : name);
}

/* Returns the rails by their keys. */
static json_t *sort_ports(const struct coordinator *coordinator, const json_t *lists, bool rdma)
{
    const char *kind = rdma ? "rdma" : "ip";
    json_t *counts = count_traits(coordinator, lists, kind), *rails = json_object(), *port;
    int hosts = count_hosts(coordinator, NULL);
    size_t place;

    for (int rank = 0; rank < coordinator->size; rank++) {
        const json_t *ports = json_object_get(json_array_get(lists, (size_t)rank), kind);
        json_array_foreach(ports, place, port) {
            /* An address that several hosts have leads to none of them. */
            if (count_of(counts, field_text(port, "address")) > 1)
                continue;
            char *key = key_of(port, place, counts, hosts, rdma);
            if (!json_object_get(rails, key))
                json_object_set_new(rails, key, json_array());
            json_t *rail = json_object_get(rails, key);
            while (json_array_size(rail) < (size_t)rank)
                json_array_append_new(rail, json_null());
            if (json_array_size(rail) == (size_t)rank)
                json_array_append(rail, json_object_get(port, "name"));
            free(key);
        }
    }
    json_decref(counts);
    return rails;
}

static int first_rank_on(const json_t *rail)
{
    size_t rank = 0;

    while (rank + 1 < json_array_size(rail) && !json_is_string(json_array_get(rail, rank)))
        rank++;
    return (int)rank;
}

static void note_untested(struct coordinator *coordinator, const json_t *rail, int count,
                          struct report *report)
{
    static const char advice[] = "Compare the hosts' ports with wireup info. One that is down or "
                                 "has no address does not count.";
    int rank = first_rank_on(rail);

    report_finding(report, (struct finding){"untested", NULL, advice, true},
                   "%d port%s, such as %s of %s, had no like on another host to be tested against",
                   count, plural(count), json_string_value(json_array_get(rail, (size_t)rank)),
                   wu_peer_info(coordinator->job, rank, "host"));
}

struct rails rails_gather(struct coordinator *coordinator, struct report *report)
{
    struct rails rails = {.names = json_array(), .ports = json_array()};
    json_t *lists = ask_for_ports(coordinator), *each, *lonely = NULL;
    int lonely_count = 0, hosts = count_hosts(coordinator, NULL);
    const char *key;
    size_t rank;

    json_array_foreach(lists, rank, each)
        rails.rdma |= json_array_size(json_object_get(each, "rdma")) > 0;
    json_t *sorted = sort_ports(coordinator, lists, rails.rdma);
    json_object_foreach(sorted, key, each) {
        /* Ranks on one host can reach each other through an RDMA port, but not an interface. */
        if ((count_hosts(coordinator, each) > 1 || (rails.rdma && hosts == 1)) &&
            json_array_size(rails.ports) < RAILS_MAX) {
            json_array_append(rails.ports, each);
            json_array_append(rails.names, json_array_get(each, (size_t)first_rank_on(each)));
        } else if (!lonely_count++) {
            lonely = each;
        }
    }
    if (lonely && hosts > 1)
        note_untested(coordinator, lonely, lonely_count, report);
    if (!json_array_size(rails.ports))
        say("warning: --each-port found no port that two hosts share, so it has no effect");
    rails.rdma &= json_array_size(rails.ports) > 0;
    json_decref(sorted);
    json_decref(lists);
    return rails;
}

void rails_free(struct rails *rails)
{
    json_decref(rails->names);
    json_decref(rails->ports);
}

json_t *rails_port(const struct rails *rails, int rail, int rank)
{
    json_t *name = json_array_get(json_array_get(rails->ports, (size_t)rail), (size_t)rank);

    return json_is_string(name) ? name : NULL;
}

bool rails_is_expected(const struct rails *rails, const struct coordinator *coordinator, int rail)
{
    return 2 * count_hosts(coordinator, json_array_get(rails->ports, (size_t)rail)) >
           count_hosts(coordinator, NULL);
}
