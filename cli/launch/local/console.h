/* The launcher's standard output and error. It keeps ranks' lines apart, and never blocks: a
 * reader that has stalled must not keep the launcher from its signals. */
#ifndef WIREUP_CLI_LAUNCH_LOCAL_CONSOLE_H
#define WIREUP_CLI_LAUNCH_LOCAL_CONSOLE_H

#include "launch/local/output.h"

struct console_stream {
    bool is_file;  /* writing never blocks */
    int error;     /* why it takes no more, or 0 */
    int *mid_line; /* the rank whose line is unfinished there, or -1 */
};

struct console {
    struct output_sink sink;
    bool label;
    struct console_stream streams[3]; /* by descriptor */
    int mid_line[3];
    struct list chunks; /* not yet written */
    struct watch watch; /* while the first of them must wait */
};

void console_open(struct console *console, struct poller *poller, bool label);
void console_close(struct console *console);

/* The launcher's own message, in order with the ranks' output. */
void console_say(struct console *console, const char *format, ...) PRINTF_LIKE(2, 3);

#endif
