/* A tie's life: carries out what dialogue.h decides. */
#include "cm/broker.h"
#include "util/text.h"

#include <stdlib.h>

struct letter {
    struct list link;
    enum word word;
    size_t size;
    uint8_t bytes[];
};

static struct letter *letter_new(enum word word, struct reader bytes)
{
    struct letter *letter = malloc(sizeof *letter + bytes.left);

    if (!letter)
        return NULL;
    *letter = (struct letter){.word = word, .size = bytes.left};
    get_bytes(&bytes, letter->bytes, letter->size);
    return letter;
}

static struct reader letter_read(const struct letter *letter)
{
    return reader_on(letter->bytes, letter->size);
}

struct tie *tie_find(const struct broker *broker, int rank, const char *name)
{
    struct tie *tie = broker->ties ? broker->ties[rank] : NULL;

    while (tie && strcmp(tie->name, name) != 0)
        tie = tie->next;
    return tie;
}

struct tie *tie_get(struct broker *broker, int rank, const char *name)
{
    struct tie *tie = tie_find(broker, rank, name);

    if (!broker->ties)
        broker->ties = calloc((size_t)broker->size, sizeof(struct tie *));
    if (tie || !broker->ties || !(tie = calloc(1, sizeof *tie)))
        return tie;
    tie->broker = broker;
    tie->rank = rank;
    text_copy(tie->name, sizeof tie->name, name);
    list_init(&tie->in_client);
    list_init(&tie->to_self);
    list_init(&tie->waiters);
    list_init(&tie->next_waiters);
    tie->next = broker->ties[rank];
    return broker->ties[rank] = tie;
}

static void forget_round(struct tie *tie)
{
    timer_stop(&tie->grace);
    free(tie->offer);
    free(tie->hello);
    free(tie->why);
    tie->offer = tie->hello = NULL;
    tie->why = NULL;
    tie->error = tie->their_error = 0;
    tie->spoke = tie->awaits_link = false;
}

void tie_free(struct tie *tie)
{
    forget_round(tie);
    timer_stop(&tie->step);
    for (struct list *node; (node = list_pop(&tie->to_self));)
        free(container_of(node, struct letter, link));
    free(tie);
}

const char *tie_keep(struct tie *tie, const char *text)
{
    return tie->broker->host->keep(tie->broker, text);
}

bool tie_is_prepared(const struct tie *tie)
{
    return tie && tie->state && tie->dialogue.step >= STEP_HELLO;
}

/* ---- Speaking ---- */

static void say(struct tie *tie, enum word word, const struct writer *body)
{
    uint8_t bytes[1 + TIE_NAME_SIZE + LETTER_MAX];
    struct writer writer = writer_on(bytes, sizeof bytes);
    struct broker *broker = tie->broker;

    if (tie->rank != broker->rank) {
        put_sized(&writer, tie->name, strlen(tie->name), 1);
        put_bytes(&writer, body->start, body->size);
        broker->host->send(broker, tie->rank, word, reader_of(&writer));
        return;
    }
    struct letter *letter = letter_new(word, reader_of(body));
    if (letter)
        list_append(&tie->to_self, &letter->link);
    else
        tie_fail(tie, fail_memory("a handshake"));
    tie_run_soon(tie);
}

void tie_note(struct tie *tie, const struct writer *note)
{
    say(tie, WORD_NOTE, note);
}

/* ---- Ending ---- */

void tie_doom(struct tie *tie, int error, int their_error, const char *why)
{
    if (tie->error)
        return;
    free(tie->why);
    tie->why = strdup(why);
    tie->error = error;
    tie->their_error = their_error;
    tie_run_soon(tie);
}

void tie_fail(struct tie *tie, int error)
{
    bool is_up = tie->dialogue.step == STEP_CONNECTED;

    if (error == -ETIMEDOUT) /* no request ends with that */
        error = is_up ? -ECONNRESET : -EHOSTUNREACH;
    tie_doom(tie, error, error, error_text());
}

static void on_grace_over(struct timer *timer)
{
    struct tie *tie = container_of(timer, struct tie, grace);

    tie_fail(tie, fail(tie->dialogue.step == STEP_CONNECTED ? ECONNRESET : EHOSTUNREACH, "%s",
                       tie->why ? tie->why : "its connection failed"));
}

void tie_suspect(struct tie *tie)
{
    if (tie->error || timer_running(&tie->grace))
        return;
    tie->why = strdup(error_text());
    timer_start(&tie->broker->engine->poller, &tie->grace, EXPLANATION_GRACE, on_grace_over);
}

int tie_refused(struct tie *tie, const char *callback, int result)
{
    int error = result == -ETIMEDOUT || result < -4095 ? -ECONNREFUSED : result;

    error_set("`%s` on rank %d refused the connection: %s", callback, tie->broker->rank,
              strerror(-error));
    tie_doom(tie, error, -ECONNREFUSED, error_text());
    return error;
}

/* A transport's client adds who it is by itself. */
static const char *explain(struct tie *tie, const char *cause)
{
    struct broker *broker = tie->broker;
    struct whereabouts other;
    char text[ERROR_MAX] = "";

    if (!tie->client->is_own && tie->their_error) {
        broker->host->locate(broker, tie->rank, &other);
        text_append(text, sizeof text,
                    "client \"%s\" on rank %d %s %s: ", strchr(tie->name, ':') + 1, broker->rank,
                    tie->dialogue.step == STEP_CONNECTED ? "has parted from" : "cannot connect to",
                    other.name);
    }
    text_append(text, sizeof text, "%s", cause);
    const char *kept = tie_keep(tie, text);
    return kept ? kept : strerror(-tie->error);
}

static void tell_client(struct tie *tie, const char *cause)
{
    struct client *client = tie->client;
    struct broker *broker = tie->broker;

    tie->reason = explain(tie, cause);
    if (tie->state && client->driver->halt)
        client->driver->halt(tie);
    if (client->calls.disconnected) {
        bool token = broker_call_begin(broker);
        client->calls.disconnected(client->calls.arg, tie->rank, tie->error, tie->reason);
        broker_call_end(broker, token);
    }
    if (tie->state)
        client->driver->release(tie);
    tie->state = NULL;
    broker->requests->end(&tie->waiters, tie->error, tie->reason);
}

static void end_round(struct tie *tie)
{
    const char *cause = tie->why ? tie->why : strerror(-tie->error);
    struct dialogue next = tie->dialogue;

    /* First, so that the cause is there when the other end's device notices. */
    if (dialogue_end(&next, tie->spoke) && tie->their_error) {
        uint8_t bytes[4 + ERROR_MAX];
        struct writer writer = writer_on(bytes, sizeof bytes);
        put_number(&writer, (uint64_t)-tie->their_error, 4);
        put_bytes(&writer, cause, strlen(cause));
        say(tie, WORD_CLOSE, &writer);
    }
    if (tie->client && (tie->dialogue.step || tie->dialogue.wanted))
        tell_client(tie, cause);
    tie->dialogue = next;
    forget_round(tie);
    for (struct list *node; (node = list_pop(&tie->next_waiters));)
        list_append(&tie->waiters, node);
    if (tie->wanted_next)
        tie_want(tie);
}

/* ---- Steps ---- */

void tie_want(struct tie *tie)
{
    struct broker *broker = tie->broker;

    tie->was_used = true;
    tie->wanted_next = tie->error;
    if (tie->error || tie->dialogue.wanted || tie->dialogue.step)
        return;
    /* A transport connects while the path is being chosen, on a link that both ends have used. */
    int rc = tie->client->is_own || tie->rank == broker->rank
                 ? 1
                 : broker->host->want(broker, tie->rank);
    tie->dialogue.wanted = true;
    tie->awaits_link = rc == 0;
    if (rc < 0)
        tie_doom(tie, rc, 0, error_text());
    tie_run_soon(tie);
}

void tie_built(struct tie *tie)
{
    tie->dialogue.built = true;
    tie_run_soon(tie);
}

void tie_linked(struct tie *tie)
{
    tie->dialogue.linked = true;
    tie_run_soon(tie);
}

static int write_hello(struct tie *tie, struct writer *writer)
{
    struct client *client = tie->client;
    _Alignas(max_align_t) uint8_t hello[WU_HELLO_MAX] = {0};
    int size = 0;

    if (client->calls.prepare) {
        bool token = broker_call_begin(tie->broker);
        size = client->calls.prepare(client->calls.arg, tie->rank, hello);
        broker_call_end(tie->broker, token);
    }
    if (size < 0)
        return tie_refused(tie, "prepare", size);
    if (size > WU_HELLO_MAX)
        return fail(EMSGSIZE, "`prepare` on rank %d returned %d, but a hello has at most %d bytes",
                    tie->broker->rank, size, WU_HELLO_MAX);
    put_sized(writer, hello, (size_t)size, 2);
    return client->driver->details ? client->driver->details(tie, writer) : 0;
}

static int link_ends(struct tie *tie)
{
    struct reader details = letter_read(tie->hello);

    if (get_sized(&details, 2).left > WU_HELLO_MAX || details.bad)
        return fail(EPROTO, "rank %d sent a malformed hello", tie->rank);
    return tie->client->driver->link ? tie->client->driver->link(tie, details) : 0;
}

static void announce(struct tie *tie)
{
    struct client *client = tie->client;
    struct reader letter = letter_read(tie->hello), sent = get_sized(&letter, 2);
    _Alignas(max_align_t) uint8_t hello[WU_HELLO_MAX];
    size_t size = sent.left;

    get_bytes(&sent, hello, size);
    if (client->driver->connected)
        client->driver->connected(tie);
    tie->broker->requests->end(&tie->waiters, 0, NULL);
    bool token = broker_call_begin(tie->broker);
    if (client->calls.connected)
        client->calls.connected(client->calls.arg, tie->rank, hello, size);
    broker_call_end(tie->broker, token);
}

static int say_after(struct tie *tie, enum word word, int (*write)(struct tie *, struct writer *))
{
    uint8_t bytes[LETTER_MAX];
    struct writer writer = writer_on(bytes, sizeof bytes);
    int rc = write ? write(tie, &writer) : 0;

    if (rc == 0 && writer.bad)
        rc = fail(EMSGSIZE, "the handshake of rank %d is above %d bytes", tie->broker->rank,
                  LETTER_MAX);
    if (rc == 0) {
        tie->spoke = true;
        say(tie, word, &writer);
    }
    return rc;
}

static int take_step(struct tie *tie, enum step step)
{
    switch (step) {
    case STEP_OFFER:
        tie->was_used = true;
        tie->method = tie->device = tie->reason = NULL;
        return say_after(tie, WORD_OFFER, tie->client->driver->offer);
    case STEP_BUILD:
        return tie->client->driver->build(tie, letter_read(tie->offer));
    case STEP_HELLO:
        return say_after(tie, WORD_HELLO, write_hello);
    case STEP_LINK:
        return link_ends(tie);
    case STEP_READY:
        return say_after(tie, WORD_READY, NULL);
    default:
        announce(tie);
        return 0;
    }
}

void tie_run(struct tie *tie)
{
    if (tie->running)
        return;
    tie->running = true;
    if (tie->error)
        end_round(tie);
    while (!tie->error && !tie->awaits_link && tie->client && tie->client->started) {
        enum step step = dialogue_next(&tie->dialogue, !tie->client->is_own);
        if (step == STEP_NONE)
            break;
        int rc = take_step(tie, step);
        if (rc < 0)
            tie_fail(tie, rc);
    }
    tie->running = false;
}

static void on_step_due(struct timer *timer)
{
    struct tie *tie = container_of(timer, struct tie, step);
    struct list *node = list_pop(&tie->to_self);

    if (node) {
        struct letter *letter = container_of(node, struct letter, link);
        tie_hear(tie, letter->word, letter_read(letter));
        free(letter);
        tie_run_soon(tie);
    }
    tie_run(tie);
}

void tie_run_soon(struct tie *tie)
{
    engine_soon(tie->broker->engine, &tie->step, on_step_due);
}

/* ---- Hearing ---- */

static int take_word(struct tie *tie, enum word word, struct reader bytes)
{
    char cause[ERROR_MAX];

    if (word == WORD_OFFER || word == WORD_HELLO) {
        struct letter **kept = word == WORD_OFFER ? &tie->offer : &tie->hello;
        return (*kept = letter_new(word, bytes)) ? 0 : fail_memory("a handshake");
    }
    if (word == WORD_NOTE && tie->client->driver->note)
        return tie->client->driver->note(tie, bytes);
    if (word == WORD_CLOSE) {
        int error = get_int(&bytes);
        text_from_bytes(cause, sizeof cause, bytes.at, bytes.left);
        return fail(error > 0 && error < 4096 ? error : ECONNRESET, "%s", cause);
    }
    return 0;
}

int tie_hear(struct tie *tie, unsigned word, struct reader bytes)
{
    tie_run(tie);
    if (tie->error) /* a step of that run has failed */
        tie_run(tie);
    enum heard_as hearing = dialogue_hear(&tie->dialogue, (enum word)word);
    if (hearing == HEARD_JUNK)
        return fail(EPROTO, "it sent junk (a handshake out of order)");
    int rc = hearing == HEARD_NEWS ? take_word(tie, (enum word)word, bytes) : 0;
    if (rc < 0)
        tie_fail(tie, rc);
    tie_run(tie);
    return 0;
}
