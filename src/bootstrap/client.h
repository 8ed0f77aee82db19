/* A rank's side of a join at a desk. */
#ifndef WIREUP_BOOTSTRAP_CLIENT_H
#define WIREUP_BOOTSTRAP_CLIENT_H

#include "bootstrap/boot.h"
#include "bootstrap/registry.h"
#include "net/dialer.h"

/* Where the desk is. Its key is boot->secret. */
struct server_locator {
    const char *name;   /* for messages, such as "rank 0 at n1:18600" */
    const char *advice; /* for when it cannot be reached */
    bool may_be_late;   /* otherwise, a root that does not listen is gone for good */
    /* Runs before each try, since names may resolve late. Returns how many, or a negative errno. */
    int (*locate)(const void *arg, struct dial_target targets[DIAL_TARGETS_MAX]);
    const void *arg;
    /* Optional: whether the ranks are on one host, given what the desk says. */
    bool (*is_local)(const void *arg, int fd);
};

int boot_client_join(struct boot *boot, const struct server_locator *server);

/* This rank's check-in, less its listing. */
struct join_request join_request_of(const struct boot *boot);

#endif
