/* The double's own tests. Each starts with two open ends, `a` on host 1 and `b` on host 2. */
#ifndef DOUBLE_SELFTEST_H
#define DOUBLE_SELFTEST_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MUST(condition)    \
    ((condition) ? (void)0 \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))

struct test {
    const char *name, *complaint;
    void (*run)(void);
    struct test *next;
};

void test_register(struct test *test);

/* The double must abort this one, with `text` in its message. */
#define RULE(id, text)                                           \
    static void id(void);                                        \
    __attribute__((constructor)) static void register_##id(void) \
    {                                                            \
        static struct test test = {#id, text, id, NULL};         \
        test_register(&test);                                    \
    }                                                            \
    static void id(void)
#define BEHAVIOUR(id) RULE(id, "")

enum {
    DEPTH = 4,
    INLINE = 32,
    MEMORY = 1 << 20,
    ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
    TO_INIT = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
};

struct end {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    char *memory;
    struct ibv_qp *qp;
    struct ibv_qp_attr attr; /* what `advance` applies */
    uint16_t lid;
    struct ibv_xrcd *xrcd;
    struct ibv_srq *srq;
    struct ibv_send_wr wr; /* what `post` posts: at first a signalled send of 8 bytes */
    struct ibv_sge sge;
};

extern struct end a, b;

void option(const char *name, const char *value);
void open_end(struct end *end, const char *host);
void make_qp(struct end *end, enum ibv_qp_type type);
void open_xrc(struct end *end, const char *file);
struct ibv_qp *open_qp(const struct end *end, uint32_t number);

void introduce(void); /* tells each end's `attr` of the other's QP */
void advance(struct end *end, enum ibv_qp_state to);
void connect_ends(void);
void connect_datagrams(void);
void connect_xrc(void);

void post(struct end *end);
void aim(enum ibv_wr_opcode opcode); /* a's work, at b's memory */
void receive(struct end *end, uint32_t size);
struct ibv_wc completion(const struct end *end);
/* Sends from a, with a receive at b. Returns the sender's status. */
enum ibv_wc_status transfer(void);

#endif
