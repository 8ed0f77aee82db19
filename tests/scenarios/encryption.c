/* Jobs between test hosts whose traffic a test reads or changes. */
#include <dlfcn.h>
#include <sys/wait.h>

#include "attach.h"

enum { SECRET_SIZE = 300000, KEY_MAX = 256, ROUND_TRIPS = 60 };

static void report(int rank)
{
    const char *cipher = wu_peer_info(job, rank, "cipher");
    bool is_loaded = dlopen("libssl.so.3", RTLD_NOW | RTLD_NOLOAD);
    printf("encrypted=%s cipher=%s openssl=%d\n", wu_peer_info(job, rank, "encrypted"),
           cipher ? cipher : "-", is_loaded);
}

CASE(report_encryption, .start = JOINED)
{
    talk_with(ranks - 1 - me);
    report(ranks - 1 - me);
}

/* The argument is the address of a listener. */
CASE(report_an_attached_peer, .start = JOINED, .parts = true)
{
    report(attach_to(arguments[0]));
}

static void fill_with_word(char *bytes, const char *word)
{
    for (size_t i = 0; i < SECRET_SIZE; i++)
        bytes[i] = word[i % strlen(word)];
}

/* Each word travels in another way. The region's key is printed, so that a test can look for it. */
CASE(tell_secrets, .ranks = 2, .start = JOINED)
{
    static char large[SECRET_SIZE], got[SECRET_SIZE];
    unsigned char key[KEY_MAX];
    wu_region *region;
    wu_remote *remote;
    wu_request *put;

    OK(wu_region_alloc(job, SECRET_SIZE, WU_REMOTE_READ | WU_REMOTE_WRITE, &region));
    ssize_t size = wu_region_key(region, key, sizeof key);
    printf("key ");
    for (ssize_t i = 0; i < size; i++)
        printf("%02x", key[i]);
    puts("");
    OK(wu_publish(job, WU_SCOPE_ALL, "key", key, (size_t)size));
    OK(wu_publish(job, WU_SCOPE_ALL, "word", "secret-value", 12));
    OK(wu_fence(job));
    size = wu_lookup(job, 1 - me, "key", key, sizeof key);
    OK(wu_remote_open(job, key, (size_t)size, &remote));
    fill_with_word(large, "secret-put");
    OK(outcome(wu_put(remote, 0, large, SECRET_SIZE, &put), &put));
    OK(wu_barrier(job));
    CHECK(memcmp(wu_region_memory(region), large, SECRET_SIZE) == 0);
    fill_with_word(large, "secret-large");
    if (me == 0) {
        OK(wu_send(job, 1, 1, "secret-small", 12));
        OK(wu_send(job, 1, 1, large, SECRET_SIZE));
    } else {
        OK(wu_recv(job, 0, 1, got, sizeof got, NULL));
        OK(wu_recv(job, 0, 1, got, sizeof got, NULL));
        CHECK(memcmp(got, large, SECRET_SIZE) == 0);
    }
    wu_remote_close(remote);
    report(1 - me);
}

/* Only rank 1 dials. Each message is checked, and is alone on the connection while it travels. */
CASE(take_turns, .ranks = 2, .start = JOINED)
{
    if (me == 0)
        serve_until_state(1, "connected");
    for (int i = 0; i < ROUND_TRIPS; i++)
        for (int sender = 1; sender >= 0; sender--)
            (me == sender ? send_payload : recv_payload)(1 - me, i, 1000);
    puts("all arrived");
}

static void talk_and_leave(void)
{
    talk_with(1 - me);
    leave();
    puts("left");
}

/* The program starts OpenSSL itself, which then shuts down before the program's exit handler runs.
 * It also keeps an error in OpenSSL's queue, and forks a child that exits. */
CASE(share_openssl, .ranks = 2, .start = NOT_JOINED, .parts = true)
{
    void *openssl = dlopen("libssl.so.3", RTLD_NOW | RTLD_GLOBAL);
    CHECK(openssl);
    void *(*new_context)(const void *) = (void *(*)(const void *))dlsym(openssl, "SSL_CTX_new");
    int (*start)(uint64_t, void *) = (int (*)(uint64_t, void *))dlsym(openssl, "OPENSSL_init_ssl");
    unsigned long (*first_error)(void) = (unsigned long (*)(void))dlsym(openssl, "ERR_peek_error");
    int status;

    OK(atexit(talk_and_leave));
    CHECK(start(0, NULL));
    join();
    talk_with(1 - me);
    EQUAL(first_error(), 0);
    CHECK(!new_context(NULL) && first_error());
    talk_with(1 - me);
    CHECK(first_error());
    pid_t child = fork();
    if (child == 0)
        _exit(wu_leave(job));
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    report(1 - me);
    exit(0);
}

CASE(open_a_group_with_encrypt_all, .ranks = 2, .setting = "encrypt=all")
{
    wu_group *group;
    REFUSED(wu_group_open(job, NULL, &group), EINVAL, "encrypt=all");
    talk_with(1 - me);
}
