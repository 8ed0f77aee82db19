/* wireup run: starts ranks of the user's program. */
#include "commands.h"
#include "launch/launcher.h"
#include "launch/local/spawn.h"

#include "util/error.h"

int run_main(const struct command *command, struct options *options)
{
    static const char *const ours[] = {"rank", "size", "root", "boot"};

    (void)command;
    if (!options->program || !*options->program)
        options_refuse(options, "run needs a program, as in: wireup run -n 4 ./ring");
    for (size_t i = 0; i < COUNT_OF(ours); i++)
        if (assignment_get(&options->settings, ours[i]))
            options_refuse(options, "--set %s is for ranks started by hand: run takes -n instead",
                           ours[i]);
    spawn_forget_outer_job();
    if (options->error || !options_export_settings(options))
        return STATUS_USAGE;

    int status = launcher_run(options_for_launch(options), NULL);
    if (status < 0)
        say("%s", error_text());
    return status < 0 ? STATUS_CANNOT_RUN : status;
}
