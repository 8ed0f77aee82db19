/* The forms of a group's address. */
#include "net/group_address.h"
#include "unit.h"

TEST(every_form_is_read)
{
    static const char *const forms[][2] = {
        {"239.1.2.3", "239.1.2.3"},
        {"224.0.0.251:5353", "224.0.0.251:5353"},
        {"::ffff:239.1.2.3", "239.1.2.3"},
        {"ff15::77", "ff15::77"},
        {"ff02::77%eth0", "ff02::77%eth0"},
        {"[ff02::77%eth0]:9", "[ff02::77%eth0]:9"},
        {"[FF15::77]:9", "[ff15::77]:9"},
        {"ff12:401b:ffff:0000:0000:0000:ffff:ffff", "ff12:401b:ffff::ffff:ffff"},
        {"0xff12401bffff0000 : 0x00000000ffffffff", "ff12:401b:ffff::ffff:ffff"},
        {"255:1:0:0:0:2:201:133:0:0:0:0:0:0:0:0", "ff01:0:2:c985::"},
        {"0xff:0x12:0:0:0:0:0:0:0:0:0:0:0:0:0:0x10", "ff12::10"},
        {"ff:12:40:1b:00:00:00:00:00:00:00:00:00:00:00:10", "ff12:401b::10"},
    };
    struct group_address group;
    char text[ADDRESS_TEXT_MAX];

    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        assert_int_equal(group_address_parse(forms[i][0], &group), 0);
        assert_string_equal(group_address_text(&group, text), forms[i][1]);
    }
}

TEST(what_is_no_group_is_refused)
{
    static const char *const unicast[] = {"10.1.2.3", "240.0.0.1", "fe80::1",
                                          "::", "254:1:0:0:0:0:0:0:0:0:0:0:0:0:0:1"};
    static const char *const malformed[] = {"",
                                            "239.1.2",
                                            "239.1.2.3%eth0",
                                            "ff02::77%",
                                            "239.1.2.3:0",
                                            "ff12::1::2",
                                            "/tmp/x",
                                            "example:80",
                                            "0xff12401bffff0000",
                                            "255:1:0:0:0:0:0:0:0:0:0:0:0:0:1",
                                            "255:1:0:0:0:0:0:0:0:0:0:0:0:0:0:0:1",
                                            "255:256:0:0:0:0:0:0:0:0:0:0:0:0:0:1",
                                            "255:-0:0:0:0:0:0:0:0:0:0:0:0:0:0:1",
                                            "255::0:0:0:0:0:0:0:0:0:0:0:0:0:1"};
    struct group_address group;

    for (size_t i = 0; i < COUNT_OF(unicast); i++) {
        assert_int_equal(group_address_parse(unicast[i], &group), -EINVAL);
        EXPECT_TEXT("not a multicast address");
    }
    for (size_t i = 0; i < COUNT_OF(malformed); i++) {
        assert_int_equal(group_address_parse(malformed[i], &group), -EINVAL);
        EXPECT_TEXT("neither an IP group nor an MGID");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_is_read),
        cmocka_unit_test(what_is_no_group_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
