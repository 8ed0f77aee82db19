/* Inner calls for the command's tests of a network. They are not part of the public API. */
#ifndef WIREUP_API_FRESH_PATH_H
#define WIREUP_API_FRESH_PATH_H

#include "util/util.h"

#include <wireup/wireup.h>

enum { FRESH_PATH_EXCHANGE_MAX = 1024 };

/* Gives `size` bytes to the other rank, and takes as many from it. Returns false if it cannot. */
typedef bool fresh_path_exchange(void *arg, const void *mine, void *theirs, size_t size);

/* Prepares a new path to `rank`, which must make the same call. The path shares no socket, queue
 * or failure with the job's own, and has its own `settings`, as for wu_join. It connects on first
 * use. The two ranks swap their new addresses through `exchange`, since no path between them may
 * work yet.
 *
 * *path takes the calls that a job does, and ends with wu_leave. Ranks keep their numbers in it,
 * and all but these two are absent. */
int fresh_path_open(wu_job *job, int rank, const char *const *settings,
                    fresh_path_exchange *exchange, void *arg, wu_job **path);

/* As paths=1 from now on, for a rank that learns its test only after the join. */
void job_stop_striping(wu_job *job);

struct peer_failure {
    const char *cause; /* without the names of the two ranks; NULL if the path has not failed */
    bool bad_setting;  /* a setting is to blame, and not the network */
};

/* Why the path to `rank` has failed. The text is valid until the job ends. */
struct peer_failure job_peer_failure(wu_job *job, int rank);

#endif
