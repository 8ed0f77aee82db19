/* The job of one pair. */
#include "bench/matrix/trial.h"

#include <stdlib.h>
#include <string.h>

static json_t *as_hex(const unsigned char *bytes, size_t size)
{
    char *text = allocate(2 * size + 1, 1);

    for (size_t i = 0; i < size; i++) {
        text[2 * i] = "0123456789abcdef"[bytes[i] >> 4];
        text[2 * i + 1] = "0123456789abcdef"[bytes[i] & 15];
    }
    json_t *string = json_string(text);
    free(text);
    return string;
}

static bool from_hex(const json_t *string, unsigned char *bytes, size_t size)
{
    const char *text = json_string_value(string);

    if (!text || strlen(text) != 2 * size)
        return false;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (unsigned char)strtoul((char[]){text[2 * i], text[2 * i + 1], 0}, NULL, 16);
    return true;
}

static int gather(void *arg, const void *mine, size_t size, void *all)
{
    struct trial *trial = arg;
    unsigned char *parts = all;
    json_t *theirs = relay_swap(trial->relay, as_hex(mine, size), trial->seconds);
    bool whole = from_hex(theirs, parts + (size_t)trial->peer * size, size);

    memcpy(parts + (size_t)!trial->peer * size, mine, size);
    json_decref(theirs);
    return whole ? 0 : -1;
}

static char **lane_settings(const struct trial *trial)
{
    enum { MOST = 4 };
    char **settings = allocate(MOST + 1, sizeof *settings), **next = settings;

    /* Under connect=all, the join goes on to open the path. */
    *next++ = new_text("join_timeout=%.3f", trial->seconds);
    /* What one lane would warn of, all would, and the report says it once. */
    if (!getenv("WIREUP_LOG"))
        *next++ = new_text("log=error");
    if (trial->port) {
        *next++ = new_text("transports=%s", trial->rdma ? "verbs" : "tcp");
        *next = new_text("%s=%s", trial->rdma ? "device" : "interfaces", trial->port);
    }
    return settings;
}

int lane_open(struct trial *trial)
{
    struct coordinator *coordinator = trial->relay->coordinator;
    char **settings = lane_settings(trial);
    wu_job *job;

    /* The lower rank chooses the transport, as in the whole job. */
    trial->peer = trial->partner > coordinator->rank;
    int rc = wu_join_with((const char *const *)settings, !trial->peer, 2, gather, trial, &job);
    free_words(settings);
    /* The ports setting may leave no room for a second job. */
    trial->borrowed = rc == -EADDRINUSE && !trial->port;
    if (trial->borrowed)
        trial->peer = trial->partner;
    else if (rc < 0)
        return rc;
    trial->lane = (struct coordinator){.job = trial->borrowed ? coordinator->job : job,
                                       .limit = trial->seconds};
    return 0;
}

void lane_close(struct trial *trial)
{
    if (trial->borrowed || !trial->lane.job)
        return;
    /* Both have finished, so there is no need to wait for a goodbye to arrive. */
    wu_disconnect(trial->lane.job, trial->peer);
    wu_leave(trial->lane.job);
}
