/* One rank's part in the trial of one ordered pair: verified messages, each within a time limit. */
#include "bench/matrix/trial.h"

#include "bench/coordinator/echo.h"
#include "bench/coordinator/pattern.h"

#include <ctype.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Once a path is open, this many seconds without its message mean a stall. */
#define STALL_SECONDS 4.0
#define ECHO_SECONDS 1.0

/* An account must fit one packet. */
enum { REASON_MAX = 800, FALLBACK_MAX = 400 };

/* The library's texts name the ranks 0 and 1 of the lane; the reader knows those of the team. */
static void renumber(const struct trial *trial, const char *text, FILE *out)
{
    static const char word[] = "rank ";

    for (const char *at; !trial->borrowed && (at = strstr(text, word));) {
        at += strlen(word);
        fprintf(out, "%.*s", (int)(at - text), text);
        text = at;
        if ((*at == '0' || *at == '1') && !isdigit((unsigned char)at[1]))
            fprintf(out, "%d",
                    *text++ - '0' == trial->peer ? trial->partner
                                                 : trial->relay->coordinator->rank);
    }
    fputs(text, out);
}

static void put_text(struct trial *trial, const char *name, const char *text, size_t longest)
{
    char part[REASON_MAX + 1] = "";
    FILE *out = text ? fmemopen(part, longest, "w") : NULL;

    if (out) {
        renumber(trial, text, out);
        fclose(out);
    }
    json_object_set_new(trial->account, name, report_string(text ? part : NULL));
}

void trial_fail(struct trial *trial, enum outcome outcome, const char *format, ...)
{
    char text[REASON_MAX + 1];
    va_list arguments;

    if (trial->outcome != PASSED)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    trial->outcome = outcome;
    put_text(trial, "failure", text, REASON_MAX);
}

json_t *trial_agree(struct trial *trial, json_t *words, double seconds)
{
    /* The partner may still need what this rank has only queued. */
    wu_poll(trial->lane.job, NULL, 0, 0);
    json_object_set_new(words, "outcome", json_integer(trial->outcome));
    json_t *theirs = relay_swap(trial->relay, words, seconds);

    if (trial->outcome == PASSED)
        trial->outcome = (enum outcome)field_number(theirs, "outcome");
    if (trial->outcome == PASSED)
        return theirs;
    json_decref(theirs);
    return NULL;
}

static double seconds_for(const struct trial *trial, int index)
{
    if (index == 0 || index == trial->routine->count)
        return trial->seconds;
    return fmin(trial->seconds, STALL_SECONDS) +
           (double)trial->routine->sizes[index] / SLOWEST_RATE;
}

static bool has_failed(const struct trial *trial)
{
    const char *state = wu_peer_info(trial->lane.job, trial->peer, "state");

    return state && strcmp(state, "failed") == 0;
}

/* A receive from any rank dials nobody, but neither does it end when the path fails. */
static int await(struct trial *trial, wu_request **request, wu_status *status, double seconds)
{
    double deadline = now() + seconds;
    int rc;

    do
        rc = coordinator_wait(&trial->lane, request, status, 0);
    while (rc == -ETIMEDOUT && now() < deadline && !has_failed(trial));
    return rc;
}

/* Less their opening, which only names the pair. */
static const char *library_words(const struct trial *trial)
{
    const char *why =
        has_failed(trial) ? wu_peer_info(trial->lane.job, trial->peer, "reason") : NULL;
    const char *cause = why ? strstr(why, "): ") : NULL;

    return cause ? cause + strlen("): ") : why ? why : wu_error();
}

static void judge(struct trial *trial, int index, int rc, const wu_status *status)
{
    size_t size = trial->routine->sizes[index];
    enum outcome lost = index == 0 ? UNREACHABLE : STALLED;

    if (rc == -EINTR)
        trial->outcome = UNTESTED;
    else if (rc == -ETIMEDOUT && !has_failed(trial))
        trial_fail(trial, lost, "a message of %s did not arrive in %s", show_size(size).text,
                   show_seconds(seconds_for(trial, index)).text);
    else if (rc < 0 && rc != -EMSGSIZE)
        trial_fail(trial, lost, "a message of %s failed: %s", show_size(size).text,
                   library_words(trial));
    else if (!trial->sends && status->size != size)
        trial_fail(trial, CORRUPT, "a message of %zu bytes arrived with %zu", size, status->size);
}

static void note_path(struct trial *trial)
{
    static const char *const facts[] = {"transport", "method",   "reason",
                                        "device",    "fallback", NULL};

    for (const char *const *fact = facts; *fact; fact++)
        put_text(trial, *fact, wu_peer_info(trial->lane.job, trial->peer, *fact),
                 strcmp(*fact, "fallback") == 0 ? FALLBACK_MAX : REASON_MAX);
}

/* Leaves *request running if the message is stuck. */
static void pass_message(struct trial *trial, int index, char *buffer, wu_request **request)
{
    int own = trial->relay->coordinator->rank, from = trial->sends ? own : trial->partner;
    size_t size = trial->routine->sizes[index], good;
    uint64_t seed = ((uint64_t)from << 40 | (uint64_t)(own + trial->partner) << 20) + size;
    int64_t tag = TAG_FIRST_SENDER + from;
    wu_job *job = trial->lane.job;
    wu_status status = {0};

    (trial->sends ? pattern_fill : pattern_spoil)(buffer, size, seed);
    int rc = trial->sends ? wu_isend(job, trial->peer, tag, buffer, size, request)
                          : wu_irecv(job, WU_ANY_RANK, tag, buffer, size, request);
    if (rc == 0)
        rc = await(trial, request, &status, seconds_for(trial, index));
    judge(trial, index, rc, &status);
    if (trial->outcome != PASSED)
        return;
    if (!trial->sends && (good = pattern_check(buffer, size, seed)) < size)
        trial_fail(trial, CORRUPT, "a message of %s arrived with byte %zu wrong",
                   show_size(size).text, good);
    if (!has_failed(trial))
        note_path(trial);
}

static void replace_buffer(struct trial *trial, char **buffer, size_t size)
{
    free(*buffer);
    if ((*buffer = malloc(size + 1)))
        return;
    trial->outcome = UNTESTED;
    json_object_set_new(trial->account, "error",
                        json_sprintf("no memory for a message of %s", show_size(size).text));
}

/* Leaves a buffer for the next message, so that the partner hears now if there is no memory. */
static void verify(struct trial *trial, int index, char **buffer)
{
    wu_request *request = NULL;

    pass_message(trial, index, *buffer, &request);
    if (trial->outcome == PASSED && index + 1 < trial->routine->count)
        replace_buffer(trial, buffer, trial->routine->sizes[index + 1]);
    /* A stuck path is given up only once the partner has had its time too. That would otherwise
     * see a broken path where it should see a stalled one. */
    json_decref(trial_agree(trial, json_object(), seconds_for(trial, index + 1)));
    if (request && wu_cancel(request) == 0)
        wu_wait(&request, NULL, WU_FOREVER);
    if (request)
        coordinator_abandon(&trial->lane, trial->peer, &request, 1);
}

static void try_datagrams(struct trial *trial)
{
    json_t *own;
    int fd = echo_open(trial->port, &own);
    json_t *other = relay_swap(trial->relay, json_incref(own), ECHO_SECONDS);

    if (fd >= 0)
        echo_call(fd, other);
    json_decref(relay_swap(trial->relay, json_object(), 0));
    bool heard = fd >= 0 && echo_heard(fd, own);
    if (json_array_size(json_object_get(own, "addresses")) &&
        json_array_size(json_object_get(other, "addresses")))
        json_object_set_new(trial->account, "heard", json_boolean(heard));
    json_decref(own);
    json_decref(other);
}

json_t *trial_run(const struct routine *routine, struct relay *relay, const json_t *order)
{
    struct trial trial = {.routine = routine,
                          .relay = relay,
                          .partner = (int)field_number(order, "partner"),
                          .sends = json_is_true(json_object_get(order, "sends")),
                          .seconds = field_number(order, "seconds"),
                          .port = json_string_value(json_object_get(order, "port")),
                          .rdma = json_is_true(json_object_get(order, "rdma")),
                          .outcome = PASSED,
                          .account = json_object()};

    if (lane_open(&trial) < 0)
        trial_fail(&trial, UNREACHABLE, "%s", wu_error());
    char *buffer = allocate(SMALL_SIZE, 1);
    for (int i = 0; i < routine->count && trial.outcome == PASSED; i++)
        verify(&trial, i, &buffer);
    free(buffer);
    if (trial.outcome == UNREACHABLE && trial.lane.job &&
        json_is_true(json_object_get(order, "echo")))
        try_datagrams(&trial);
    if (trial.outcome == PASSED && routine->measures)
        measure_pair(&trial);
    lane_close(&trial);
    if (trial.outcome != PASSED)
        json_object_del(trial.account, "reason");
    json_object_set_new(trial.account, "outcome", json_integer(trial.outcome));
    return trial.account;
}
