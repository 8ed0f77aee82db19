/* Other programs' datagrams, by source. They are timed by the kernel as they arrive, so a receiver
 * that is slow to read them sees no silence for that. */
#include "bench/feeds/feeds.h"

#include "common/common.h"
#include "mcast/group.h"

#include <stdlib.h>
#include <time.h>

/* Datagrams from further sources are only counted as foreign. */
enum { FEEDS_MAX = 256 };

struct feed {
    struct address source;
    struct mcast_feed row;
    double bytes;
    uint32_t drops; /* the socket's count at its last datagram */
    int64_t shown;
};

struct feeds {
    wu_group *group;
    int64_t began; /* by the clock of the kernel's timestamps */
    uint64_t received;
    ARRAY(struct feed) list;
};

static int64_t wall_clock(void)
{
    struct timespec time;

    clock_gettime(CLOCK_REALTIME, &time);
    return (int64_t)time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

static struct feed *find_or_add_feed(struct feeds *feeds, const struct address *source, double time)
{
    char text[ADDRESS_TEXT_MAX];

    array_each(feed, feeds->list)
        if (memcmp(&feed->source.any, &source->any, source->size) == 0)
            return feed;
    if (feeds->list.count == FEEDS_MAX)
        return NULL;
    struct feed *feed = ARRAY_ADD(feeds->list);
    *feed = (struct feed){.source = *source,
                          .row = {.source = keep_text(address_text(source, text)),
                                  .min_size = INT64_MAX,
                                  .first_heard_s = time,
                                  .last_heard_s = time}};
    return feed;
}

/* Records that nothing came from the feed's last datagram until `time`. */
static void add_gap(struct mcast_feed *row, double time)
{
    double gap = time - row->last_heard_s;

    row->silences += gap >= MCAST_SILENCE_SECONDS;
    if (gap > row->longest_silence_s) {
        row->longest_silence_s = gap;
        row->longest_silence_at_s = row->last_heard_s;
    }
}

static void take_datagram(void *arg, const struct mcast_packet *packet, size_t size)
{
    struct feeds *feeds = arg;
    int64_t arrived_at = packet->arrived_at ? packet->arrived_at : wall_clock();
    double time = fmax(0, (double)(arrived_at - feeds->began) / 1e9);
    struct feed *feed = packet->source ? find_or_add_feed(feeds, packet->source, time) : NULL;

    if (!feed)
        return;
    struct mcast_feed *row = &feed->row;
    if (packet->drops == feed->drops) /* or else this host may have made the gap */
        add_gap(row, time);
    feed->drops = packet->drops;
    feed->bytes += (double)size;
    feeds->received++;
    row->received++;
    row->last_heard_s = fmax(row->last_heard_s, time);
    row->min_size = earlier(row->min_size, (int64_t)size);
    row->max_size = later(row->max_size, (int64_t)size);
}

struct feeds *feeds_watch(wu_group *group)
{
    struct feeds *feeds = allocate(1, sizeof *feeds);

    *feeds = (struct feeds){.group = group, .began = wall_clock()};
    group->on_foreign = take_datagram;
    group->foreign_arg = feeds;
    return feeds;
}

uint64_t feeds_received(const struct feeds *feeds)
{
    return feeds->received;
}

void feeds_show_second(struct feeds *feeds, long second)
{
    array_each(feed, feeds->list) {
        if (feed->row.received > feed->shown)
            say("%5ld s: from %s got %lld", second, feed->row.source,
                (long long)(feed->row.received - feed->shown));
        feed->shown = feed->row.received;
    }
}

void feeds_finish(struct feeds *feeds, double empty_at, struct perf_result *perf)
{
    struct mcast_endpoint *endpoint = feeds->group->endpoint;
    uint32_t drops = endpoint->per_drop ? endpoint->transport->drops(endpoint) : 0;

    array_each(feed, feeds->list) {
        struct mcast_feed *row = &feed->row;
        double seconds = row->last_heard_s - row->first_heard_s;
        if (drops == feed->drops)
            add_gap(row, empty_at);
        row->mean_size = feed->bytes / (double)row->received;
        row->messages_per_s = seconds > 0 ? (double)(row->received - 1) / seconds : NAN;
        row->bytes_per_s = row->messages_per_s * row->mean_size;
        *ARRAY_ADD(perf->feeds) = *row;
    }
    perf->socket_drops = drops;
    feeds->group->on_foreign = NULL;
    free(feeds->list.all);
    free(feeds);
}
