/* The group, the load and the results of `perf mcast`. */
#include "bench/perf/mcast_rows.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

enum { USUAL_SIZE = 1400 };

int mcast_open(wu_job *job, const struct test_options *options, const char *role, wu_group **group)
{
    const struct multicast_options *multicast = &options->multicast;
    char *settings[] = {new_text("role=%s", role),
                        new_text("address=%s", multicast->group.text),
                        new_text("transport=%s", multicast->transport ? multicast->transport : ""),
                        new_text("standalone=%s", multicast->standalone ? "yes" : "no"),
                        new_text("require=none"),
                        NULL};
    int rc = wu_group_open(job, (const char *const *)settings, group);

    for (char **each = settings; *each; each++)
        free(*each);
    return rc;
}

void mcast_refuse(struct report *report, int error)
{
    report_failure(report, error == -EINVAL ? STATUS_USAGE : STATUS_CANNOT_RUN, NULL, "%s",
                   wu_error());
}

struct sizes mcast_begin(struct report *report, wu_group *group, const struct test_options *options)
{
    size_t most = wu_group_max_size(group);
    struct sizes sizes = options->sizes;

    json_object_set_new(
        report->root, "group",
        json_pack("{so so so so sI}", "address", report_string(wu_group_info(group, "address")),
                  "transport", report_string(wu_group_info(group, "transport")), "reason",
                  report_string(wu_group_info(group, "reason")), "device",
                  report_string(wu_group_info(group, "device")), "max_size", (json_int_t)most));
    if (!sizes.count)
        return (struct sizes){1, {most < USUAL_SIZE ? most : USUAL_SIZE}};
    for (int i = 0; i < sizes.count; i++) {
        if (sizes.bytes[i] <= most)
            continue;
        report_failure(
            report, STATUS_USAGE,
            "Give -s at most that, or raise the MTU of every host and switch; for larger "
            "messages there is perf bcast.",
            "a datagram of %zu bytes cannot reach every member of %s over %s: the limit "
            "is %zu",
            sizes.bytes[i], wu_group_info(group, "address"), wu_group_info(group, "transport"),
            most);
        return (struct sizes){0};
    }
    return sizes;
}

struct mcast_load mcast_load_for(const struct test_options *options, size_t size, double usual)
{
    const struct multicast_options *multicast = &options->multicast;

    return (struct mcast_load){
        .size = size,
        .rate = multicast->rate / (multicast->rate_in_bytes ? fmax(1, (double)size) : 1),
        .count = (uint64_t)options->count,
        .duration = options->count || options->duration > 0 ? options->duration : usual};
}

json_t *mcast_row(wu_group *group, int from, int to, size_t size)
{
    return json_pack("{si so sI ss sn sn sn sn sn sn sn sn sn sn}", "from", from, "to",
                     to < 0 ? json_null() : json_integer(to), "size", (json_int_t)size, "transport",
                     wu_group_info(group, "transport"), "sent", "received", "lost", "host_drops",
                     "duplicated", "reordered", "corrupt", "bytes_per_s", "messages_per_s",
                     "median_us");
}

static json_t *milliseconds(double seconds)
{
    return json_real(round(seconds * 1e3) / 1e3);
}

void mcast_row_add_tally(json_t *row, const struct sequence_stats *tally, int64_t host_drops)
{
    json_t *intervals = json_array();

    for (int i = 0; i < tally->interval_count; i++)
        json_array_append_new(intervals,
                              json_pack("{so sI sI}", "at_s", milliseconds((i + 1) * tally->width),
                                        "received", (json_int_t)tally->intervals[i].received,
                                        "lost", (json_int_t)tally->intervals[i].lost));
    json_object_update_new(
        row, json_pack("{sI sI sI so sI sI sI so so so sI so}", "sent",
                       (json_int_t)(tally->next - tally->first), "received",
                       (json_int_t)tally->received, "lost", (json_int_t)tally->lost, "host_drops",
                       host_drops < 0 ? json_null() : json_integer(host_drops), "duplicated",
                       (json_int_t)tally->duplicated, "reordered", (json_int_t)tally->reordered,
                       "corrupt", (json_int_t)tally->corrupt, "first_loss_s",
                       tally->lost ? milliseconds(tally->lost_at) : json_null(), "longest_gap_s",
                       tally->lost ? milliseconds(tally->longest_gap) : json_null(), "last_heard_s",
                       tally->received ? milliseconds(tally->heard_at) : json_null(), "lost_at_end",
                       (json_int_t)tally->tail, "intervals", intervals));
}

void mcast_row_add_rate(json_t *row, uint64_t datagrams, double seconds)
{
    double rate = (double)datagrams / seconds;

    if (seconds > 0)
        json_object_update_new(row, json_pack("{sf sf}", "messages_per_s", rate, "bytes_per_s",
                                              rate * field_number(row, "size")));
}

int64_t mcast_host_drops(wu_group *group, int rank, const struct sequence_stats *tally,
                         int64_t *counted)
{
    int64_t total = wu_group_count(group, rank, "host_drops");

    if (total < 0)
        return total;
    /* The library places a gap only once a datagram has followed it. */
    if (wu_group_count(group, rank, "recent_drops") > 0)
        total += (int64_t)tally->tail;
    int64_t drops = total > *counted ? total - *counted : 0;
    *counted = total;
    return drops < (int64_t)tally->lost ? drops : (int64_t)tally->lost;
}
