/* The handshake, against a wrong key, rank or version, and against tampering and replay. */
#include "bootstrap/allgather.h"
#include "net/handshake.h"
#include "unit.h"

static const struct identity three = {.key = {1}, .rank = 3, .incarnation = 0x80000001};
static const struct purpose bulk = {PURPOSE_BULK, PURPOSE_NUMBER_MAX - 1};
static const struct identity seven = {.key = {1}, .rank = 7, .features = 6};
static const uint8_t nonces[][NONCE_SIZE] = {{1}, {2}, {3}};

static void feed(struct handshake *to, const uint8_t *bytes, size_t size)
{
    for (size_t done = 0, part; done < size && handshake_wants(to); done += part) {
        part = 1 + below(min_size(size - done, handshake_wants(to)));
        handshake_input(to, bytes + done, part);
    }
}

/* Passes on what `from` has to say, with a bit flipped if *flip counts down to it. */
static void carry(const struct handshake *from, struct handshake *to, size_t *flip)
{
    uint8_t bytes[sizeof from->transcript];

    memcpy(bytes, from->output, from->output_size);
    if (*flip < 8 * from->output_size)
        bytes[*flip / 8] ^= (uint8_t)(1 << *flip % 8);
    *flip -= 8 * from->output_size;
    feed(to, bytes, from->output_size);
}

static struct handshake dialler, acceptor;

static void shake(const struct identity *answering, int to, enum hello_status status, size_t flip)
{
    handshake_dial(&dialler, &three, to, bulk, false, nonces[0]);
    handshake_accept(&acceptor, answering, false);
    carry(&dialler, &acceptor, &flip);
    if (acceptor.state == HANDSHAKE_AWAITS_ANSWER)
        handshake_answer(&acceptor, status, 64, nonces[1]);
    if (acceptor.output_size)
        carry(&acceptor, &dialler, &flip);
    if (dialler.state == HANDSHAKE_DONE)
        carry(&dialler, &acceptor, &flip);
}

static void succeed(void)
{
    shake(&seven, 7, HELLO_ACCEPTED, SIZE_MAX);
    EXPECT(dialler.state == HANDSHAKE_DONE && acceptor.state == HANDSHAKE_DONE);
    EXPECT(acceptor.rank == 3);
    EXPECT(acceptor.incarnation == three.incarnation && dialler.features == seven.features);
    EXPECT(acceptor.purpose.kind == bulk.kind && acceptor.purpose.number == bulk.number);
}

TEST(it_succeeds_however_the_bytes_are_split)
{
    for_seeds(500, succeed);
}

static void expect_refusal(enum hello_status status, uint32_t detail)
{
    assert_int_equal(acceptor.state, HANDSHAKE_REFUSED);
    assert_int_equal(dialler.state, HANDSHAKE_REFUSED);
    assert_int_equal(dialler.status, status);
    assert_int_equal(dialler.detail, detail);
}

TEST(another_key_is_refused_and_gets_no_signature)
{
    static const uint8_t zeros[SIGNATURE_SIZE];

    shake(&(struct identity){.key = {2}, .rank = 7}, 7, HELLO_ACCEPTED, SIZE_MAX);
    expect_refusal(HELLO_WRONG_KEY, 0);
    assert_memory_equal(acceptor.output + GREETING_SIZE - SIGNATURE_SIZE, zeros, SIGNATURE_SIZE);
}

TEST(a_refusal_carries_its_cause)
{
    shake(&seven, 8, HELLO_ACCEPTED, SIZE_MAX);
    expect_refusal(HELLO_WRONG_RANK, 7);
    shake(&seven, 7, HELLO_NO_DESCRIPTORS, SIZE_MAX);
    expect_refusal(HELLO_NO_DESCRIPTORS, 64);
    shake(&seven, 7, HELLO_GAVE_UP, SIZE_MAX);
    expect_refusal(HELLO_GAVE_UP, 64);
}

TEST(another_version_is_told_ours_after_eight_bytes)
{
    handshake_accept(&acceptor, &seven, false);
    feed(&acceptor, (const uint8_t *)"wireup\x09\x00", PREAMBLE_SIZE);
    assert_int_equal(acceptor.status, HELLO_WRONG_VERSION);
    assert_int_equal(acceptor.detail, 9);
    assert_int_equal(acceptor.output_size, PREAMBLE_SIZE);
    assert_memory_equal(acceptor.output, "wireup", 6);
    assert_int_equal(acceptor.output[6] | acceptor.output[7] << 8, release_number());
}

TEST(a_join_by_allgather_names_both_releases)
{
    static const uint8_t release_1_2_3[] = {10203 & 0xff, 10203 >> 8};
    struct reader record = reader_on(release_1_2_3, sizeof release_1_2_3);
    struct boot boot = {0};

    assert_int_equal(records_make_table(&boot, 1, 2, (struct reader[]){record, record}),
                     -EPROTONOSUPPORT);
    assert_non_null(strstr(error_text(), "rank 0 runs wireup 1.2.3"));
    assert_non_null(strstr(error_text(), release_name(release_number()).text));
}

TEST(no_flipped_bit_gets_through)
{
    for (size_t bit = 0; bit < 8 * (size_t)(2 * GREETING_SIZE + SIGNATURE_SIZE); bit++) {
        shake(&seven, 7, HELLO_ACCEPTED, bit);
        assert_int_not_equal(acceptor.state, HANDSHAKE_DONE);
        assert_true(dialler.state != HANDSHAKE_DONE || bit / 8 >= 2 * GREETING_SIZE);
    }
}

TEST(a_recording_of_either_side_gets_nowhere)
{
    struct handshake victim;

    succeed();
    handshake_accept(&victim, &seven, false);
    feed(&victim, dialler.transcript, GREETING_SIZE);
    handshake_answer(&victim, HELLO_ACCEPTED, 0, nonces[2]);
    feed(&victim, dialler.transcript + 2 * GREETING_SIZE, SIGNATURE_SIZE);
    assert_int_equal(victim.state, HANDSHAKE_REFUSED);

    handshake_dial(&victim, &three, 7, bulk, false, nonces[2]);
    feed(&victim, dialler.transcript + GREETING_SIZE, GREETING_SIZE);
    assert_int_equal(victim.state, HANDSHAKE_REFUSED);
}

static const uint8_t referral[REFERRAL_SIZE] = "where to go";

static void refer(uint8_t kind, size_t flip)
{
    handshake_dial(&dialler, &three, 7, (struct purpose){.kind = kind}, true, nonces[0]);
    handshake_accept(&acceptor, &seven, true);
    feed(&acceptor, dialler.output, dialler.output_size);
    handshake_refer(&acceptor, referral, nonces[1]);
    carry(&acceptor, &dialler, &flip);
}

TEST(a_referral_is_secret_and_only_for_a_dialler_that_allows_it)
{
    refer(PURPOSE_REFERABLE, SIZE_MAX);
    assert_int_equal(dialler.state, HANDSHAKE_REFERRED);
    assert_memory_equal(handshake_referral(&dialler), referral, REFERRAL_SIZE);
    assert_null(memmem(acceptor.output, acceptor.output_size, "where", 5));

    refer(PURPOSE_FIRST, SIZE_MAX);
    assert_int_equal(dialler.status, HELLO_MALFORMED);
}

TEST(a_referral_that_is_changed_or_replayed_is_not_followed)
{
    for (size_t bit = 0; bit < 8 * (size_t)(GREETING_SIZE + SEALED_REFERRAL_SIZE); bit++) {
        refer(PURPOSE_REFERABLE, bit);
        assert_int_equal(dialler.state, HANDSHAKE_REFUSED);
    }
    handshake_dial(&dialler, &three, 7, (struct purpose){.kind = PURPOSE_REFERABLE}, true,
                   nonces[2]);
    feed(&dialler, acceptor.output, acceptor.output_size);
    assert_int_equal(dialler.state, HANDSHAKE_REFUSED);
}

TEST(its_own_hello_is_no_reply)
{
    size_t flip = SIZE_MAX;

    for (int rank = 0; rank <= HELLO_MALFORMED;
         rank++) { /* a rank sits where a reply's status does */
        handshake_dial(&dialler, &(struct identity){.rank = rank}, 9, bulk, false, nonces[0]);
        carry(&dialler, &dialler, &flip);
        assert_int_equal(dialler.status, HELLO_MALFORMED);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_succeeds_however_the_bytes_are_split),
        cmocka_unit_test(another_key_is_refused_and_gets_no_signature),
        cmocka_unit_test(a_refusal_carries_its_cause),
        cmocka_unit_test(another_version_is_told_ours_after_eight_bytes),
        cmocka_unit_test(a_join_by_allgather_names_both_releases),
        cmocka_unit_test(no_flipped_bit_gets_through),
        cmocka_unit_test(a_recording_of_either_side_gets_nowhere),
        cmocka_unit_test(a_referral_is_secret_and_only_for_a_dialler_that_allows_it),
        cmocka_unit_test(a_referral_that_is_changed_or_replayed_is_not_followed),
        cmocka_unit_test(its_own_hello_is_no_reply),
    };

    return secret_init() < 0 || cmocka_run_group_tests(tests, NULL, NULL);
}
