/* Reading the replies of a PMI-1 launcher. */
#include "bootstrap/pmi.h"
#include "unit.h"

static char value[8];

static const char *field(const char *line, const char *name)
{
    return pmi_field(line, name, value, sizeof value) ? value : "(none)";
}

TEST(fields_come_in_any_order_with_any_spaces)
{
    assert_string_equal(field("cmd=get rc=0", "cmd"), "get");
    assert_string_equal(field("  rc=0   extra  cmd=get ", "cmd"), "get");
    assert_string_equal(field("cmd=get rc=-1", "rc"), "-1");
}

TEST(only_a_whole_name_matches)
{
    assert_string_equal(field("kvsname_max=256 my_kvsname=a kvsname=b", "kvsname"), "b");
    assert_string_equal(field("msg=rc=1 rc", "rc"), "(none)");
    assert_string_equal(field("r", "rc"), "(none)");
    assert_string_equal(field("", "rc"), "(none)");
}

TEST(a_value_may_be_empty_or_hold_an_equals_sign)
{
    assert_string_equal(field("value= rc=0", "value"), "");
    assert_string_equal(field("value=a=b", "value"), "a=b");
}

TEST(a_value_that_does_not_fit_is_not_passed_off_as_whole)
{
    assert_string_equal(field("value=1234567", "value"), "1234567");
    assert_string_equal(field("value=12345678", "value"), "(none)");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fields_come_in_any_order_with_any_spaces),
        cmocka_unit_test(only_a_whole_name_matches),
        cmocka_unit_test(a_value_may_be_empty_or_hold_an_equals_sign),
        cmocka_unit_test(a_value_that_does_not_fit_is_not_passed_off_as_whole),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
