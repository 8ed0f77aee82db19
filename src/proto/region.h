/* One-sided access: regions of our memory, and keys to other ranks'. */
#ifndef WIREUP_PROTO_REGION_H
#define WIREUP_PROTO_REGION_H

#include "proto/proto.h"

#include <stdatomic.h>

struct region_key {
    uint64_t job; /* keeps a key of another job from naming a stranger */
    int rank;
    uint32_t id;
    uint64_t secret, size;
    unsigned access;
    bool mappable;
};

enum { REGION_KEY_SIZE = 35 };

/* Follows allocated memory in its memfd, so that a rank that has mapped it sees the close. */
struct region_tail {
    _Atomic uint32_t closed;
};

struct wu_region {
    struct proto *proto;
    struct region_key key;
    uint8_t *memory;
    int fd;               /* of allocated memory; otherwise -1 */
    struct list serving;  /* requests at work for other ranks */
    struct range range;   /* in the messenger's */
    struct mem_reg *pins; /* one for each device that has used it */
    bool unpinnable;
    struct channel **viewers; /* that have been given a window */
    size_t viewer_count;
};

struct wu_remote {
    struct proto *proto;
    struct region_key key;
    uint32_t id;
    int users; /* the caller, and each request */
    int error; /* of the first put that failed */
    uint64_t failed_at, order;
    struct list puts; /* unfinished, oldest first */
    bool asked, awaits_memory;
    uint8_t *mapped;
    struct window {
        uint64_t address, key, size;
        unsigned rights; /* 0: there is none */
    } window;
    struct tag_entry by_secret; /* in the messenger's `windows`, while it has one */
    struct tag_entry *back_link;
};

/* The memfd of a region of `size` bytes, and where its tail is. */
size_t region_file_size(size_t size);
struct region_tail *region_tail_of(uint8_t *memory, size_t size);

void region_key_write(const struct region_key *key, uint8_t bytes[REGION_KEY_SIZE]);
bool region_key_read(struct region_key *key, const void *bytes, size_t size);
uint64_t region_job_of(const struct proto *proto);

/* With `allocate`, `memory` is ignored. */
int region_open(struct proto *proto, bool allocate, void *memory, size_t size, unsigned access,
                struct wu_region **out);
int region_close(struct wu_region *region);

int remote_open(struct proto *proto, const void *bytes, size_t size, struct wu_remote **out);
void remote_close(struct wu_remote *remote);

/* `kind` is REQUEST_PUT or REQUEST_GET. */
int remote_access(struct wu_remote *remote, enum request_kind kind, size_t offset,
                  const void *buffer, size_t size, struct wu_request **out);
int remote_notify(struct wu_remote *remote, int64_t tag, const void *data, size_t size,
                  struct wu_request **out);

#endif
