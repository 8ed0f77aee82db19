/* A region's key, and a put and a get through it. The job has one rank, which owns the region. */
#include "fuzz.h"

#include "api/job.h"
#include "proto/region.h"

enum { REGION_SIZE = 100, OWNER_AT = 1 };

static void access_region(wu_remote *remote, bool puts, size_t offset, size_t size)
{
    uint8_t *buffer = calloc(1, size + 1);
    wu_request *request;

    if ((puts ? wu_put(remote, offset, buffer, size, &request)
              : wu_get(remote, offset, buffer, size, &request)) == 0)
        REQUIRE(wu_wait(&request, NULL, WU_FOREVER) < 0 || range_fits(offset, size, REGION_SIZE));
    free(buffer);
}

TARGET(region_key)
{
    unsigned flags = get_byte(&input), access = flags % 4, size = get_byte(&input);
    uint64_t offset = get_value(&input);
    uint8_t *key = copy_of(input), *memory = malloc(REGION_SIZE), own[REGION_KEY_SIZE];
    wu_job *job;
    wu_region *region;
    wu_remote *remote;

    REQUIRE(memory && wu_join((const char *[]){"boot=single", NULL}, &job) == 0);
    memset(memory, 1, REGION_SIZE);
    REQUIRE(wu_region_register(job, memory, REGION_SIZE, access, &region) == 0);
    region->key.secret = 0;
    region_key_write(&region->key, own);
    if (flags & 4 && input.left >= OWNER_AT + 8) /* no fuzzer would guess the incarnation */
        memcpy(key + OWNER_AT, own + OWNER_AT, 8);
    if (wu_remote_open(job, key, input.left, &remote) == 0) {
        access_region(remote, true, offset, size);
        access_region(remote, false, offset, size);
        wu_remote_close(remote);
    }
    REQUIRE(access & WU_REMOTE_WRITE || !memchr(memory, 0, REGION_SIZE));
    wu_leave(job);
    free(memory);
    free(key);
}
