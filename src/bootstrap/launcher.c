/* The `launcher` boot method: a rank visits the desk that `wireup run` keeps. */
#include "bootstrap/launch.h"
#include "bootstrap/visitor.h"
#include "net/socket.h"
#include "util/text.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

/* The ticket is "socket name,door,door's inode,secret". */
struct launcher {
    char name[64];
    int door; /* -1 if a wrapper has closed it */
};

static bool read_ticket(const char *ticket, struct launcher *launcher, uint8_t secret[SECRET_SIZE])
{
    char door[16], inode[24];
    long fd, expected;
    struct stat file;

    if (!text_next_item(&ticket, launcher->name, sizeof launcher->name) ||
        !text_next_item(&ticket, door, sizeof door) ||
        !text_next_item(&ticket, inode, sizeof inode) || !ticket ||
        !text_to_int(door, 0, INT_MAX, &fd) || !text_to_int(inode, 0, LONG_MAX, &expected))
        return false;
    bool intact =
        fstat((int)fd, &file) == 0 && S_ISSOCK(file.st_mode) && file.st_ino == (ino_t)expected;
    launcher->door = intact ? (int)fd : -1;
    launch_key(ticket, secret);
    return true;
}

static int locate(const void *arg, struct dial_target targets[DIAL_TARGETS_MAX])
{
    const struct launcher *launcher = arg;

    targets[0] = (struct dial_target){.address = address_abstract(launcher->name)};
    targets[1] = (struct dial_target){.address = address_of_door(launcher->door)};
    return launcher->door < 0 ? 1 : 2;
}

/* A rank that had to use the door is in a network namespace of its own, where loopback leads to
 * nobody else. A socket pair has no name. */
static bool is_local(const void *arg, int fd)
{
    struct address peer = {.size = sizeof peer.local};

    (void)arg;
    return getpeername(fd, &peer.any, &peer.size) == 0 && peer.size > sizeof(sa_family_t);
}

int boot_by_launcher(struct boot *boot)
{
    const char *ticket = site_variable(LAUNCH_VARIABLE);
    struct launcher launcher;

    if (!read_ticket(ticket, &launcher, boot->secret))
        return fail(EINVAL, "boot=launcher needs " LAUNCH_VARIABLE " as wireup run sets it: start "
                            "the ranks with wireup run, or unset it");
    if (boot->settings->rank == RANK_UNSET)
        return fail(EINVAL, LAUNCH_VARIABLE " is set, but WIREUP_RANK is not: a wrapper must pass "
                                            "on every WIREUP_* variable");
    if (launcher.door >= 0) {
        fcntl(launcher.door, F_SETFD, FD_CLOEXEC); /* it stays open for later joins */
        boot->launcher = socket_peer_pid(launcher.door);
    }
    return visit_root(
        boot,
        &(struct root){
            .name = "the launcher",
            .locate = locate,
            .arg = &launcher,
            .is_local = is_local,
            .advice =
                "It has ended, or a wrapper has both changed the network namespace and closed "
                "the descriptor that it inherited"});
}
