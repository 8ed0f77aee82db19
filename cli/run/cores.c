/* Which CPUs each rank of this host is bound to. */
#include "run/cores.h"

#include "base/error.h"

#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <stdlib.h>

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

static int load_cores_only(hwloc_topology_t topology)
{
    /* The x86 back end visits every CPU to learn what Linux has already said. */
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
    if (hwloc_topology_load(topology) < 0)
        return -1;

    hwloc_bitmap_t allowed = hwloc_bitmap_alloc();
    int rc = allowed ? hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_THREAD) : -1;
    if (rc == 0)
        rc = hwloc_topology_restrict(topology, allowed, 0);
    hwloc_bitmap_free(allowed);
    return rc;
}

static void take_cores(struct cores *cores, hwloc_topology_t topology, enum binding binding,
                       int ranks)
{
    /* With too few cores, a hardware thread each is the next best thing. */
    bool enough = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_CORE) >= ranks;
    hwloc_obj_type_t type = enough ? HWLOC_OBJ_CORE : HWLOC_OBJ_PU;
    int count = hwloc_get_nbobjs_by_type(topology, type);

    if (count < ranks && binding == BIND_AUTO)
        return;
    cores->count = count < ranks ? count : ranks;
    cores->reserved = binding == BIND_APART && cores->count > 1;
    cores->set_size =
        CPU_ALLOC_SIZE(hwloc_bitmap_last(hwloc_topology_get_topology_cpuset(topology)) + 1);
    cores->sets = allocate((size_t)cores->count, cores->set_size);
    for (int i = 0; i < cores->count; i++) {
        hwloc_obj_t core = hwloc_get_obj_by_type(topology, type, (unsigned)i);
        hwloc_cpuset_to_glibc_sched_affinity(topology, core->cpuset, cores_for(cores, i),
                                             cores->set_size);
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
    if (binding == BIND_NONE || (binding == BIND_AUTO && surely_too_few(ranks)))
        return 0;
    if (init_without_plugins(&topology) == 0) {
        if (load_cores_only(topology) == 0)
            take_cores(cores, topology, binding, ranks);
        hwloc_topology_destroy(topology);
    }
    if (binding == BIND_CORE && !cores->count)
        return fail(ENOTSUP, "cannot bind ranks: hwloc finds no cores here. Use --bind none");
    return 0;
}

void cores_free(struct cores *cores)
{
    free(cores->sets);
}

cpu_set_t *cores_for(const struct cores *cores, int index)
{
    if (!cores->count)
        return NULL;
    if (index >= cores->count)
        index = cores->reserved + (index - cores->reserved) % (cores->count - cores->reserved);
    return (void *)(cores->sets + (size_t)index * cores->set_size);
}
