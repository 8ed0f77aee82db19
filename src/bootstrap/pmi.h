/* A client of the PMI-1 wire protocol: lines of key=value, one request and then one reply. */
#ifndef WIREUP_BOOTSTRAP_PMI_H
#define WIREUP_BOOTSTRAP_PMI_H

#include "util/codec.h"

enum { PMI_LINE_MAX = 1024, PMI_NAME_MAX = 257 };

struct pmi {
    int fd;
    int64_t deadline;
    int rank, size; /* given in PMI_PORT's greeting; otherwise left alone */
    size_t value_max;
    char kvs_name[PMI_NAME_MAX];
    char line[2 * PMI_LINE_MAX]; /* the last reply */
};

/* Set `deadline`. Takes over the socket that `variable` gives, which is PMI_FD or PMI_PORT: under
 * nested launchers both may be set. */
int pmi_open(struct pmi *pmi, const char *variable);

/* After this the launcher lets the process live and end as it likes. After a failure, leave the
 * socket open instead: Hydra kills the job as it closes, before anyone has printed why. If this
 * call fails, it leaves the socket open too. */
void pmi_finalize(struct pmi *pmi);

/* Any bytes, under a short key. Others can get them after the barrier. */
int pmi_put(struct pmi *pmi, const char *key, struct reader bytes);
int pmi_barrier(struct pmi *pmi);
int pmi_get(struct pmi *pmi, const char *key, struct writer *bytes);

/* Copies a field of a reply. False if it is not there. */
bool pmi_field(const char *line, const char *name, char *value, size_t capacity);

#endif
