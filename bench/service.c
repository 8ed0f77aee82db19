/* Both ends of the benchmarks in service.py: requests and replies of 64 bytes, on wireup, on ZeroMQ
 * and on a bare Unix socket. A server runs until it is killed. A client prints microseconds. */
#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <wireup/wireup.h>
#include <zmq.h>

#include "yardstick.h"

enum { SIZE = 64, BATCH = 50, BATCHES_MAX = 1 << 16 };
#define SECONDS 0.5

static char message[SIZE];
static const char *address;
static wu_job *job;

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median of many short batches, so that a pause of the machine does not count. */
static double microseconds_for(void (*turn)(void *), void *arg)
{
    static double times[BATCHES_MAX];
    int count = 0;

    for (double end = now() + SECONDS; count < BATCHES_MAX && now() < end; count++) {
        double start = now();
        for (int i = 0; i < BATCH; i++)
            turn(arg);
        times[count] = (now() - start) / BATCH * 1e6;
    }
    qsort(times, (size_t)count, sizeof *times, compare);
    return times[count / 2];
}

/* ---- wireup ---- */

static int check(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "%s\n", wu_error());
        exit(1);
    }
    return rc;
}

enum event { ACCEPTED, REQUESTED, DEPARTED };
static char events[3];

static void expect(enum event event, int rank)
{
    wu_request *request;

    check(event == ACCEPTED    ? wu_accept(job, &request)
          : event == REQUESTED ? wu_irecv(job, WU_ANY_RANK, 0, message, SIZE, &request)
                               : wu_watch(job, rank, &request));
    wu_detach(request, &events[event]);
}

static void wireup_serve(void)
{
    check(wu_join(NULL, &job));
    check(wu_listen(job, address));
    expect(ACCEPTED, 0);
    expect(REQUESTED, 0);
    for (wu_status status;;) {
        if (!check(wu_poll(job, &status, 1, WU_FOREVER)))
            continue;
        if (status.context == &events[REQUESTED]) {
            check(wu_send(job, status.rank, 0, message, SIZE));
            expect(REQUESTED, 0);
        } else if (status.context == &events[ACCEPTED]) {
            expect(DEPARTED, status.rank);
            expect(ACCEPTED, 0);
        } else {
            check(wu_forget(job, status.rank));
        }
    }
}

static int attach(void)
{
    wu_request *request;
    wu_status status;

    if (!job)
        check(wu_join(NULL, &job));
    check(wu_attach(job, address, &request));
    check(wu_wait(&request, &status, WU_FOREVER));
    return status.rank;
}

static void wireup_request(void *server)
{
    check(wu_send(job, *(int *)server, 0, message, SIZE));
    check(wu_recv(job, *(int *)server, 0, message, SIZE, NULL));
}

static void wireup_visit(void *arg)
{
    int server = attach();

    (void)arg;
    wireup_request(&server);
    check(wu_forget(job, server));
}

/* Starts processes that each attach, make one request, and then stay. Returns once all have. */
static void start_crowd(int count)
{
    int done[2];
    char byte = 0;

    if (pipe(done) < 0)
        die("pipe");
    for (int i = 0; i < count; i++) {
        pid_t pid = fork();
        if (pid == 0) {
            int server = attach();
            wireup_request(&server);
            if (write(done[1], &byte, 1) == 1)
                pause();
            _exit(1);
        }
        if (pid < 0 || read(done[0], &byte, 1) != 1)
            die("a client");
    }
}

/* ---- ZeroMQ ---- */

static void zmq_serve(void)
{
    void *socket = zmq_socket(zmq_ctx_new(), ZMQ_REP);

    if (zmq_bind(socket, address) < 0)
        die("zmq_bind");
    while (zmq_recv(socket, message, SIZE, 0) == SIZE && zmq_send(socket, message, SIZE, 0) == SIZE)
        continue;
    die("zmq_recv");
}

static void zmq_request(void *socket)
{
    if (zmq_send(socket, message, SIZE, 0) != SIZE || zmq_recv(socket, message, SIZE, 0) != SIZE)
        die("zmq_send");
}

static double zmq_requests(void)
{
    void *socket = zmq_socket(zmq_ctx_new(), ZMQ_REQ);

    if (zmq_connect(socket, address) < 0)
        die("zmq_connect");
    zmq_request(socket);
    return microseconds_for(zmq_request, socket);
}

/* ---- A bare Unix socket, with a connection for each request ---- */

static struct sockaddr_un bare_address = {.sun_family = AF_UNIX};

static void bare_serve(void)
{
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);

    if (bind(listener, (struct sockaddr *)&bare_address, sizeof bare_address) < 0 ||
        listen(listener, SOMAXCONN) < 0)
        die("listen");
    for (int fd; (fd = accept(listener, NULL, NULL)) >= 0; close(fd))
        if (read(fd, message, SIZE) != SIZE || write(fd, message, SIZE) != SIZE)
            die("a request");
}

static void bare_visit(void *arg)
{
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);

    (void)arg;
    while (connect(fd, (struct sockaddr *)&bare_address, sizeof bare_address) < 0)
        if (errno != ENOENT && errno != ECONNREFUSED) /* the server is still starting */
            die("connect");
    if (write(fd, message, SIZE) != SIZE || read(fd, message, SIZE) != SIZE)
        die("a request");
    close(fd);
}

int main(int argc, char **argv)
{
    const char *part = argc > 2 ? argv[1] : "";

    address = argv[argc > 2 ? 2 : 0];
    snprintf(bare_address.sun_path, sizeof bare_address.sun_path, "%s", address);
    if (strcmp(part, "wireup-serve") == 0)
        wireup_serve();
    else if (strcmp(part, "zmq-serve") == 0)
        zmq_serve();
    else if (strcmp(part, "bare-serve") == 0)
        bare_serve();
    else if (strcmp(part, "wireup-requests") == 0)
        printf("%.3f\n", microseconds_for(wireup_request, &(int){attach()}));
    else if (strcmp(part, "zmq-requests") == 0)
        printf("%.3f\n", zmq_requests());
    else if (strcmp(part, "wireup-visits") == 0)
        printf("%.3f\n", microseconds_for(wireup_visit, NULL));
    else if (strcmp(part, "bare-visits") == 0)
        printf("%.3f\n", microseconds_for(bare_visit, NULL));
    else if (strcmp(part, "wireup-crowd") == 0 && argc > 3)
        start_crowd((int)strtol(argv[3], NULL, 10));
    else
        return fprintf(stderr, "usage: %s PART ADDRESS [CLIENTS]\n", argv[0]), 2;
    return 0;
}
