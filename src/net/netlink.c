/* Questions to the kernel, over rtnetlink. */
#include "net/netlink.h"

#include "util/fd.h"

#include <errno.h>
#include <sys/socket.h>

enum { DATAGRAM_MAX = 8 * KIB }; /* the kernel fills no more than its reader has asked for */

/* Takes the rest of an item whose header has been read, and the padding after it. */
static struct reader get_body(struct reader *items, size_t length, size_t header_size)
{
    struct reader body = get_part(items, length - header_size);

    get_part(items, min_size(items->left, NLMSG_ALIGN(length) - length));
    return body;
}

/* Returns whether more of the answer follows. */
static bool take_datagram(struct reader messages, void (*take)(void *, struct reader), void *arg)
{
    struct nlmsghdr header = {0};

    while (messages.left) {
        get_bytes(&messages, &header, sizeof header);
        struct reader body = get_body(&messages, header.nlmsg_len, sizeof header);
        if (messages.bad || header.nlmsg_type < NLMSG_MIN_TYPE) /* an error, or the end */
            return false;
        take(arg, body);
    }
    return header.nlmsg_flags & NLM_F_MULTI;
}

void netlink_ask(const struct nlmsghdr *request, void (*take)(void *arg, struct reader body),
                 void *arg)
{
    int fd = FD_OPEN(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
    bool more = fd >= 0 && send(fd, request, request->nlmsg_len, 0) > 0;
    uint8_t datagram[DATAGRAM_MAX];

    while (more) {
        ssize_t size = recv(fd, datagram, sizeof datagram, 0);
        more = size > 0 ? take_datagram(reader_on(datagram, (size_t)size), take, arg)
                        : size < 0 && errno == EINTR;
    }
    fd_close(&fd);
}

struct reader netlink_attribute(struct reader attributes, unsigned short type)
{
    struct rtattr header;

    while (attributes.left) {
        get_bytes(&attributes, &header, sizeof header);
        struct reader value = get_body(&attributes, header.rta_len, sizeof header);
        if ((header.rta_type & NLA_TYPE_MASK) == type)
            return value;
    }
    return reader_on(NULL, 0);
}
