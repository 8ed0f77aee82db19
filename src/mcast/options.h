/* The settings of one group, as one rank gives them. */
#ifndef WIREUP_MCAST_OPTIONS_H
#define WIREUP_MCAST_OPTIONS_H

#include "mcast/transport.h"

struct group_options {
    enum group_role role;
    enum mcast_transport_id transport; /* MEDIA: the best */
    bool has_address, allows_deaf, standalone;
    struct group_address address;
    int prober; /* the one sender that has to be heard, or WU_ANY_RANK for all of them */
};

/* `list` is as for wu_group_open. A bad setting gives -EINVAL, naming it and its choices. */
int group_options_parse(struct group_options *options, const char *const *list);

#endif
