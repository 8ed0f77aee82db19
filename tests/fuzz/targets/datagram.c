/* What anybody may send to a group: a standalone receiver of `perf mcast` hears it, and reports. */
#include "fake_mcast.h"

#include "multicast.h"
#include "output/formats.h"

static int64_t figure(const json_t *row, const char *name)
{
    int64_t value = json_integer_value(json_object_get(row, name));

    REQUIRE(value >= 0);
    return value;
}

TARGET(datagram)
{
    struct test_options options = {.multicast = {.group = {"239.1.2.3"}, .standalone = "receive"}};
    struct report report;
    const json_t *row;
    size_t index;

    fake_mcast_script(input, true);
    report_open(&report, "perf mcast", &mcast_layout);
    standalone_run(&options, &report);
    json_array_foreach(report.results, index, row)
    {
        REQUIRE(figure(row, "sent") - figure(row, "received") == figure(row, "lost"));
        REQUIRE(figure(row, "host_drops") <= figure(row, "lost"));
        REQUIRE(!figures_fault(row));
    }
    report_deliver(&report, NULL);
    json_write(stdout, &report, ABRIDGE_NEVER);
    report_close(&report);
}
