/* --help, made from the tables of commands, options and settings. */
#include "commands.h"
#include "common/perftest_names.h"

#include "util/settings.h"

#include <stdio.h>

static void print_overview(void)
{
    puts("wireup connects N processes over the best path between each pair, and tests those paths."
         "\n\nUsage: wireup COMMAND [OPTIONS]\n\nCommands:");
    for (const struct command *command = commands; command->name; command++)
        printf("  %-13s %s\n", command->name, command->summary);
    puts("  " PERFTEST_NAMES "\n                perftest's tests, with its flags and output");
    puts("\nExamples:\n"
         "  wireup run -n 4 ./ring           start four ranks of a program\n"
         "  wireup check -n 4                test every path among four ranks on this host\n"
         "  wireup check --hosts n[01-16]    the same among hosts, over ssh; or srun wireup check\n"
         "  wireup perf matrix --hosts n[01-16] --html fabric.html   find the bad host or link\n"
         "  wireup perf bw --listen          measure between two hosts: on n1, and on the other\n"
         "  wireup perf --join n1\n"
         "  wireup perf lat --help           a command's options\n"
         "  wireup --version\n"
         "\nSettings (--set NAME=VALUE, or WIREUP_NAME in the environment):");
    for (const struct setting *each = setting_table; each < setting_table + setting_count; each++)
        printf("  %-14s %s\n  %-14s   %s; default: %s\n", each->name, each->meaning, "",
               each->choices, each->fallback);
    puts("\nExit status: 0 all is well, 1 found a fault, 2 bad usage, 3 could not run to the end.");
}

void help_print(const struct command *command)
{
    if (!command) {
        print_overview();
        return;
    }
    printf("wireup %s: %s\n\nUsage: wireup %s [OPTIONS]%s\n\nOptions:\n", command->name,
           command->summary, command->name,
           command->options & TAKES_PROGRAM ? " PROGRAM [ARGUMENTS]"
           : command->options & TAKES_SAVED ? " FILE.json"
                                            : "");
    options_print_help(command->options);
    printf("\n%s", command->help);
}
