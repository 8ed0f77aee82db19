/* The values that settings take, and the page that lists them. */
#include "net/interfaces.h"
#include "unit.h"
#include "util/clock.h"
#include "util/settings.h"
#include "util/text.h"

#include <stdio.h>

static struct settings settings;

#define LOAD(...) settings_load(&settings, (const char *const[]){__VA_ARGS__, NULL})

TEST(values_mean_what_they_say)
{
    assert_int_equal(
        LOAD("timeout=1.25", "join_timeout=.5", "transports=tcp, shm,tcp", "ports=7-9"), 0);
    assert_int_equal(settings.timeout, 1250 * MILLISECOND);
    assert_int_equal(settings.join_timeout, 500 * MILLISECOND);
    assert_int_equal(settings.peer_timeout, 30 * SECOND);
    assert_int_equal(settings.transport_count, 2);
    assert_int_equal(settings.transports[0], TRANSPORT_TCP);
    assert_true(settings.first_port == 7 && settings.last_port == 9);
}

TEST(near_misses_are_refused)
{
    static const char *const bad[] = {
        "timeout=0",
        "timeout=.",
        "timeout=1,5",
        "timeout=1e3",
        "timeout=99999999999999999999",
        "size=+2",
        "size=2 ",
        "size=0x2",
        "ports=9-7",
        "ports=7-",
        "root=::1:80",
        "root=[::1]",
        "root=host:0",
        "root=[host]:80",
        "transports=shm,",
        "interfaces=10.0.0.0/33",
        "interfaces=10.0.0/8",
        "interfaces=eth0,,eth1",
        "timeout",
        "=1",
    };

    for (size_t i = 0; i < COUNT_OF(bad); i++)
        if (LOAD(bad[i]) != -EINVAL)
            fail_msg("%s was accepted", bad[i]);
}

static bool accepts(const char *filter, const char *name, const char *address)
{
    struct interface interface = {0};

    text_copy(interface.name, sizeof interface.name, name);
    assert_true(address_from_text(address, 0, &interface.address));
    assert_true(!*filter || filter_is_valid(filter));
    return interfaces_filter_accepts(filter, &interface);
}

TEST(interfaces_are_chosen_by_name_or_subnet)
{
    assert_true(accepts("", "eth0", "10.1.2.3"));
    assert_true(accepts("ib0, eth*", "eth0", "10.1.2.3"));
    assert_false(accepts("eth1", "eth10", "10.1.2.3"));
    assert_true(accepts("10.1.0.0/22", "eth0", "10.1.3.255"));
    assert_false(accepts("10.1.0.0/22", "eth0", "10.1.4.0"));
    assert_false(accepts("0.0.0.0/0", "eth0", "fd00::1"));
    assert_true(accepts("fd00::/8", "eth0", "fd12::1"));
    assert_true(accepts("fe80::1%eth0", "eth0", "fe80::1"));
    assert_false(accepts("fe80::%eth1/64", "eth0", "fe80::1"));
    assert_false(filter_is_valid("10.1.2.3%eth0"));
    assert_false(accepts("eth*,^eth1", "eth1", "10.1.2.3"));
    assert_false(accepts("^docker0,lo", "lo", "127.0.0.1"));
    assert_true(accepts("^docker0,lo", "eth0", "10.1.2.3"));
}

TEST(the_page_has_the_table_of_the_code)
{
    static char page[32 * KIB];
    char row[1024];

    assert_true(text_read_file("docs/settings.md", page, sizeof page) > 0);
    for (size_t i = 0; i < setting_count; i++) {
        const struct setting *setting = &setting_table[i];
        snprintf(row, sizeof row, "| `%s` | %s | %s | %s |", setting->name, setting->meaning,
                 setting->choices, setting->fallback);
        if (!strstr(page, row))
            fail_msg("docs/settings.md lacks this row:\n%s", row);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_mean_what_they_say),
        cmocka_unit_test(near_misses_are_refused),
        cmocka_unit_test(interfaces_are_chosen_by_name_or_subnet),
        cmocka_unit_test(the_page_has_the_table_of_the_code),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
