/* wireup info: what this host offers a job, and what would hold one back. */
#include "bench/info/info.h"

#include "commands.h"

#include "util/text.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>

enum { AMPLE_DESCRIPTORS = 4096 };

/* The kernel gives the first user and pid namespaces fixed numbers. */
#define FIRST_USER_NAMESPACE 0xEFFFFFFDU
#define FIRST_PID_NAMESPACE 0xEFFFFFFCU

static json_t *namespaces(struct report *report)
{
    static const struct {
        const char *name;
        ino_t first;
    } kinds[] = {{"user", FIRST_USER_NAMESPACE}, {"pid", FIRST_PID_NAMESPACE}, {"net", 0}};
    json_t *ids = json_object();

    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        char path[32];
        struct stat file;
        snprintf(path, sizeof path, "/proc/self/ns/%s", kinds[i].name);
        bool known = stat(path, &file) == 0;
        json_object_set_new(ids, kinds[i].name,
                            known ? json_integer((json_int_t)file.st_ino) : json_null());
        if (known && kinds[i].first && file.st_ino != kinds[i].first)
            report_finding(report,
                           (struct finding){"namespace", NULL,
                                            "Ranks in other ones still use shared memory, but copy "
                                            "large messages twice. wireup check shows each pair.",
                                            true},
                           "this process is in a %s namespace other than the host's",
                           kinds[i].name);
    }
    return ids;
}

/* null is no limit. */
static json_t *limit_value(rlim_t limit)
{
    return limit == RLIM_INFINITY ? json_null() : json_integer((json_int_t)limit);
}

static json_t *limits(struct report *report)
{
    struct rlimit descriptors = {0}, processes = {0};
    cpu_set_t cpus;

    getrlimit(RLIMIT_NOFILE, &descriptors);
    getrlimit(RLIMIT_NPROC, &processes);
    if (descriptors.rlim_cur < AMPLE_DESCRIPTORS)
        report_finding(
            report,
            (struct finding){"limit", NULL,
                             "For larger jobs, raise it with ulimit -n before starting ranks.",
                             true},
            "a rank may open %llu descriptors, and needs one for each rank that it talks to",
            (unsigned long long)descriptors.rlim_cur);
    bool counted = sched_getaffinity(0, sizeof cpus, &cpus) == 0;
    return json_pack(
        "{so so so so}", "cpus", counted ? json_integer(CPU_COUNT(&cpus)) : json_null(),
        "descriptors", limit_value(descriptors.rlim_cur), "descriptors_hard",
        limit_value(descriptors.rlim_max), "processes", limit_value(processes.rlim_cur));
}

int info_main(const struct command *command, struct options *options)
{
    static const struct {
        const char *name;
        json_t *(*gather)(struct report *report);
    } sections[] = {
        {"interfaces", info_interfaces}, {"rdma", info_rdma}, {"libfabric", info_libfabric},
        {"namespaces", namespaces},      {"limits", limits},  {"shared_memory", info_shared_memory},
        {"launcher", info_launcher}};
    struct utsname system = {0};
    struct report report;

    if (!options_check_files(options))
        return STATUS_USAGE;
    uname(&system);
    report_open(&report, command->name, command->layout);
    json_t *host = json_pack("{so so}", "host", report_string(system.nodename), "kernel",
                             report_string(system.release));
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        json_object_set_new(host, sections[i].name, sections[i].gather(&report));
    json_array_append_new(report.results, host);

    int status = report_deliver(&report, &options->outputs);
    report_close(&report);
    return status;
}
