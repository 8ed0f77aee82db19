/* The processes of this host that share something. */
#include "verbs/cm/sharers.h"

#include "util/clock.h"
#include "util/error.h"
#include "util/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TURN_BYTE, PRESENCE_BYTE, ANY_USER = 0666, TURN_POLL_MS = 2 };
#define TURN_PATIENCE (40 * SECOND)

static bool lock(const struct sharers *sharers, int byte, short type)
{
    struct flock range = {.l_type = type, .l_start = byte, .l_len = 1};

    return fcntl(sharers->fd, F_OFD_SETLK, &range) == 0;
}

/* In a sticky directory, O_CREAT may be refused for a file that another user has made. */
static int open_file(struct sharers *sharers)
{
    int flags = O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;

    do {
        sharers->fd = FD_OPEN(open(sharers->path, flags | O_CREAT | O_EXCL, ANY_USER));
        if (sharers->fd >= 0)
            return fchmod(sharers->fd, ANY_USER) < 0 ? fail_errno("cannot share %s", sharers->path)
                                                     : 0;
    } while (errno == EEXIST && (sharers->fd = FD_OPEN(open(sharers->path, flags))) < 0 &&
             errno == ENOENT);
    return sharers->fd < 0 ? fail_errno("cannot open %s", sharers->path) : 0;
}

int sharers_enter(struct sharers *sharers, const char *name)
{
    struct stat file = {0};
    int rc;

    snprintf(sharers->path, sizeof sharers->path, "/dev/shm/wireup-%s", name);
    /* The last sharer may have removed the file while we waited for the turn. */
    while ((rc = open_file(sharers)) == 0 && (rc = sharers_take_turn(sharers)) == 0 &&
           fstat(sharers->fd, &file) == 0 && !file.st_nlink)
        fd_close(&sharers->fd);
    if (rc == 0 && (!S_ISREG(file.st_mode) || file.st_nlink > 1 || file.st_size > 1 ||
                    !lock(sharers, PRESENCE_BYTE, F_RDLCK)))
        rc = fail(EEXIST, "%s is not wireup's: remove it", sharers->path);
    if (rc < 0)
        fd_close(&sharers->fd);
    return rc;
}

int sharers_take_turn(struct sharers *sharers)
{
    int64_t deadline = clock_after(TURN_PATIENCE);

    while (!lock(sharers, TURN_BYTE, F_WRLCK)) {
        if (errno != EAGAIN && errno != EACCES)
            return fail_errno("cannot lock %s", sharers->path);
        if (clock_now() > deadline)
            return fail(ETIMEDOUT, "another process keeps %s locked: resume it or end it",
                        sharers->path);
        poll(NULL, 0, TURN_POLL_MS);
    }
    if (pread(sharers->fd, &sharers->note, 1, 0) != 1)
        sharers->note = 0;
    return 0;
}

void sharers_end_turn(struct sharers *sharers)
{
    lock(sharers, TURN_BYTE, F_UNLCK);
}

void sharers_write_note(struct sharers *sharers, uint8_t note)
{
    if (pwrite(sharers->fd, &note, 1, 0) == 1)
        sharers->note = note;
}

bool sharers_alone(const struct sharers *sharers)
{
    return lock(sharers, PRESENCE_BYTE, F_WRLCK);
}

void sharers_exit(struct sharers *sharers, bool remove)
{
    if (remove)
        unlink(sharers->path);
    fd_close(&sharers->fd);
}
