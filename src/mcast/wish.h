/* The settings of one group, as one rank gives them. */
#ifndef WIREUP_MCAST_WISH_H
#define WIREUP_MCAST_WISH_H

#include "mcast/medium.h"

struct wish {
    enum role role;
    enum medium_id medium; /* MEDIA: the best */
    bool has_address, allows_deaf, standalone;
    struct group_address address;
    int prober; /* the one sender that has to be heard, or WU_ANY_RANK for all of them */
};

/* `list` is as for wu_group_open. A bad setting gives -EINVAL, naming it and its choices. */
int wish_parse(struct wish *wish, const char *const *list);

#endif
