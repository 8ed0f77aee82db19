/* The command's tables of fields, its wire encoding and its set of strings. */
#include "common/record.h"
#include "unit.h"

#include <string.h>

struct test_item {
    const char *name;
    float weight;
};

struct test_message {
    bool flag;
    int small;
    int64_t large;
    uint64_t bits;
    double real;
    const char *text, *no_text;
    struct bytes bytes;
    ARRAY(int) numbers;
    ARRAY(struct test_item) items;
};

static const struct field item_fields[] = {
    FIELD(struct test_item, name), FIELD(struct test_item, weight), {0}};

static const struct field message_fields[] = {
    FIELD(struct test_message, flag),
    FIELD(struct test_message, small),
    FIELD(struct test_message, large),
    FIELD(struct test_message, bits),
    FIELD(struct test_message, real),
    FIELD(struct test_message, text),
    FIELD(struct test_message, no_text),
    FIELD(struct test_message, bytes),
    FIELD_ARRAY(struct test_message, numbers),
    FIELD_RECORDS(struct test_message, items, item_fields),
    {0}};

static struct any_array encode_example(void)
{
    struct test_message sent = {
        true, NONE, INT64_MIN, UINT64_MAX, NAN, "", .bytes = {3, {0, 255, 7}}};
    struct any_array bytes = {0};

    for (int i = 0; i < 100; i++)
        *ARRAY_ADD(sent.numbers) = 1000 * (i - 50);
    *ARRAY_ADD(sent.items) = (struct test_item){"eth0", 0.1F};
    record_encode(message_fields, &sent, &bytes);
    record_free(message_fields, &sent);
    return bytes;
}

TEST(every_value_arrives_as_it_was_sent)
{
    struct any_array bytes = encode_example();
    struct test_message got;

    EXPECT(record_decode(message_fields, &got, bytes.all, bytes.count));
    EXPECT(got.flag && got.small == NONE && got.large == INT64_MIN && got.bits == UINT64_MAX);
    EXPECT(isnan(got.real) && got.text && !*got.text && !got.no_text);
    EXPECT(got.bytes.size == 3 && memcmp(got.bytes.data, "\0\377\7", 3) == 0);
    EXPECT(got.numbers.count == 100 && got.numbers.all[0] == -50000 &&
           got.numbers.all[99] == 49000);
    EXPECT(got.items.count == 1 && got.items.all->name == keep_text("eth0") &&
           got.items.all->weight == 0.1F);
    record_free(message_fields, &got);
    free(bytes.all);
}

TEST(damage_a_cut_and_another_table_are_refused)
{
    struct any_array bytes = encode_example();
    struct test_message got;

    for (size_t at = 0; at < bytes.count; at++) {
        EXPECT(!record_decode(message_fields, &got, bytes.all, at));
        bytes.all[at] ^= 1;
        EXPECT(!record_decode(message_fields, &got, bytes.all, bytes.count));
        bytes.all[at] ^= 1;
    }
    EXPECT(!record_decode(item_fields, &(struct test_item){0}, bytes.all, bytes.count));
    free(bytes.all);
}

TEST(strings_keep_their_numbers_as_the_set_grows)
{
    struct string_set set = {0};

    EXPECT(string_set_find(&set, "0") < 0);
    for (int i = 0; i < 2000; i++)
        EXPECT(string_set_add(&set, keep_format("%d", i % 1000)) == i % 1000);
    EXPECT(string_set_find(&set, "999") == 999 && string_set_find(&set, "1000") < 0);
    string_set_free(&set);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_value_arrives_as_it_was_sent),
        cmocka_unit_test(damage_a_cut_and_another_table_are_refused),
        cmocka_unit_test(strings_keep_their_numbers_as_the_set_grows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
