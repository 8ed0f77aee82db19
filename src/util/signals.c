/* Saves and restores signal handlers, and holds SIGPIPE back. */
#include "util/signals.h"

#include <errno.h>
#include <time.h>

void handlers_save(struct signal_handlers *saved)
{
    for (int number = 1; number < CLASSIC_SIGNALS; number++)
        sigaction(number, NULL, &saved->of[number]);
}

void handlers_restore(const struct signal_handlers *saved)
{
    for (int number = 1; number < CLASSIC_SIGNALS; number++) {
        struct sigaction now;
        if (sigaction(number, NULL, &now) == 0 && now.sa_handler != saved->of[number].sa_handler)
            sigaction(number, &saved->of[number], NULL);
    }
}

static sigset_t only_sigpipe(void)
{
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, SIGPIPE);
    return set;
}

enum sigpipe_hold sigpipe_hold(void)
{
    sigset_t only = only_sigpipe(), before, pending;

    pthread_sigmask(SIG_BLOCK, &only, &before);
    if (!sigismember(&before, SIGPIPE))
        return SIGPIPE_WAS_OPEN;
    sigpending(&pending); /* one that waits is the program's own, and ours would merge with it */
    return sigismember(&pending, SIGPIPE) ? SIGPIPE_NOT_HELD : SIGPIPE_WAS_BLOCKED;
}

void sigpipe_discard(enum sigpipe_hold hold)
{
    sigset_t only = only_sigpipe();
    int code = errno;

    sigtimedwait(&only, NULL, &(struct timespec){0});
    if (hold == SIGPIPE_WAS_OPEN)
        pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    errno = code;
}
