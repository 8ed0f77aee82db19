/* The least that a join can cost a root whose address is all that the ranks know. For each of them,
 * rank 0 accepts, reads a hello, writes a referral and closes. It is one of scale.py's cases. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { PORT = 7000, HELLO_SIZE = 57, REPLY_SIZE = 137 };

static char bytes[REPLY_SIZE];

static long check(long rc)
{
    if (rc < 0) {
        perror("scale_bare");
        exit(1);
    }
    return rc;
}

static int open_socket(void)
{
    return (int)check(socket(AF_INET, SOCK_STREAM, 0));
}

static int number_in(const char *variable)
{
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

static double cpu_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void serve(const struct sockaddr_in *root, int callers)
{
    int listener = open_socket();

    check(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
    check(bind(listener, (const struct sockaddr *)root, sizeof *root));
    check(listen(listener, callers));
    while (callers--) {
        int fd = (int)check(accept(listener, NULL, NULL));
        check(recv(fd, bytes, HELLO_SIZE, MSG_WAITALL));
        check(send(fd, bytes, REPLY_SIZE, MSG_MORE)); /* in one packet with the FIN */
        close(fd);
    }
}

static void call(const struct sockaddr_in *root)
{
    int fd = open_socket();

    while (connect(fd, (const struct sockaddr *)root, sizeof *root) < 0) {
        check(errno == ECONNREFUSED ? 0 : -1);
        usleep(1000);
    }
    check(send(fd, bytes, HELLO_SIZE, 0));
    check(recv(fd, bytes, REPLY_SIZE, MSG_WAITALL));
}

int main(void)
{
    struct sockaddr_in root = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    int rank = number_in("WIREUP_RANK");
    int callers = number_in("WIREUP_SIZE") - 1;
    double start = cpu_seconds();

    inet_pton(AF_INET, "10.77.0.1", &root.sin_addr);
    if (rank == 0)
        serve(&root, callers);
    else
        call(&root);
    printf("rank=%d start.cpu=%.9f join.cpu=%.9f join.sent=%d join.received=%d\n", rank, start,
           cpu_seconds(), callers * REPLY_SIZE, callers * HELLO_SIZE);
    return 0;
}
