/* The addresses at which to dial another rank. */
#include "base/text.h"
#include "peer/presence.h"

struct targets {
    struct dial_target *all;
    int count;
};

static void add_target(struct targets *targets, struct address address, bool certain)
{
    if (targets->count < DIAL_TARGETS_MAX)
        targets->all[targets->count++] =
            (struct dial_target){.address = address, .certain = certain};
}

/* The lower rank's order decides the transport, but either rank may be the one to dial. */
static bool wants_local_link(const struct card *a, const struct card *b)
{
    bool both_tcp = card_offers(a, TRANSPORT_TCP) && card_offers(b, TRANSPORT_TCP);
    bool both_shm = card_offers(a, TRANSPORT_SHM) && card_offers(b, TRANSPORT_SHM);

    return !ids_differ(a->place.kernel, b->place.kernel) &&
           (!both_tcp ||
            (both_shm && (a->transports[0] != TRANSPORT_TCP || b->transports[0] != TRANSPORT_TCP)));
}

/* A link-local address means nothing without an interface, so try each of ours. */
static void add_link_local(struct targets *targets, const struct presence *presence,
                           struct address address)
{
    for (int i = 0; i < presence->interfaces.count; i++) {
        const struct address *own = &presence->interfaces.all[i].address;
        if (!address_is_link_local(own) ||
            !interfaces_filter_accepts(presence->settings->interfaces,
                                       &presence->interfaces.all[i]))
            continue;
        address.v6.sin6_scope_id = own->v6.sin6_scope_id;
        add_target(targets, address, false);
    }
}

/* Under the interfaces setting: the one of ours to dial from. That is a chosen one in the address's
 * subnet; or, if the address is in none of our subnets and so is routed, any chosen one. */
static const struct interface *source_for(const struct presence *presence,
                                          const struct address *address)
{
    const struct interface *routed = NULL;
    bool on_link = false;

    for (int i = 0; i < presence->interfaces.count; i++) {
        const struct interface *each = &presence->interfaces.all[i];
        bool chosen = interfaces_filter_accepts(presence->settings->interfaces, each);
        bool near = address_in_subnet(address, &each->address, each->prefix);
        if (chosen && near)
            return each;
        on_link |= near;
        if (chosen && !routed && address_class_of(&each->address) == address_class_of(address))
            routed = each;
    }
    return on_link ? NULL : routed;
}

static void add_routed(struct targets *targets, const struct presence *presence,
                       const struct address *address, char notes[ERROR_MAX])
{
    const struct interface *source = source_for(presence, address);
    char text[ADDRESS_TEXT_MAX];

    if (!*presence->settings->interfaces)
        add_target(targets, *address, false);
    else if (!source)
        text_append(notes, ERROR_MAX, "; interfaces=%s rules out %s",
                    presence->settings->interfaces, address_text(address, text));
    else if (targets->count < DIAL_TARGETS_MAX)
        targets->all[targets->count++] =
            (struct dial_target){.address = *address, .source = source->address};
}

static void add_far_targets(struct targets *targets, struct presence *presence,
                            const struct card *other, char notes[ERROR_MAX])
{
    bool elsewhere = ids_differ(presence->card.place.kernel, other->place.kernel) ||
                     ids_differ(presence->card.place.net_ns, other->place.net_ns);
    char text[ADDRESS_TEXT_MAX];

    if (!presence->interfaces.all)
        interfaces_load(&presence->interfaces);
    for (int i = 0; i < other->address_count; i++) {
        const struct address *address = &other->addresses[i];
        const struct interface *own = interfaces_find(&presence->interfaces, address);
        if (elsewhere && address_is_loopback(address)) {
            if (other->address_count == 1)
                text_append(notes, ERROR_MAX, "; it listens only on its own loopback");
        } else if (elsewhere && own) {
            text_append(notes, ERROR_MAX, "; %s is this host's own %s", address_text(address, text),
                        own->name);
        } else if (address_is_link_local(address)) {
            add_link_local(targets, presence, *address);
        } else {
            add_routed(targets, presence, address, notes);
        }
    }
}

int presence_targets(struct presence *presence, const struct card *other,
                     struct dial_target all[DIAL_TARGETS_MAX], char notes[ERROR_MAX])
{
    const struct card *own = &presence->card;
    bool same_kernel = ids_agree(own->place.kernel, other->place.kernel);
    bool same_network = same_kernel && ids_agree(own->place.net_ns, other->place.net_ns);
    const struct address *last =
        &other->addresses[other->address_count ? other->address_count - 1 : 0];
    struct targets targets = {all, 0};

    if (wants_local_link(own, other) && !ids_differ(own->place.net_ns, other->place.net_ns))
        add_target(&targets, local_abstract(other), same_network);
    if (wants_local_link(own, other) && own->run_dir_id && other->run_dir_id)
        add_target(&targets, local_file(presence, other),
                   same_kernel && own->run_dir_id == other->run_dir_id);
    if (same_network && other->address_count && !address_is_link_local(last))
        add_target(&targets, *last, true);
    else
        add_far_targets(&targets, presence, other, notes);
    return targets.count;
}
