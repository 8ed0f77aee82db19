/* Which row of the table of providers a name gets. */
#include "ofi/cm/quirks.h"

#include "unit.h"

TEST(ofi_rxd_loses_writes_on_any_provider)
{
    static const char *const names[] = {"udp;ofi_rxd", "verbs;ofi_rxd", "usnic;ofi_rxd",
                                        "efa;OFI_RXD", "ofi_rxd"};

    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_true(quirks_of(names[i])->loses_writes);
    assert_true(quirks_of("udp;ofi_rxd")->is_software);
    assert_false(quirks_of("usnic;ofi_rxd")->is_software);
}

TEST(other_names_lose_none)
{
    assert_false(quirks_of("tcp;ofi_rxm")->loses_writes);
    assert_null(quirks_of("usnic;ofi_rxm")->name);
    assert_null(quirks_of("usnic;ofi_rxd2")->name);
    assert_null(quirks_of("usnic;tcp")->name);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(ofi_rxd_loses_writes_on_any_provider),
                                       cmocka_unit_test(other_names_lose_none)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
