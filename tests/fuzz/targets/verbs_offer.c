/* Two verbs offers: each is read, and then they agree on a method, a partition and addresses. */
#include "fuzz.h"

#include "verbs/cm/manager.h"

static bool read_offer(struct offer *offer, struct reader bytes)
{
    uint8_t once[LETTER_MAX], twice[LETTER_MAX], *exact = copy_of(bytes);
    struct writer first = writer_on(once, sizeof once), second = writer_on(twice, sizeof twice);
    char text[ERROR_MAX] = "";
    bool is_good = offer_read(offer, reader_on(exact, bytes.left));

    free(exact);
    if (!is_good)
        return false;
    facts_describe(&offer->port, text, sizeof text);
    REQUIRE(is_printable(text));
    offer_write(offer, &first);
    REQUIRE(!first.bad && offer_read(offer, reader_of(&first)));
    offer_write(offer, &second);
    REQUIRE(first.size == second.size && memcmp(once, twice, first.size) == 0);
    return true;
}

/* As the rank with the offer of that number. Returns the method, or the error. */
static int agree(struct offer offers[2], int rank, enum ibv_mtu mtus[LANES_MAX])
{
    struct broker broker = {.rank = rank};
    struct tie tie = {.broker = &broker, .rank = !rank};
    struct port port = {.facts = offers[rank].port};
    struct wu_cm cm = {.port = &port, .lanes = offers[rank].lane_count};
    struct joint *joint = calloc(1, sizeof *joint + cm.lanes * sizeof *joint->lanes);

    REQUIRE(joint);
    *joint = (struct joint){.tie = &tie, .cm = &cm, .own = &offers[rank], .their = &offers[!rank]};
    int rc = offers_agree(joint);
    REQUIRE(rc == 0 ? joint->pkey_index >= 0 : is_printable(error_text()));
    for (unsigned i = 0; rc == 0 && i < cm.lanes; i++) {
        mtus[i] = joint->lanes[i].shown.mtu;
        REQUIRE(mtus[i] >= IBV_MTU_256 && mtus[i] <= IBV_MTU_4096);
    }
    rc = rc < 0 ? rc : (int)joint->chosen;
    free(joint);
    return rc;
}

TARGET(verbs_offer)
{
    struct offer offers[2];
    enum ibv_mtu mtus[2][LANES_MAX] = {0};
    bool is_here = get_byte(&input) % 2;

    if (!read_offer(&offers[0], get_piece(&input)) || !read_offer(&offers[1], input))
        return;
    int method = agree(offers, 0, mtus[0]);
    REQUIRE(agree(offers, 1, mtus[1]) == method && memcmp(mtus[0], mtus[1], sizeof *mtus) == 0);
    const struct port_facts *own = &offers[0].port, *other = &offers[1].port;
    struct source_pair pair = facts_best_pair(own, other, is_here, method == CM_RDMACM);
    REQUIRE(pair.reach == UNREACHED ||
            (pair.own < own->source_count && pair.other < other->source_count));
}
