/* Two verbs offers: each is read, and then they agree on a method, a partition and addresses. */
#include "fuzz.h"

#include "verbs/cm/manager.h"

static bool read_offer(struct verbs_offer *offer, struct reader bytes)
{
    uint8_t once[CM_MESSAGE_MAX], twice[CM_MESSAGE_MAX], *exact = copy_of(bytes);
    struct writer first = writer_on(once, sizeof once), second = writer_on(twice, sizeof twice);
    char text[ERROR_MAX] = "";
    bool is_good = offer_read(offer, reader_on(exact, bytes.left));

    free(exact);
    if (!is_good)
        return false;
    port_info_describe(&offer->port, text, sizeof text);
    REQUIRE(is_printable(text));
    offer_write(offer, &first);
    REQUIRE(!first.bad && offer_read(offer, reader_of(&first)));
    offer_write(offer, &second);
    REQUIRE(first.size == second.size && memcmp(once, twice, first.size) == 0);
    return true;
}

/* As the rank with the offer of that number. Returns the method, or the error. */
static int agree(struct verbs_offer offers[2], int rank, enum ibv_mtu mtus[LANES_MAX])
{
    struct conn_manager manager = {.rank = rank, .size = 2};
    struct cm_conn base = {.manager = &manager, .rank = !rank};
    struct verbs_port port = {.info = offers[rank].port};
    struct wu_cm cm = {.lanes = offers[rank].lane_count};
    struct verbs_conn *conn = calloc(1, sizeof *conn + cm.lanes * sizeof *conn->lanes);

    REQUIRE(conn);
    *conn = (struct verbs_conn){.base = &base, .cm = &cm, .port = &port};
    int rc = offers_agree(conn, &offers[rank], &offers[!rank]);
    REQUIRE(rc >= 0 ? conn->pkey_index >= 0 : is_printable(error_text()));
    for (unsigned i = 0; rc >= 0 && i < cm.lanes; i++) {
        mtus[i] = conn->lanes[i].view.mtu;
        REQUIRE(mtus[i] >= IBV_MTU_256 && mtus[i] <= IBV_MTU_4096);
    }

    free(conn);
    return rc;
}

TARGET(verbs_offer)
{
    struct verbs_offer offers[2];
    enum ibv_mtu mtus[2][LANES_MAX] = {0};
    bool same_host = get_byte(&input) % 2;

    if (!read_offer(&offers[0], get_piece(&input)) || !read_offer(&offers[1], input))
        return;
    int method = agree(offers, 0, mtus[0]);
    REQUIRE(agree(offers, 1, mtus[1]) == method && memcmp(mtus[0], mtus[1], sizeof *mtus) == 0);
    const struct port_info *own = &offers[0].port, *other = &offers[1].port;
    struct source_pair pair = port_info_best_pair(own, other, same_host, method == CM_RDMACM);
    REQUIRE(pair.reach == UNREACHED ||
            (pair.own < own->source_count && pair.other < other->source_count));
}
