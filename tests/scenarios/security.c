/* A job with something to lose, and a process of another job that holds the key of its region. */
#include <sys/prctl.h>

#include "support/case.h"

enum { REGION_SIZE = 100000, KEY_MAX = 256 };

static void save_key(wu_region *region)
{
    char key[KEY_MAX];
    FILE *file = fopen(numbered("region", me), "we");
    CHECK(file);
    EQUAL(fwrite(key, (size_t)wu_region_key(region, key, sizeof key), 1, file), 1);
    OK(fclose(file));
}

/* With the argument "connected" the pair has its segment meanwhile, and with "undumpable" the rank
 * shuts out its own user too. */
CASE(guard_a_region, .ranks = 2, .start = JOINED)
{
    wu_region *region;
    wu_status status;
    for (char **word = arguments; *word; word++)
        if (strcmp(*word, "undumpable") == 0)
            OK(prctl(PR_SET_DUMPABLE, 0, 0, 0, 0));
        else
            OK(wu_connect(job, 1 - me, WU_FOREVER));
    OK(wu_region_alloc(job, REGION_SIZE, WU_REMOTE_READ | WU_REMOTE_WRITE, &region));
    payload_fill(wu_region_memory(region), REGION_SIZE, 1);
    save_key(region);
    puts("ready");
    serve_until_mark("go");
    talk_with(1 - me);
    payload_check(wu_region_memory(region), REGION_SIZE, 1);
    EQUAL(wu_probe(job, WU_ANY_RANK, WU_ANY_TAG, &status, 0), -ETIMEDOUT);
}

/* The argument is the file that holds the key. */
CASE(open_a_foreign_region, .start = JOINED)
{
    char key[KEY_MAX];
    wu_remote *remote;
    FILE *file = fopen(arguments[0], "re");
    CHECK(file);
    size_t size = fread(key, 1, sizeof key, file);
    OK(fclose(file));
    CHECK(wu_remote_open(job, key, size, &remote) < 0);
    CONTAINS(wu_error(), "another job");
}
