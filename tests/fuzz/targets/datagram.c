/* What anybody may send to a group: a standalone receiver of `perf mcast` hears it, and reports. */
#include "fake_mcast.h"

#include "bench/perf/tests.h"
#include "output/output.h"

TARGET(datagram)
{
    struct test_options options = {.multicast = {.group = {"239.1.2.3"}, .standalone = "receive"}};
    struct result result = result_new("perf mcast");
    const struct mcast_rows *rows = &result.perf.mcast_rows;

    fake_mcast_script(input, true);
    mcast_standalone_run(&options, &result);
    for (size_t i = 0; i < rows->count; i++) {
        const struct mcast_row *row = &rows->all[i];
        REQUIRE(row->received >= 0 && row->lost >= 0 && row->sent - row->received == row->lost);
        REQUIRE(row->host_drops >= NONE && row->host_drops <= row->lost);
        REQUIRE(row->from > 0 && row->to == 0 && row->size >= 0);
        REQUIRE(isnan(row->bytes_per_s) || (row->bytes_per_s >= 0 && isfinite(row->bytes_per_s)));
    }
    result_output(&result, NULL);
    result_write_json(stdout, &result, ABRIDGE_NEVER);
    result_free(&result);
    forget_kept_texts();
}
