/* Makes the rows of `perf`. */
#include "result/perf.h"

#include <stdlib.h>

struct perf_row *perf_add_row(struct perf_rows *rows, int from, int to, size_t size,
                              const char *transport)
{
    struct perf_row *row = ARRAY_ADD(*rows);

    *row = (struct perf_row){from, to, (int64_t)size, NONE, .transport = keep_text(transport)};
    row->bytes_per_s = row->messages_per_s = NAN;
    row->median_us = row->mean_us = row->p99_us = row->p999_us = row->min_us = row->max_us = NAN;
    return row;
}

void perf_row_set_rate(struct perf_row *row, int64_t messages, double seconds)
{
    row->messages = messages;
    row->messages_per_s = (double)messages / seconds;
    row->bytes_per_s = row->messages_per_s * (double)row->size;
}

struct mcast_row *mcast_add_row(struct mcast_rows *rows, int from, int to, size_t size,
                                const char *transport)
{
    struct mcast_row *row = ARRAY_ADD(*rows);

    *row = (struct mcast_row){from, to, (int64_t)size, .transport = keep_text(transport)};
    row->sent = row->received = row->duplicated = row->reordered = row->corrupt = NONE;
    row->lost = row->host_drops = row->lost_at_end = NONE;
    row->bytes_per_s = row->messages_per_s = row->median_us = row->sent_per_s = NAN;
    row->first_loss_s = row->longest_gap_s = row->last_heard_s = NAN;
    return row;
}

void mcast_rows_free(struct mcast_rows *rows)
{
    array_each(row, *rows)
        free(row->intervals.all);
    free(rows->all);
    *rows = (struct mcast_rows){0};
}

static bool has_receiver(const void *row)
{
    return ((const struct mcast_row *)row)->to != NONE;
}

static bool was_probed(const void *row)
{
    return ((const struct mcast_row *)row)->probed;
}

static const struct field interval_fields[] = {
    FIELD(struct mcast_interval, at_s),
    FIELD(struct mcast_interval, received),
    FIELD(struct mcast_interval, lost),
    {0},
};

const struct field mcast_row_fields[] = {
    FIELD(struct mcast_row, from),
    FIELD(struct mcast_row, to),
    FIELD(struct mcast_row, size),
    FIELD(struct mcast_row, transport),
    FIELD(struct mcast_row, sent),
    FIELD(struct mcast_row, received),
    FIELD(struct mcast_row, lost),
    FIELD(struct mcast_row, host_drops),
    FIELD(struct mcast_row, duplicated),
    FIELD(struct mcast_row, reordered),
    FIELD(struct mcast_row, corrupt),
    FIELD(struct mcast_row, bytes_per_s),
    FIELD(struct mcast_row, messages_per_s),
    FIELD(struct mcast_row, median_us),
    FIELD(struct mcast_row, first_loss_s, .only_if = has_receiver),
    FIELD(struct mcast_row, longest_gap_s, .only_if = has_receiver),
    FIELD(struct mcast_row, last_heard_s, .only_if = has_receiver),
    FIELD(struct mcast_row, lost_at_end, .only_if = has_receiver),
    FIELD_RECORDS(struct mcast_row, intervals, interval_fields, .only_if = has_receiver),
    FIELD(struct mcast_row, reachable, .only_if = was_probed),
    FIELD(struct mcast_row, sent_per_s, .optional = true),
    {0},
};
