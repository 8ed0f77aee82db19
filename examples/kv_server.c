/* A key-value server with worker threads, for kv_client.c.
 *
 * A request is "KEY" or "KEY VALUE". The reply has the request's tag, and the key's value. Each
 * client has one operation under way, so only one thread at a time works for it, and a client that
 * is slow holds up no other. */
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wireup/wireup.h>

enum { WORKERS = 4, REQUEST_MAX = 1 << 20 };

struct client {
    void *request; /* while it is being received */
    char *reply;   /* while it is being sent */
};

static wu_job *job;
static void *store; /* a tree of "KEY VALUE" texts */
static pthread_mutex_t store_lock = PTHREAD_MUTEX_INITIALIZER;

static int compare_keys(const void *a, const void *b)
{
    size_t a_size = strcspn(a, " "), b_size = strcspn(b, " ");

    return a_size == b_size ? memcmp(a, b, a_size) : a_size < b_size ? -1 : 1;
}

/* Returns the reply, or NULL when out of memory. */
static char *execute(const char *request, size_t size)
{
    char *text = strndup(request, size);

    if (!text)
        return NULL;
    pthread_mutex_lock(&store_lock);
    int is_put = strchr(text, ' ') != NULL;
    char **entry = is_put ? tsearch(text, &store, compare_keys) : tfind(text, &store, compare_keys);
    if (is_put && entry && *entry != text) {
        free(*entry);
        *entry = text;
    }
    char *reply = strdup(entry ? strchr(*entry, ' ') + 1 : "");
    pthread_mutex_unlock(&store_lock);
    if (!is_put || !entry)
        free(text);
    return reply;
}

/* Takes the client's next step, now that its last has ended. */
static void serve(struct client *client, const wu_status *ended)
{
    wu_request *next = NULL;
    void *request = client->request;

    free(client->reply);
    *client = (struct client){.reply = request ? execute(request, ended->size) : NULL};
    if (client->reply)
        wu_isend(job, ended->rank, ended->tag, client->reply, strlen(client->reply), &next);
    else if (!ended->error && !request)
        wu_irecv_alloc(job, ended->rank, WU_ANY_TAG, REQUEST_MAX, &client->request, &next);
    free(request);
    if (next) {
        wu_detach(next, client);
        return;
    }
    wu_forget(job, ended->rank); /* it has left, died or sent too much */
    free(client->reply);
    free(client);
}

static void *work(void *arg)
{
    for (wu_status ended;;)
        if (wu_poll(job, &ended, 1, WU_FOREVER) == 1)
            serve(ended.context, &ended);
    return arg;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    wu_request *request;
    wu_status accepted;

    if (argc != 2 || wu_join(NULL, &job) < 0 || wu_listen(job, argv[1]) < 0)
        return fprintf(stderr, "%s\n", argc != 2 ? "usage: kv_server ADDRESS" : wu_error()), 1;
    for (int i = 0; i < WORKERS; i++)
        if (pthread_create(&thread, NULL, work, NULL))
            return fprintf(stderr, "cannot start a thread\n"), 1;
    while (wu_accept(job, &request) == 0 && wu_wait(&request, &accepted, WU_FOREVER) == 0) {
        struct client *client = calloc(1, sizeof *client);
        if (client)
            serve(client, &accepted);
        else
            wu_forget(job, accepted.rank);
    }
    return fprintf(stderr, "%s\n", wu_error()), 1;
}
