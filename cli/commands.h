/* The table of commands. A new command or test is one row. */
#ifndef WIREUP_CLI_COMMANDS_H
#define WIREUP_CLI_COMMANDS_H

#include "options/options.h"

/* Ends with a row that has no name. */
extern const struct command commands[];

int run_main(const struct command *command, struct options *options);
int report_main(const struct command *command, struct options *options);

/* For the whole command if `command` is NULL. */
void help_print(const struct command *command);

#endif
