/* Ranks on a kernel that lacks newer features. */
#include "support/case.h"

static bool has_mapped_a_region(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    bool found = false;
    char line[1024];

    CHECK(maps);
    while (fgets(line, sizeof line, maps))
        found |= strstr(line, "wireup-region") != NULL;
    fclose(maps);
    return found;
}

/* Rank 1 owns it. Without the seal, a rank that was given the memory could write to it. */
CASE(get_from_a_region_that_is_not_shared, .ranks = 2)
{
    char key[512], *buffer = buffer_new(LARGE);
    wu_region *region;
    wu_remote *remote;
    wu_request *request;
    wu_status status;

    if (me == 1) {
        OK(wu_region_alloc(job, LARGE, WU_REMOTE_READ, &region));
        payload_fill(wu_region_memory(region), LARGE, 1);
        OK(wu_send(job, 0, 1, key, (size_t)wu_region_key(region, key, sizeof key)));
    } else {
        OK(wu_recv(job, 1, 1, key, sizeof key, &status));
        OK(wu_remote_open(job, key, status.size, &remote));
        OK(outcome(wu_get(remote, 0, buffer, LARGE, &request), &request));
        payload_check(buffer, LARGE, 1);
        EQUAL(outcome(wu_put(remote, 0, buffer, 1, &request), &request), -EACCES);
    }
    OK(wu_barrier(job));
    EQUAL(has_mapped_a_region(), me == 1);
    buffer_free(buffer, LARGE);
}
