/* What the hardware and kernel allow with no library in the way. Prints as the yardstick does.
 *
 * usage: limits [-t] [-1] [-H] lat|bw slot|futex|ring|cma2|tcp|tls SIZE
 *        limits spawn N
 *   -t  the sender writes, and the receiver checks, every byte of every message
 *   -1  both processes on CPU 0 (default: CPUs 0 and 1)
 *   -H  on the test hosts h1 and h2 of sandbox.sh (default: over loopback)
 * tls needs -DWITH_TLS. That is a build of its own, since OpenSSL's mappings slow `spawn` down.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <linux/futex.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sampling.h"
#ifdef WITH_TLS
#include "bare_tls.h"
#endif

#define COUNTER _Alignas(128) _Atomic uint32_t

enum { PORT = 47001, CHUNK = 32768, CHUNKS = 8, DEADLINE_S = 20 };

/* One per process, in a memfd that the other process maps too. Only the owner writes. */
struct side {
    COUNTER posted; /* messages or ring chunks offered */
    COUNTER taken;  /* messages or ring chunks consumed */
    COUNTER pushed; /* halves written into the peer (cma2) */
    COUNTER acked;  /* windows received */
    COUNTER phase;  /* calls to agree() */
    double value[2];
    char *out, *in;
    _Alignas(4096) char ring[CHUNKS * CHUNK];
};

static struct side *me, *peer;
static int rank, touch, one_cpu, on_hosts, bad, window;
static int stream_fd, stream_flags;
static size_t size;
static pid_t peer_pid;
static uint32_t sent, received, acks;
static uint64_t seq;

static void publish(_Atomic uint32_t *c, uint32_t v)
{
    atomic_store_explicit(c, v, memory_order_release);
}
static int behind(_Atomic uint32_t *c, uint32_t v)
{
    return (int32_t)(atomic_load(c) - v) < 0;
}

static void await(_Atomic uint32_t *c, uint32_t v)
{
    while (behind(c, v))
        if (one_cpu)
            sched_yield();
}

/* A barrier that returns rank 0's value. */
static double agree(double value)
{
    uint32_t phase = me->phase + 1;
    me->value[phase & 1] = value;
    publish(&me->phase, phase);
    await(&peer->phase, phase);
    return (rank ? peer : me)->value[phase & 1];
}

/* ---- Ways to move one message; `at` is its offset in both sides' buffers. ---- */

/* Rank 0's `posted` is the single cache line that bounces; both ranks write it. */
static _Atomic uint32_t *line(void)
{
    return &(rank ? peer : me)->posted;
}
static void futex_send(size_t at)
{
    (void)at, publish(line(), ++sent);
    syscall(SYS_futex, line(), FUTEX_WAKE, 1, NULL, NULL, 0);
}

static void futex_recv(size_t at)
{
    (void)at, sent++;
    while (behind(line(), sent))
        syscall(SYS_futex, line(), FUTEX_WAIT, sent - 1, NULL, NULL, 0);
}

/* Up to 56 bytes, in the same cache line as the flag that announces them. */
struct slot {
    _Alignas(64) _Atomic uint32_t number;
    _Alignas(8) char data[56];
};

static struct slot *slot_of(struct side *s, uint32_t n)
{
    return (struct slot *)s->ring + n % WINDOW;
}

static void slot_send(size_t at)
{
    struct slot *s = slot_of(me, ++sent);
    memcpy(s->data, me->out + at, size);
    publish(&s->number, sent);
}

static void slot_recv(size_t at)
{
    struct slot *s = slot_of(peer, ++received);
    await(&s->number, received);
    memcpy(me->in + at, s->data, size);
}

static size_t piece(size_t done)
{
    return size - done < CHUNK ? size - done : CHUNK;
}

static void ring_send(size_t at)
{
    static uint32_t freed;
    for (size_t done = 0; done < size; done += CHUNK) {
        if (sent - freed == CHUNKS) {
            await(&peer->taken, freed + 1);
            freed = peer->taken;
        }
        memcpy(me->ring + sent % CHUNKS * CHUNK, me->out + at + done, piece(done));
        publish(&me->posted, ++sent);
    }
}

static void ring_recv(size_t at)
{
    static uint32_t offered;
    for (size_t done = 0; done < size; done += CHUNK) {
        if (received == offered) {
            await(&peer->posted, received + 1);
            offered = peer->posted;
        }
        memcpy(me->in + at + done, peer->ring + received % CHUNKS * CHUNK, piece(done));
        publish(&me->taken, ++received);
    }
}

/* Each end copies half. */
static void cma2_send(size_t at)
{
    size_t half = size / 2, n = size - half;
    struct iovec local = {me->out + at + half, n}, remote = {peer->in + at + half, n};
    publish(&me->posted, ++sent);
    if (process_vm_writev(peer_pid, &local, 1, &remote, 1, 0) != (ssize_t)n)
        die("process_vm_writev");
    publish(&me->pushed, sent);
}

static void cma2_recv(size_t at)
{
    struct iovec local = {me->in + at, size / 2}, remote = {peer->out + at, size / 2};
    await(&peer->posted, ++received);
    if (process_vm_readv(peer_pid, &local, 1, &remote, 1, 0) != (ssize_t)(size / 2))
        die("process_vm_readv");
    await(&peer->pushed, received);
}

static size_t progress(ssize_t n, const char *what)
{
    if (n == 0 || (n < 0 && errno != EAGAIN))
        die(what);
    return n < 0 ? 0 : (size_t)n;
}

static void stream_send(size_t at)
{
    for (size_t done = 0; done < size;)
        done += progress(send(stream_fd, me->out + at + done, size - done, stream_flags), "send");
}

static void stream_recv(size_t at)
{
    for (size_t done = 0; done < size;)
        done += progress(recv(stream_fd, me->in + at + done, size - done, stream_flags), "recv");
}

#ifdef WITH_TLS
static void tls_send(size_t at)
{
    tls_send_bytes(me->out + at, size);
}

static void tls_recv(size_t at)
{
    tls_recv_bytes(me->in + at, size);
}
#endif

static const struct method {
    const char *name;
    void (*send)(size_t), (*recv)(size_t);
} methods[] = {
    {"slot", slot_send, slot_recv},    {"futex", futex_send, futex_recv},
    {"ring", ring_send, ring_recv},    {"cma2", cma2_send, cma2_recv},
    {"tcp", stream_send, stream_recv},
#ifdef WITH_TLS
    {"tls", tls_send, tls_recv},
#endif
};
static const struct method *method;

/* ---- Timing, by the same rules as mpi_yardstick.c ---- */

static void send_one(size_t at)
{
    if (touch)
        fill(me->out + at, size, ++seq);
    method->send(at);
}

static void recv_one(size_t at)
{
    method->recv(at);
    if (touch)
        bad |= corrupt(me->in + at, size, ++seq);
}

static void lat_round(void)
{
    (rank ? recv_one : send_one)(0);
    (rank ? send_one : recv_one)(0);
}

static void bw_round(void)
{
    for (int i = 0; i < window; i++)
        (rank ? recv_one : send_one)(touch ? i * size : 0);
    if (rank)
        publish(&me->acked, ++acks);
    else
        await(&peer->acked, ++acks);
}

/* ---- Two processes that share nothing but a socket name ---- */

static int connect_pair(const void *addr, socklen_t len)
{
    int one = 1, family = ((const struct sockaddr *)addr)->sa_family;
    int s = socket(family, SOCK_STREAM, 0);

    if (rank == 1) {
        while (connect(s, addr, len))
            usleep(1000); /* until rank 0 listens, or the alarm */
        return s;
    }
    setsockopt(s, SOL_SOCKET, SO_REUSEADDR, &one, sizeof one);
    if (bind(s, addr, len) || listen(s, 1))
        die("listen");
    int c = accept(s, NULL, NULL);
    if (c < 0)
        die("accept");
    close(s);
    return c;
}

/* Sends `fd` to the peer and returns the one the peer sent. */
static int swap_fd(int sock, int fd)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    char byte = 0;
    struct iovec v = {&byte, 1};
    struct msghdr m = {
        .msg_iov = &v, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    struct cmsghdr *c = CMSG_FIRSTHDR(&m);

    *c = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(c), &fd, sizeof fd);
    if (sendmsg(sock, &m, 0) != 1 || recvmsg(sock, &m, 0) != 1 || !m.msg_controllen)
        die("SCM_RIGHTS");
    memcpy(&fd, CMSG_DATA(c), sizeof fd);
    return fd;
}

static struct side *map_side(int fd)
{
    void *p =
        mmap(NULL, sizeof(struct side), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
    if (p == MAP_FAILED)
        die("mmap");
    return p;
}

static void meet(pid_t job, size_t bytes)
{
    struct sockaddr_un addr = {.sun_family = AF_UNIX};
    struct ucred cred;
    socklen_t len = sizeof cred;

    snprintf(addr.sun_path + 1, sizeof addr.sun_path - 1, "limits.%d", job);
    int unix_fd = connect_pair(&addr, sizeof addr);
    if (getsockopt(unix_fd, SOL_SOCKET, SO_PEERCRED, &cred, &len))
        die("SO_PEERCRED");
    peer_pid = cred.pid;
    int memfd = memfd_create("limits", 0);
    if (memfd < 0 || ftruncate(memfd, sizeof *me))
        die("memfd");
    me = map_side(memfd);
    me->out = buffer(bytes);
    me->in = buffer(bytes);
    peer = map_side(swap_fd(unix_fd, memfd));
}

static int connect_stream(void)
{
    struct sockaddr_in addr = {.sin_family = AF_INET,
                               .sin_port = htons(PORT),
                               .sin_addr.s_addr = inet_addr(on_hosts ? "10.77.0.1" : "127.0.0.1")};
    int one = 1;

    if (on_hosts && setns(open(rank ? "/run/netns/h2" : "/run/netns/h1", O_RDONLY), CLONE_NEWNET))
        die("entering a test host");
    stream_fd = connect_pair(&addr, sizeof addr);
    setsockopt(stream_fd, IPPROTO_TCP, TCP_NODELAY, &one, sizeof one);
    return stream_fd;
}

static void transfer(const char *test, pid_t job)
{
    int is_bw = !strcmp(test, "bw");

    window = window_for(size, touch);
    meet(job, size * (touch && is_bw ? window : 1));
    if (method->send == stream_send)
        connect_stream();
#ifdef WITH_TLS
    if (method->send == tls_send)
        tls_start(connect_stream(), rank, size);
#endif
    stream_flags = one_cpu ? 0 : MSG_DONTWAIT;
    sample(&(struct work){test, size, touch, rank, is_bw ? window : 2, is_bw ? bw_round : lat_round,
                          agree});
}

static int reap(void)
{
    int status, failed = 0;
    while (wait(&status) > 0)
        failed |= status != 0;
    return failed;
}

static int run_pair(const char *test)
{
    pid_t job = getpid();
    cpu_set_t cpus;

    for (rank = 0; rank < 2; rank++) {
        if (fork())
            continue;
        alarm(DEADLINE_S);
        CPU_ZERO(&cpus);
        CPU_SET(one_cpu ? 0 : rank, &cpus);
        if (sched_setaffinity(0, sizeof cpus, &cpus))
            die("sched_setaffinity");
        transfer(test, job);
        exit(bad);
    }
    return reap();
}

static int spawn(int n)
{
    char *argv[] = {"/bin/true", NULL};
    double begin = now();

    for (int i = 0; i < n; i++)
        if (fork() == 0) {
            execv(argv[0], argv);
            _exit(127);
        }
    int failed = reap();
    printf("test=spawn n=%d ms=%.2f\n", n, (now() - begin) * 1e3);
    return failed;
}

static int usage(void)
{
    fputs("usage: see the top of limits.c\n", stderr);
    return 2;
}

int main(int argc, char **argv)
{
    for (int c; (c = getopt(argc, argv, "t1H")) != -1;) {
        if (c == '?')
            return usage();
        *(c == 't' ? &touch : c == '1' ? &one_cpu : &on_hosts) = 1;
    }
    int args = argc - optind - 1;
    char *test = argv[optind], **arg = argv + optind + 1;

    if (args == 1 && !strcmp(test, "spawn"))
        return spawn(atoi(arg[0]));
    if (args == 2 && (!strcmp(test, "lat") || !strcmp(test, "bw")) && (size = atol(arg[1])))
        for (method = methods; method < methods + sizeof methods / sizeof *methods; method++)
            if (!strcmp(method->name, arg[0]))
                return method->send == slot_send && size > 56 ? usage() : run_pair(test);
    return usage();
}
