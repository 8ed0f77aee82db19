/* Asks the kernel for a route, over netlink. */
#include "base/route.h"

#include "base/fd.h"

#include <linux/rtnetlink.h>

struct message {
    struct nlmsghdr header;
    struct rtmsg route;
    uint8_t attributes[1024];
};

static uint8_t add_address(struct message *message, unsigned short type, const struct address *ip)
{
    bool is_v4 = ip->any.sa_family == AF_INET;
    size_t size = is_v4 ? sizeof ip->v4.sin_addr : sizeof ip->v6.sin6_addr;
    struct rtattr *attribute = (struct rtattr *)((char *)message + message->header.nlmsg_len);

    *attribute = (struct rtattr){.rta_len = (unsigned short)RTA_LENGTH(size), .rta_type = type};
    memcpy(RTA_DATA(attribute), is_v4 ? (const void *)&ip->v4.sin_addr : &ip->v6.sin6_addr, size);
    message->header.nlmsg_len += attribute->rta_len;
    return (uint8_t)(8 * size);
}

unsigned route_interface(const struct address *source, const struct address *target)
{
    struct message message = {.header = {.nlmsg_len = NLMSG_LENGTH(sizeof message.route),
                                         .nlmsg_type = RTM_GETROUTE,
                                         .nlmsg_flags = NLM_F_REQUEST},
                              .route.rtm_family = (unsigned char)target->any.sa_family};
    int fd = FD_OPEN(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
    unsigned index = 0;

    message.route.rtm_dst_len = add_address(&message, RTA_DST, target);
    message.route.rtm_src_len = add_address(&message, RTA_SRC, source);
    /* The kernel has answered by the time that the question is sent. */
    bool answered = fd >= 0 && send(fd, &message, message.header.nlmsg_len, 0) > 0 &&
                    recv(fd, &message, sizeof message, 0) > 0;
    fd_close(&fd);
    if (!answered || message.header.nlmsg_type != RTM_NEWROUTE ||
        message.header.nlmsg_len > sizeof message)
        return 0;
    int left = (int)RTM_PAYLOAD(&message.header);
    for (struct rtattr *each = RTM_RTA(&message.route); RTA_OK(each, left);
         each = RTA_NEXT(each, left))
        if (each->rta_type == RTA_OIF)
            memcpy(&index, RTA_DATA(each), sizeof index);
    return index;
}
