/* Uses only the exchange, to set up a transport of its own: each rank publishes the address of a
 * UDP socket on loopback, and greets the next rank there. Try: wireup run -n 4 ./exchange */
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <wireup/wireup.h>

static void check(ssize_t rc)
{
    if (rc < 0) {
        fprintf(stderr, "exchange: %s\n", wu_error());
        exit(1);
    }
}

static void check_system(ssize_t rc)
{
    if (rc < 0) {
        perror("exchange");
        exit(1);
    }
}

int main(void)
{
    struct sockaddr_in mine = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr_in next;
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    check_system(fd);
    check_system(bind(fd, (struct sockaddr *)&mine, sizeof mine));
    check_system(getsockname(fd, (struct sockaddr *)&mine, &(socklen_t){sizeof mine}));

    wu_job *job;
    check(wu_join(NULL, &job));
    int rank = wu_rank(job), size = wu_size(job), sender;
    check(wu_publish(job, WU_SCOPE_HOST, "address", &mine, sizeof mine));
    check(wu_fence(job));
    check(wu_lookup(job, (rank + 1) % size, "address", &next, sizeof next));
    check(wu_leave(job));

    check_system(sendto(fd, &rank, sizeof rank, 0, (struct sockaddr *)&next, sizeof next));
    check_system(recv(fd, &sender, sizeof sender, 0));
    printf("rank %d was greeted by rank %d\n", rank, sender);
    return 0;
}
