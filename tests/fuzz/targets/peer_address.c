/* The table of ranks, each peer address in it, and the targets that a rank would dial. */
#include "fuzz.h"

#include "bootstrap/table.h"
#include "peer/local_address.h"

static void choose_targets(const struct peer_address *peer_address)
{
    static struct settings settings = {.run_dir = "/run"};
    struct interface own = {.name = "eth0", .prefix = 24};
    struct local_address local = {
        .settings = &settings, .published = *peer_address, .interfaces = {&own, 1}};
    struct dial_target targets[DIAL_TARGETS_MAX];
    char notes[ERROR_MAX] = "", text[ADDRESS_TEXT_MAX];

    address_from_text("10.0.0.1", 0, &own.address);
    local.published.place.net_ns = 1;
    struct destination other = {*peer_address, peer_address->advertised, peer_address->restricted};
    int count = dial_targets_list(&local, &other, targets, notes);
    REQUIRE(count >= 0 && count <= DIAL_TARGETS_MAX);
    for (int i = 0; i < count; i++)
        address_text(&targets[i].address, text);
}

static void try_address(struct reader bytes)
{
    uint8_t once[PEER_ADDRESS_MAX], twice[PEER_ADDRESS_MAX];
    struct writer first = writer_on(once, sizeof once), second = writer_on(twice, sizeof twice);
    struct peer_address peer_address;

    if (!peer_address_read(&peer_address, bytes))
        return;
    REQUIRE(is_printable(peer_address.host));
    choose_targets(&peer_address);
    peer_address_write(&peer_address, &first);
    REQUIRE(!first.bad && peer_address_read(&peer_address, reader_of(&first)));
    peer_address_write(&peer_address, &second);
    REQUIRE(first.size == second.size && memcmp(once, twice, first.size) == 0);
}

TARGET(peer_address)
{
    struct table table;

    try_address(input);
    if (table_parse(&table, copy_of(input), input.left, false) < 0)
        return;
    for (int rank = 0; rank < table.size; rank++) {
        struct reader peer_address = table_entry(&table, rank).peer_address;
        try_address(peer_address);
        REQUIRE(table_find(&table, peer_address, rank) == rank);
    }
    table_free(&table);
}
