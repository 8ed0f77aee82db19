/* An event builder. Every rank holds a fragment of each event, and the ranks take turns to collect
 * all the fragments of one. Try: wireup run -n 4 ./event_builder */
#include <stdio.h>
#include <stdlib.h>
#include <wireup/wireup.h>

enum { EVENTS = 12, SAMPLES_MAX = 100000 };

struct header {
    uint32_t event, source, sample_count;
};

struct fragment {
    struct header header;
    uint16_t *samples;
    wu_request *send;
};

static void check(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "event_builder: %s\n", wu_error());
        exit(1);
    }
}

/* Stands for a detector's readout, which leaves the samples in memory of its own. */
static void read_out(struct fragment *fragment, uint32_t event, uint32_t source)
{
    uint32_t count = 1 + (event * 7919 + source * 104729) % SAMPLES_MAX;

    fragment->header = (struct header){event, source, count};
    fragment->samples = malloc(count * sizeof *fragment->samples);
    if (!fragment->samples)
        abort();
    for (uint32_t i = 0; i < count; i++)
        fragment->samples[i] = (uint16_t)(event + source + i);
}

/* The header and the samples go as one message, from where they lie. The tag names the event. */
static void send_fragment(wu_job *job, struct fragment *fragment)
{
    struct header *header = &fragment->header;
    struct iovec parts[] = {{header, sizeof *header},
                            {fragment->samples, header->sample_count * sizeof *fragment->samples}};

    check(wu_isendv(job, (int)header->event % wu_size(job), header->event, parts, 2,
                    &fragment->send));
}

/* Stands for the analysis. Later fragments go on moving meanwhile, thanks to progress=thread. */
static int is_intact(const struct header *header)
{
    const uint16_t *samples = (const uint16_t *)(header + 1);

    for (uint32_t i = 0; i < header->sample_count; i++)
        if (samples[i] != (uint16_t)(header->event + header->source + i))
            return 0;
    return 1;
}

/* One fragment on its way in. Its size is not known in advance. */
struct slot {
    void *message;
    wu_request *receive;
};

static struct slot *expect_event(wu_job *job, int event)
{
    size_t limit = sizeof(struct header) + SAMPLES_MAX * sizeof(uint16_t);
    struct slot *slots = calloc((size_t)wu_size(job), sizeof *slots);

    if (!slots)
        abort();
    for (int source = 0; source < wu_size(job); source++)
        check(wu_irecv_alloc(job, source, event, limit, &slots[source].message,
                             &slots[source].receive));
    return slots;
}

static void build_event(wu_job *job, int event, struct slot *slots)
{
    int intact = 0;

    for (int source = 0; source < wu_size(job); source++) {
        check(wu_wait(&slots[source].receive, NULL, WU_FOREVER));
        intact += is_intact(slots[source].message);
        free(slots[source].message);
    }
    free(slots);
    printf("rank %d built event %d from %d fragments\n", wu_rank(job), event, intact);
}

int main(void)
{
    struct fragment fragments[EVENTS];
    struct slot *expected[EVENTS] = {NULL};
    wu_job *job;

    check(wu_join((const char *[]){"progress=thread", NULL}, &job));
    int rank = wu_rank(job), size = wu_size(job);

    for (int event = rank; event < EVENTS; event += size)
        expected[event] = expect_event(job, event);
    for (int event = 0; event < EVENTS; event++) {
        read_out(&fragments[event], (uint32_t)event, (uint32_t)rank);
        send_fragment(job, &fragments[event]);
    }
    for (int event = rank; event < EVENTS; event += size)
        build_event(job, event, expected[event]);
    for (int event = 0; event < EVENTS; event++) {
        check(wu_wait(&fragments[event].send, NULL, WU_FOREVER));
        free(fragments[event].samples);
    }
    check(wu_leave(job));
    return 0;
}
