/* Parses an attach's messages, and the address of a listener. */
#include "peer/attach_message.h"

#include "bootstrap/table.h"
#include "net/host_port.h"
#include "util/text.h"

int attach_message_read(struct attach_message *message, const struct frame *frame,
                        struct reader payload)
{
    uint64_t type = get_number(&payload, 1);

    message->ticket.number = get_int(&payload);
    message->ticket.token = (uint32_t)get_number(&payload, 4);
    if (frame->type != FRAME_ATTACH || type > ATTACH_REFUSAL || payload.left > PEER_ADDRESS_MAX ||
        !peer_address_read(&message->address, payload))
        return fail(EPROTO, "it sent junk in place of its address");
    message->type = (enum attach_message_type)type;
    message->address_bytes = payload;
    return 0;
}

static bool parse_all(struct attach_address *address, const char *text)
{
    char item[SETTING_TEXT_MAX];

    if (strstr(text, "://")) /* a URL, which would pass for a path */
        return false;
    if (strchr(text, '/')) /* a path may hold commas */
        return host_port_parse(text, &address->all[address->count++]);
    while (text_next_item(&text, item, sizeof item))
        if (address->count == ATTACH_ADDRESSES_MAX ||
            !host_port_parse(item, &address->all[address->count++]))
            return false;
    return address->count > 0;
}

int attach_address_parse(struct attach_address *address, const char *text)
{
    size_t length = strnlen(text, SETTING_TEXT_MAX);
    char shown[128];

    address->count = 0;
    if (length < SETTING_TEXT_MAX && parse_all(address, text))
        return 0;
    text_from_bytes(shown, sizeof shown, text, length);
    return fail(EINVAL,
                "\"%s\" is not an address: give host:port or [v6]:port with a port of 1 to 65535, "
                "or a socket's path with a slash and up to %zu bytes",
                shown, sizeof(struct sockaddr_un){0}.sun_path - 1);
}

int attach_targets_resolve(struct attach_targets *targets, const char *text)
{
    enum { EACH_MAX = DIAL_TARGETS_MAX / ATTACH_ADDRESSES_MAX };
    struct attach_address address;
    struct address found[EACH_MAX];
    int rc = attach_address_parse(&address, text);

    if (rc < 0)
        return rc;
    text_copy(targets->text, sizeof targets->text, text);
    targets->count = 0;
    for (int i = 0; i < address.count; i++) {
        rc = host_port_find(&address.all[i], found, EACH_MAX);
        for (int j = 0; j < rc; j++)
            targets->all[targets->count++] =
                (struct dial_target){.address = found[j], .priority = address.count - i};
    }
    return targets->count ? 0
                          : fail(rc == -ENODEV   ? EINVAL
                                 : rc == -ENOMEM ? ENOMEM
                                                 : EHOSTUNREACH,
                                 "cannot attach to %s: %s", text, error_text());
}
