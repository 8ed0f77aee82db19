/* Which ranks have joined, and the outcome of the join. */
#include "bootstrap/registry.h"

#include "util/clock.h"
#include "util/settings.h"
#include "util/text.h"

#include <stdlib.h>

void put_join_request(struct writer *writer, const struct join_request *request)
{
    put_number(writer, (uint32_t)request->rank, 4);
    put_number(writer, (uint32_t)request->size, 4);
    put_number(writer, (uint32_t)request->min_size, 4);
    put_number(writer, (uint32_t)request->slot, 4);
    put_number(writer, (uint64_t)(later(request->time_left, 0) / MILLISECOND), 5);
    put_number(writer, request->has_table, 1);
    put_bytes(writer, request->client_id, CLIENT_ID_SIZE);
    put_bytes(writer, request->key_fingerprint, SIGNATURE_SIZE);
    put_sized(writer, request->entry.at, request->entry.left, 2);
}

struct join_request get_join_request(struct reader *reader)
{
    struct join_request request;

    request.rank = get_int(reader);
    request.size = get_int(reader);
    request.min_size = get_int(reader);
    request.slot = get_int(reader);
    request.time_left = (int64_t)get_number(reader, 5) * MILLISECOND;
    request.has_table = get_number(reader, 1);
    get_bytes(reader, request.client_id, CLIENT_ID_SIZE);
    get_bytes(reader, request.key_fingerprint, SIGNATURE_SIZE);
    request.entry = get_sized(reader, 2);

    struct reader entry = request.entry;
    reader->bad |= !get_table_entry(&entry).peer_address.left || entry.bad || entry.left ||
                   (request.rank < 0 && request.rank != RANK_AUTO) || request.min_size < 0;
    return request;
}

int registry_open(struct rank_registry *registry, int size)
{
    *registry = (struct rank_registry){.deadline = NEVER};
    registry->slots = calloc((size_t)size, sizeof *registry->slots);
    registry->buckets = calloc((size_t)size, sizeof *registry->buckets);
    if (!registry->slots || !registry->buckets) {
        free(registry->slots);
        free(registry->buckets);
        *registry = (struct rank_registry){0};
        return fail_memory("the list of ranks");
    }
    for (int i = 0; i < size; i++)
        list_init(&registry->buckets[i]);
    registry->size = size;
    return 0;
}

static void clear_slot(struct rank_slot *slot)
{
    if (slot->entry)
        list_remove(&slot->in_bucket);
    free(slot->entry);
    *slot = (struct rank_slot){.ended = slot->ended};
}

void registry_reset(struct rank_registry *registry)
{
    for (int i = 0; i < registry->size; i++)
        clear_slot(&registry->slots[i]);
    table_free(&registry->table);
    error_clear(&registry->failure);
    registry->state = REGISTRY_GATHERING;
    registry->joined = registry->answered = registry->first_free = registry->min_size = 0;
    registry->deadline = NEVER;
}

void registry_close(struct rank_registry *registry)
{
    registry_reset(registry);
    for (int i = 0; i < registry->size; i++)
        free(registry->slots[i].ended);
    free(registry->slots);
    free(registry->buckets);
    *registry = (struct rank_registry){0};
}

static bool holds(const struct rank_slot *slot, const uint8_t client_id[CLIENT_ID_SIZE])
{
    return slot->entry && memcmp(slot->client_id, client_id, CLIENT_ID_SIZE) == 0;
}

/* Client ids are random, so they need no hashing. */
static struct list *bucket_of(const struct rank_registry *registry,
                              const uint8_t client_id[CLIENT_ID_SIZE])
{
    struct reader id = reader_on(client_id, CLIENT_ID_SIZE);

    return &registry->buckets[get_number(&id, 4) % (uint64_t)registry->size];
}

int registry_find(const struct rank_registry *registry, const uint8_t client_id[CLIENT_ID_SIZE],
                  int guess)
{
    if (guess >= 0 && guess < registry->size && holds(&registry->slots[guess], client_id))
        return guess;
    struct list *bucket = bucket_of(registry, client_id);
    list_each(node, bucket) {
        const struct rank_slot *slot = container_of(node, struct rank_slot, in_bucket);
        if (holds(slot, client_id))
            return (int)(slot - registry->slots);
    }
    return -1;
}

static int first_free_rank(struct rank_registry *registry)
{
    for (; registry->first_free < registry->size; registry->first_free++)
        if (!registry->slots[registry->first_free].entry &&
            !registry->slots[registry->first_free].ended)
            return registry->first_free;
    return fail(EADDRINUSE,
                "all %d ranks of the job are taken: start fewer processes, or raise size",
                registry->size);
}

static int choose_rank(struct rank_registry *registry, const struct join_request *request)
{
    if (request->size && request->size != registry->size)
        return fail(EINVAL, "this process has size=%d, but the root has size=%d: make them equal",
                    request->size, registry->size);
    if (request->rank >= registry->size)
        return fail(EINVAL,
                    "this process has rank=%d, but the root has size=%d: give it a lower rank, or "
                    "rank=auto",
                    request->rank, registry->size);
    if (request->rank == RANK_AUTO)
        return first_free_rank(registry);

    struct rank_slot *slot = &registry->slots[request->rank];
    if (slot->ended)
        return fail(EADDRINUSE, "the launcher has seen rank %d end: it %s", request->rank,
                    slot->ended);
    if (slot->entry && !slot->automatic)
        return fail(EADDRINUSE,
                    "rank %d is already taken by another process: give each of the %d its own "
                    "rank, or rank=auto",
                    request->rank, registry->size);
    int other = slot->entry ? first_free_rank(registry) : request->rank;
    if (other < 0)
        return other;
    if (other != request->rank) {
        list_remove(&slot->in_bucket);
        registry->slots[other] = *slot;
        list_append(bucket_of(registry, slot->client_id), &registry->slots[other].in_bucket);
        *slot = (struct rank_slot){0};
    }
    return request->rank;
}

int registry_add(struct rank_registry *registry, const struct join_request *request, int64_t now)
{
    int guess = request->rank >= 0 ? request->rank : request->slot;
    int rank = registry_find(registry, request->client_id, guess);

    if (rank >= 0)
        return rank;
    if (registry->state != REGISTRY_GATHERING || request->has_table)
        return -EAGAIN;
    uint8_t *entry = malloc(request->entry.left);
    rank = entry ? choose_rank(registry, request) : fail_memory("an address at the root");
    if (rank < 0) {
        free(entry);
        return rank;
    }
    struct rank_slot *slot = &registry->slots[rank];
    slot->entry = memcpy(entry, request->entry.at, request->entry.left);
    slot->entry_size = request->entry.left;
    slot->automatic = request->rank == RANK_AUTO;
    list_append(bucket_of(registry, request->client_id), &slot->in_bucket);
    memcpy(slot->client_id, request->client_id, CLIENT_ID_SIZE);
    memcpy(slot->key_fingerprint, request->key_fingerprint, SIGNATURE_SIZE);
    /* The first is rank 0 itself, unless the server is a launcher's. */
    if (registry->joined++ == 0)
        registry->min_size = request->min_size ? request->min_size : registry->size;
    registry->deadline = earlier(registry->deadline, now + request->time_left);
    return rank;
}

void registry_release(struct rank_registry *registry, int rank)
{
    struct rank_slot *slot = &registry->slots[rank];

    if (!slot->entry)
        return;
    if (registry->state != REGISTRY_GATHERING) {
        registry->answered += !slot->answered;
        slot->answered = true;
        return;
    }
    clear_slot(slot);
    registry->first_free = (int)earlier(registry->first_free, rank);
    if (--registry->joined == 0)
        registry->deadline = NEVER;
}

void registry_note_ended(struct rank_registry *registry, int rank, const char *how)
{
    struct rank_slot *slot = &registry->slots[rank];

    registry_release(registry, rank);
    if (!slot->ended && (slot->ended = strdup(how)) && registry->ended++ == 0)
        registry->first_ended = rank;
}

static bool is_missing(const void *registry, int rank)
{
    return !((const struct rank_registry *)registry)->slots[rank].entry;
}

static struct reader entry_of(const void *registry, int rank)
{
    const struct rank_slot *slot = &((const struct rank_registry *)registry)->slots[rank];

    return reader_on(slot->entry, slot->entry_size);
}

struct key_holders {
    const struct rank_registry *registry;
    const uint8_t *usual;
};

static bool has_other_key(const void *arg, int rank)
{
    const struct key_holders *holders = arg;
    const struct rank_slot *slot = &holders->registry->slots[rank];

    return slot->entry && memcmp(slot->key_fingerprint, holders->usual, SIGNATURE_SIZE) != 0;
}

/* A launcher admits ranks by its own secret, so their `key` settings are compared here. */
static int check_keys(const struct rank_registry *registry)
{
    struct key_holders holders = {.registry = registry};
    char ranks[ERROR_MAX / 2] = "";
    int votes = 0;

    for (int rank = registry->size - 1; rank >= 0; rank--) { /* a majority vote in one pass */
        if (is_missing(registry, rank))
            continue;
        if (votes == 0)
            holders.usual = registry->slots[rank].key_fingerprint;
        votes += has_other_key(&holders, rank) ? -1 : 1;
    }
    int count = text_append_ranks(ranks, sizeof ranks, registry->size, has_other_key, &holders);
    if (count == 0)
        return 0;
    return fail(EACCES, "the key of rank%s %s differs from the others': give all the same key",
                count > 1 ? "s" : "", ranks);
}

static int fail_naming_missing(const struct rank_registry *registry)
{
    char ranks[ERROR_MAX / 2] = "", need[48] = "";
    int count = text_append_ranks(ranks, sizeof ranks, registry->size, is_missing, registry);

    if (registry->min_size < registry->size)
        text_append(need, sizeof need, ", and min_size is %d", registry->min_size);
    /* Only the first rank to end is named, since later ones may have ended because of it. */
    if (registry->size - registry->ended < registry->min_size)
        return fail(ECONNRESET, "rank %d %s without joining: every rank must call wu_join%s",
                    registry->first_ended, registry->slots[registry->first_ended].ended, need);
    return fail(ETIMEDOUT,
                "missing rank%s %s: only %d of %d came within join_timeout%s. Check that all were "
                "started with the same settings, and that no firewall keeps them from the root, or "
                "raise join_timeout",
                count > 1 ? "s" : "", ranks, registry->joined, registry->size, need);
}

static void set_outcome(struct rank_registry *registry, int rc)
{
    registry->state = rc < 0 ? REGISTRY_FAILED : REGISTRY_COMPLETE;
    if (rc < 0)
        error_store(&registry->failure, rc);
}

void registry_adopt(struct rank_registry *registry, int error, struct reader body)
{
    uint8_t *bytes = error ? NULL : malloc(body.left + 1);
    char why[ERROR_MAX];

    text_from_bytes(why, sizeof why, body.at, error ? body.left : 0);
    if (bytes)
        set_outcome(registry, table_parse(&registry->table, memcpy(bytes, body.at, body.left),
                                          body.left, false));
    else
        set_outcome(registry, error ? fail(error, "%s", *why ? why : strerror(error))
                                    : fail_memory("the table of ranks"));
}

bool registry_decide(struct rank_registry *registry, int64_t now)
{
    int possible = registry->size - registry->ended;
    uint8_t job_id[JOB_ID_SIZE];

    if (registry->state != REGISTRY_GATHERING || registry->joined == 0 ||
        (registry->joined < possible && possible >= registry->min_size && now < registry->deadline))
        return false;
    int rc = registry->joined < registry->min_size ? fail_naming_missing(registry)
                                                   : check_keys(registry);
    secret_random(job_id, sizeof job_id);
    set_outcome(registry,
                rc < 0 ? rc
                       : table_build(&registry->table, job_id, registry->size, entry_of, registry));
    return true;
}
