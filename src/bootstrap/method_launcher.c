/* The `launcher` boot method: each rank is a client of the server in `wireup run`. */
#include "bootstrap/client.h"
#include "bootstrap/run_server.h"
#include "net/socket.h"
#include "util/text.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

/* The contact variable is "socket name,inherited descriptor,its inode,token". */
struct run_contact {
    char name[64];
    int inherited_fd; /* -1 if a wrapper has closed it */
};

static bool read_contact(const char *text, struct run_contact *contact, uint8_t secret[SECRET_SIZE])
{
    char fd_text[16], inode[24];
    long fd, expected;
    struct stat file;

    if (!text_next_item(&text, contact->name, sizeof contact->name) ||
        !text_next_item(&text, fd_text, sizeof fd_text) ||
        !text_next_item(&text, inode, sizeof inode) || !text ||
        !text_to_int(fd_text, 0, INT_MAX, &fd) || !text_to_int(inode, 0, LONG_MAX, &expected))
        return false;
    bool intact =
        fstat((int)fd, &file) == 0 && S_ISSOCK(file.st_mode) && file.st_ino == (ino_t)expected;
    contact->inherited_fd = intact ? (int)fd : -1;
    run_token_key(text, secret);
    return true;
}

static int locate(const void *arg, struct dial_target targets[DIAL_TARGETS_MAX])
{
    const struct run_contact *contact = arg;

    targets[0] = (struct dial_target){.address = address_abstract(contact->name)};
    targets[1] = (struct dial_target){.address = address_of_inherited(contact->inherited_fd)};
    return contact->inherited_fd < 0 ? 1 : 2;
}

int boot_by_launcher(struct boot *boot)
{
    const char *text = env_value(RUN_CONTACT_VARIABLE);
    struct run_contact contact;

    if (!read_contact(text, &contact, boot->secret))
        return fail(EINVAL,
                    "boot=launcher needs " RUN_CONTACT_VARIABLE " as wireup run sets it: start "
                    "the ranks with wireup run, or unset it");
    if (boot->settings->rank == RANK_UNSET)
        return fail(EINVAL,
                    RUN_CONTACT_VARIABLE " is set, but WIREUP_RANK is not: a wrapper must pass "
                                         "on every WIREUP_* variable");
    if (contact.inherited_fd >= 0) {
        fcntl(contact.inherited_fd, F_SETFD, FD_CLOEXEC); /* it stays open for later joins */
        boot->launcher = socket_peer_pid(contact.inherited_fd);
    }
    struct server_locator server = {
        .name = "the launcher",
        .locate = locate,
        .arg = &contact,
        .advice = "It has ended, or a wrapper has both changed the network namespace and closed "
                  "the descriptor that it inherited"};
    return boot_client_join(boot, &server);
}
