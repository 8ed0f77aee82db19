/* Sends each line of its input to kv_server.c, and prints the reply. It gives up on a request after
 * a second, and attaches again when the server restarts. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wireup/wireup.h>

enum { DEADLINE_MS = 1000, REPLY_MAX = 1 << 20 };

static wu_job *job;

/* Gives -ECANCELED if the request takes too long. The server stays attached. */
static int finish(wu_request **request, wu_status *status)
{
    int rc = wu_wait(request, status, DEADLINE_MS);

    return rc == -ETIMEDOUT && wu_abort(*request) == 0 ? wu_wait(request, status, WU_FOREVER) : rc;
}

/* Each request has a tag of its own, so that a reply that comes too late is passed over. */
static int call(int server, int64_t tag, const char *line)
{
    static char reply[REPLY_MAX];
    wu_status status = {.tag = -1};
    wu_request *request;
    int rc = wu_isend(job, server, tag, line, strcspn(line, "\n"), &request);

    rc = rc ? rc : finish(&request, NULL);
    while (rc == 0 && status.tag != tag)
        if ((rc = wu_irecv(job, server, WU_ANY_TAG, reply, sizeof reply, &request)) == 0)
            rc = finish(&request, &status);
    if (rc == 0)
        printf("%.*s\n", (int)status.size, reply);
    return rc;
}

static int attach(const char *address)
{
    wu_request *request;
    wu_status status;

    if (wu_attach(job, address, &request) == 0 && wu_wait(&request, &status, WU_FOREVER) == 0)
        return status.rank;
    fprintf(stderr, "%s\n", wu_error());
    exit(1);
}

int main(int argc, char **argv)
{
    static char line[REPLY_MAX];

    if (argc != 2 || wu_join(NULL, &job) < 0)
        return fprintf(stderr, "%s\n", argc != 2 ? "usage: kv_client ADDRESS" : wu_error()), 1;
    int server = attach(argv[1]), rc;
    for (int64_t tag = 0; fgets(line, sizeof line, stdin); tag++) {
        while ((rc = call(server, tag, line)) == -ECONNRESET) {
            wu_forget(job, server);
            server = attach(argv[1]);
        }
        if (rc < 0)
            printf("(%s)\n", rc == -ECANCELED ? "no reply in time" : wu_error());
        fflush(stdout);
    }
    return wu_leave(job) < 0;
}
