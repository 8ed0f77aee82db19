/* Writing for people. */
#include "common/terminal.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define CLEAR_LINE "\r\033[K"
#define PROGRESS_INTERVAL 0.1

static bool progress_visible;

/* The length of the printable UTF-8 character at `text`, or 0. */
static size_t printable_length(const unsigned char *text)
{
    static const uint32_t least[] = {0, 0, 0xa0, 0x800, 0x10000}; /* below 0xa0 are controls */

    if (*text < 0x80)
        return *text >= ' ' && *text != 0x7f;
    if (*text < 0xc0 || *text > 0xf4)
        return 0;
    size_t length = *text >= 0xf0 ? 4 : *text >= 0xe0 ? 3 : 2;
    uint32_t code = *text & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= least[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

void terminal_sanitize(char *text)
{
    while (*text) {
        size_t length = printable_length((const unsigned char *)text);
        if (length)
            text += length;
        else
            *text++ = '?';
    }
}

static bool takes_escapes(int fd)
{
    const char *kind = getenv("TERM");

    return isatty(fd) && !(kind && strcmp(kind, "dumb") == 0);
}

void print(enum colour colour, const char *format, ...)
{
    static const char *const codes[] = {"", "1", "32", "33", "1;31"};
    const char *no_colour = getenv("NO_COLOR");
    bool ends_line = *format && format[strlen(format) - 1] == '\n';
    char text[4096];
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (ends_line && length > 0 && length <= (int)sizeof text)
        text[length - 1] = '\0';
    terminal_sanitize(text);
    if (colour != COLOUR_NONE && !(no_colour && *no_colour) && takes_escapes(STDOUT_FILENO))
        printf("\033[%sm%s\033[0m", codes[colour], text);
    else
        fputs(text, stdout);
    if (ends_line)
        putchar('\n');
}

void progress_show(double fraction, const char *format, ...)
{
    static double next;
    struct winsize window = {0};
    char text[128];
    va_list arguments;

    if (now() < next)
        return;
    next = now() + PROGRESS_INTERVAL;
    if (!takes_escapes(STDERR_FILENO))
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    /* A line that wrapped could not be rewritten. */
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    int room = (window.ws_col > 8 ? window.ws_col : 80) - 8;
    fprintf(stderr, CLEAR_LINE "%3.0f%%  %.*s", 100 * fraction, room, text);
    progress_visible = true;
}

void progress_clear(void)
{
    if (progress_visible)
        fputs(CLEAR_LINE, stderr);
    progress_visible = false;
}
