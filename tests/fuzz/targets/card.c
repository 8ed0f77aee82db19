/* The table of ranks, each card in it, and the addresses that a rank would dial from one. */
#include "fuzz.h"

#include "bootstrap/table.h"
#include "peer/presence.h"

static void choose_targets(const struct card *card)
{
    static struct settings settings = {.run_dir = "/run"};
    struct interface own = {.name = "eth0", .prefix = 24};
    struct presence presence = {.settings = &settings, .card = *card, .interfaces = {&own, 1}};
    struct dial_target targets[DIAL_TARGETS_MAX];
    char notes[ERROR_MAX] = "", text[ADDRESS_TEXT_MAX];

    address_from_text("10.0.0.1", 0, &own.address);
    presence.card.place.net_ns = 1;
    struct destination other = {*card, card->advertised, card->restricted};
    int count = presence_targets(&presence, &other, targets, notes);
    REQUIRE(count >= 0 && count <= DIAL_TARGETS_MAX);
    for (int i = 0; i < count; i++)
        address_text(&targets[i].address, text);
}

static void try_card(struct reader bytes)
{
    uint8_t once[CARD_MAX], twice[CARD_MAX];
    struct writer first = writer_on(once, sizeof once), second = writer_on(twice, sizeof twice);
    struct card card;

    if (!card_read(&card, bytes))
        return;
    REQUIRE(is_printable(card.host));
    choose_targets(&card);
    card_write(&card, &first);
    REQUIRE(!first.bad && card_read(&card, reader_of(&first)));
    card_write(&card, &second);
    REQUIRE(first.size == second.size && memcmp(once, twice, first.size) == 0);
}

TARGET(card)
{
    struct table table;

    try_card(input);
    if (table_parse(&table, copy_of(input), input.left, false) < 0)
        return;
    for (int rank = 0; rank < table.size; rank++) {
        struct reader card = table_entry(&table, rank).card;
        try_card(card);
        REQUIRE(table_find(&table, card, rank) == rank);
    }
    table_free(&table);
}
