/* The launcher that a rank started here would join through, and whether PMIx is at hand. */
#include "bench/info/info.h"

#include "bootstrap/site.h"
#include "util/error.h"
#include "util/module.h"

static bool pmix_loads(struct report *report)
{
    if (module_load("wireup/pmix.so"))
        return true;
    report_finding(report,
                   (struct finding){"pmix", NULL,
                                    "Only Open MPI's mpirun and srun --mpi=pmix need it: install "
                                    "libpmix, and build wireup with its headers.",
                                    true},
                   "the pmix module cannot be loaded: %s", error_text());
    return false;
}

json_t *info_launcher(struct report *report)
{
    struct settings settings;
    struct site site;

    if (settings_load(&settings, NULL) < 0 || site_detect(&site, &settings) < 0) {
        report_finding(report, (struct finding){"launcher", .harmless = true},
                       "a join would fail here: %s", error_text());
        site = (struct site){.rank = RANK_UNSET};
    } else if (site.launcher && site.rank == RANK_UNSET) {
        site.rank = settings.rank;
        site.size = settings.size;
    }
    return json_pack("{ss? ss? so so sb}", "detected", site.launcher, "boot", site.method, "rank",
                     site.rank >= 0 ? json_integer(site.rank) : json_null(), "size",
                     site.size ? json_integer(site.size) : json_null(), "pmix_module",
                     pmix_loads(report));
}
