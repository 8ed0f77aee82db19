/* The launcher that a rank started here would join through, and whether PMIx is at hand. */
#include "bench/info/info.h"

#include "bootstrap/launcher_env.h"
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
    struct launcher_env env;

    if (settings_load(&settings, NULL) < 0 || launcher_env_detect(&env, &settings) < 0) {
        report_finding(report, (struct finding){"launcher", .harmless = true},
                       "a join would fail here: %s", error_text());
        env = (struct launcher_env){.rank = RANK_UNSET};
    } else if (env.launcher && env.rank == RANK_UNSET) {
        env.rank = settings.rank;
        env.size = settings.size;
    }
    return json_pack("{ss? ss? so so sb}", "detected", env.launcher, "boot", env.method, "rank",
                     env.rank >= 0 ? json_integer(env.rank) : json_null(), "size",
                     env.size ? json_integer(env.size) : json_null(), "pmix_module",
                     pmix_loads(report));
}
