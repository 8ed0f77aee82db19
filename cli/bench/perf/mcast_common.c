/* The group, the load and the rows of `perf mcast`. */
#include "bench/perf/mcast_common.h"

#include "analyze/perf.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

enum { USUAL_SIZE = 1400 };

/* Without --rate, all senders together keep within both of these. Any healthy link carries that,
 * and a switch that sends the group to every port harms nobody with it. */
#define USUAL_BYTES_PER_S (10e6 / 8)
#define USUAL_DATAGRAMS_PER_S 2000.0

int mcast_open(wu_job *job, const struct test_options *options, const char *role, wu_group **group)
{
    const struct multicast_options *multicast = &options->multicast;
    char *settings[] = {new_text("role=%s", role),
                        new_text("address=%s", multicast->group.text),
                        new_text("transport=%s", multicast->transport ? multicast->transport : ""),
                        new_text("standalone=%s", multicast->standalone ? "yes" : "no"),
                        new_text("source=%s", or_empty(multicast->source)),
                        new_text("require=none"),
                        NULL};
    int rc = wu_group_open(job, (const char *const *)settings, group);

    for (char **each = settings; *each; each++)
        free(*each);
    return rc;
}

void mcast_open_failed(struct result *result, int error)
{
    result_fail(result, error == -EINVAL ? STATUS_USAGE : STATUS_CANNOT_RUN, NULL, "%s",
                wu_error());
}

struct sizes mcast_begin(struct result *result, wu_group *group, const struct test_options *options)
{
    struct mcast_group_info *info = &result->perf.group;
    size_t most = wu_group_max_size(group);
    struct sizes sizes = options->sizes;

    *info = (struct mcast_group_info){.address = keep_text(wu_group_info(group, "address")),
                                      .transport = keep_text(wu_group_info(group, "transport")),
                                      .reason = keep_text(wu_group_info(group, "reason")),
                                      .device = keep_text(wu_group_info(group, "device")),
                                      .source = options->multicast.source,
                                      .max_size = (int64_t)most};
    if (!sizes.count)
        return (struct sizes){1, {most < USUAL_SIZE ? most : USUAL_SIZE}};
    for (int i = 0; i < sizes.count; i++) {
        if (sizes.bytes[i] <= most)
            continue;
        result_fail(result, STATUS_USAGE,
                    "Give -s at most that. For more, raise the MTU of every host and switch, or "
                    "use perf bcast.",
                    "a datagram of %zu bytes cannot reach every member of %s over %s: the limit "
                    "is %zu",
                    sizes.bytes[i], info->address, info->transport, most);
        return (struct sizes){0};
    }
    return sizes;
}

/* For each sender; 0 is flat out. */
static double datagrams_per_s(const struct test_options *options, size_t size)
{
    const struct multicast_options *multicast = &options->multicast;
    double bytes = fmax(1, (double)size);

    if (mcast_floods(options))
        return 0;
    if (multicast->rate > 0)
        return multicast->rate / (multicast->rate_in_bytes ? bytes : 1);
    return fmin(USUAL_BYTES_PER_S / bytes, USUAL_DATAGRAMS_PER_S) / fmax(1, multicast->senders);
}

struct mcast_load mcast_load_for(const struct test_options *options, size_t size, double usual)
{
    return (struct mcast_load){
        .size = size,
        .rate = datagrams_per_s(options, size),
        .count = (uint64_t)options->count,
        .duration = options->count || options->duration > 0 ? options->duration : usual};
}

/* How many of the run's losses were in this host, or NONE if the transport cannot tell. */
static int64_t host_drops(const struct sequence_stats *stats, wu_group *group, int sender,
                          int64_t *drops_before)
{
    int64_t total = wu_group_count(group, sender, "host_drops");

    if (total < 0)
        return NONE;
    /* The library blames the host for a gap only once a datagram has followed it. */
    if (wu_group_count(group, sender, "recent_drops") > 0)
        total += (int64_t)stats->tail;
    int64_t drops = total > *drops_before ? total - *drops_before : 0;
    *drops_before = total;
    return drops < (int64_t)stats->lost ? drops : (int64_t)stats->lost;
}

static double round_to_ms(double seconds)
{
    return round(seconds * 1e3) / 1e3;
}

void mcast_row_set_counts(struct mcast_row *row, const struct sequence_stats *stats,
                          wu_group *group, int sender, int64_t *drops_before)
{
    row->sent = (int64_t)(stats->next - stats->first);
    row->received = (int64_t)stats->received;
    row->lost = (int64_t)stats->lost;
    row->lost_at_end = (int64_t)stats->tail;
    row->host_drops = host_drops(stats, group, sender, drops_before);
    row->duplicated = (int64_t)stats->duplicated;
    row->reordered = (int64_t)stats->reordered;
    row->corrupt = (int64_t)stats->corrupt;
    row->first_loss_s = stats->lost ? round_to_ms(stats->lost_at) : NAN;
    row->longest_gap_s = stats->lost ? round_to_ms(stats->longest_gap) : NAN;
    row->last_heard_s = stats->received ? round_to_ms(stats->heard_at) : NAN;
    for (int i = 0; i < stats->interval_count; i++)
        *ARRAY_ADD(row->intervals) = (struct mcast_interval){round_to_ms((i + 1) * stats->width),
                                                             (int64_t)stats->intervals[i].received,
                                                             (int64_t)stats->intervals[i].lost};
}

void mcast_row_set_rate(struct mcast_row *row, uint64_t datagrams, double seconds)
{
    row->messages_per_s = seconds > 0 ? (double)datagrams / seconds : NAN;
    row->bytes_per_s = row->messages_per_s * (double)row->size;
}
