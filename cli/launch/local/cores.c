/* Which CPUs each rank of this host is bound to. */
#include "launch/local/cores.h"

#include "util/error.h"

#include <hwloc.h>
#include <stdlib.h>

/* The fewest cores to which a measured pair is confined: enough for two tests at once. */
enum { NEARBY_CORES = 4 };

/* hwloc's plugins load GPU and XML libraries, which takes longer than starting a job. */
static int init_without_plugins(hwloc_topology_t *topology)
{
    static const char variable[] = "HWLOC_PLUGINS_PATH";
    bool ours = !getenv(variable);

    if (ours)
        setenv(variable, "", 1);
    int rc = hwloc_topology_init(topology);
    if (ours)
        unsetenv(variable);
    return rc;
}

static int load_topology(hwloc_topology_t topology, enum binding binding)
{
    /* The x86 back end visits every CPU to learn what Linux has already said. */
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
    if (binding == BIND_APART) {
        hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PACKAGE, HWLOC_TYPE_FILTER_KEEP_ALL);
        hwloc_topology_set_type_filter(topology, HWLOC_OBJ_L3CACHE, HWLOC_TYPE_FILTER_KEEP_ALL);
    }
    if (hwloc_topology_load(topology) < 0)
        return -1;

    hwloc_bitmap_t allowed = hwloc_bitmap_alloc();
    int rc = allowed ? hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_THREAD) : -1;
    if (rc == 0)
        rc = hwloc_topology_restrict(topology, allowed, 0);
    hwloc_bitmap_free(allowed);
    return rc;
}

/* A pair's figures depend on how far apart its cores are. So it stays within one cache or package:
 * the one where the scheduler has found room for this process. */
static int keep_nearby_cores(hwloc_topology_t topology)
{
    hwloc_obj_t group = hwloc_get_pu_obj_by_os_index(topology, (unsigned)sched_getcpu());

    while (group && hwloc_get_nbobjs_inside_cpuset_by_type(topology, group->cpuset,
                                                           HWLOC_OBJ_CORE) < NEARBY_CORES)
        group = group->parent;
    if (!group)
        return 0;
    hwloc_bitmap_t nearby = hwloc_bitmap_dup(group->cpuset); /* restricting changes the original */
    int rc = nearby ? hwloc_topology_restrict(topology, nearby, 0) : -1;
    hwloc_bitmap_free(nearby);
    return rc;
}

/* With too few cores, hardware threads are the next best thing. */
static hwloc_obj_type_t unit_for(hwloc_topology_t topology, int sets)
{
    return hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_CORE) >= sets ? HWLOC_OBJ_CORE
                                                                      : HWLOC_OBJ_PU;
}

static void add_unit(struct cores *cores, int set, const struct hwloc_obj *unit)
{
    for (int cpu = -1; (cpu = hwloc_bitmap_next(unit->cpuset, cpu)) >= 0;)
        CPU_SET_S((size_t)cpu, cores->set_size, cores_for(cores, set));
}

/* Unless the user asked for a core each, every core goes to some rank, so that the scheduler can
 * move a rank's threads, or the ranks of another job, to those that are free. Cores are assigned
 * round-robin, which lets ranks run on neighbours that share a cache. */
static void take_cores(struct cores *cores, hwloc_topology_t topology, enum binding binding,
                       int ranks)
{
    int sets = binding == BIND_APART ? 2 : ranks;
    hwloc_obj_type_t type = unit_for(topology, sets);
    int units = hwloc_get_nbobjs_by_type(topology, type);

    if (units < sets && binding != BIND_CORE)
        return;
    cores->count = units < sets ? units : sets;
    cores->reserved = binding == BIND_APART;
    cores->set_size =
        CPU_ALLOC_SIZE(hwloc_bitmap_last(hwloc_topology_get_topology_cpuset(topology)) + 1);
    cores->sets = allocate((size_t)cores->count, cores->set_size);
    for (int i = 0; i < (binding == BIND_CORE ? cores->count : units); i++) {
        hwloc_obj_t unit = hwloc_get_obj_by_type(topology, type, (unsigned)i);
        /* All may use the cores that do not divide evenly. */
        bool shared = binding == BIND_AUTO && i >= units - units % sets;
        add_unit(cores, i % sets, unit);
        for (int set = 0; shared && set < sets; set++)
            add_unit(cores, set, unit);
    }
}

static bool surely_too_few(int ranks)
{
    cpu_set_t allowed;

    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 && CPU_COUNT(&allowed) < ranks;
}

int cores_choose(struct cores *cores, enum binding binding, int ranks)
{
    hwloc_topology_t topology;

    *cores = (struct cores){0};
    if (binding == BIND_NONE || (binding != BIND_CORE && ranks == 1) ||
        (binding == BIND_AUTO && surely_too_few(ranks)))
        return 0;
    if (init_without_plugins(&topology) == 0) {
        if (load_topology(topology, binding) == 0 &&
            (binding != BIND_APART || keep_nearby_cores(topology) == 0))
            take_cores(cores, topology, binding, ranks);
        hwloc_topology_destroy(topology);
    }
    if (binding == BIND_CORE && !cores->count)
        return fail(ENOTSUP, "cannot bind ranks: hwloc finds no cores here. Use --bind none");
    return 0;
}

cpu_set_t *cores_for(const struct cores *cores, int index)
{
    if (!cores->count)
        return NULL;
    if (index >= cores->count)
        index = cores->reserved + (index - cores->reserved) % (cores->count - cores->reserved);
    return (void *)(cores->sets + (size_t)index * cores->set_size);
}
