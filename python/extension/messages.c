/* Sending, receiving and probing. A list or tuple of buffers is one message in parts. */
#include "binding.h"

#include <math.h>

struct message {
    int rank;
    long long tag;
    PyObject *object;
    enum direction direction;
};

static PyObject *start_in_parts(struct job *job, const struct message *message)
{
    bool is_receive = message->direction == TO_WRITE;
    PyObject *tuple = PySequence_Tuple(message->object);
    struct buffers *buffers = tuple ? buffers_of_tuple(tuple, is_receive ? 0 : INT_MAX) : NULL;
    struct iovec *parts = buffers ? buffers_parts(buffers) : NULL;
    wu_request *started = NULL;

    Py_XDECREF(tuple);
    struct request *request = parts ? request_new(job, buffers, message->rank) : NULL;
    int rc = 0;
    if (request) {
        request->is_receive = is_receive;
        rc = (is_receive ? wu_irecvv
                         : wu_isendv)(job->handle.pointer, message->rank, message->tag, parts,
                                      (int)min_size((size_t)buffers->count, INT_MAX), &started);
    }
    PyMem_Free(parts);
    return request ? request_started(request, started, rc) : NULL;
}

static PyObject *start_message(struct job *job, const struct message *message)
{
    if (PyList_Check(message->object) || PyTuple_Check(message->object))
        return start_in_parts(job, message);
    struct buffers *buffers = buffers_of(message->object, message->direction);
    struct request *request = buffers ? request_new(job, buffers, message->rank) : NULL;
    if (!request)
        return NULL;
    const Py_buffer *view = &buffers->views[0];
    wu_job *pointer = job->handle.pointer;
    wu_request *started = NULL;
    request->is_receive = message->direction == TO_WRITE;
    int rc = request->is_receive ? wu_irecv(pointer, message->rank, message->tag, view->buf,
                                            (size_t)view->len, &started)
                                 : wu_isend(pointer, message->rank, message->tag, view->buf,
                                            (size_t)view->len, &started);
    return request_started(request, started, rc);
}

/* The usual call has no keywords, and is parsed by hand in a fifth of the time. */
static bool parse_quickly(PyObject *args, struct message *message)
{
    if (Py_SIZE(args) != 3)
        return false;
    PyObject *rank = PyTuple_GetItem(args, 0), *tag = PyTuple_GetItem(args, 1);
    int overflow = 1;
    long long wide_rank =
        PyLong_CheckExact(rank) ? PyLong_AsLongLongAndOverflow(rank, &overflow) : 0;
    if (overflow || wide_rank != (int)wide_rank || !PyLong_CheckExact(tag))
        return false;
    message->rank = (int)wide_rank;
    message->tag = PyLong_AsLongLongAndOverflow(tag, &overflow);
    message->object = PyTuple_GetItem(args, 2);
    return !overflow;
}

/* mpi4py takes the data first. */
static PyObject *explain_order(const char *remedy)
{
    if (PyErr_ExceptionMatches(PyExc_TypeError))
        add_remedy(remedy);
    return NULL;
}

static PyObject *start_send(struct job *job, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"rank", "tag", "data", NULL};
    struct message message = {.direction = TO_READ};

    if ((keywords || !parse_quickly(args, &message)) &&
        !PARSE("iLO:send", names, &message.rank, &message.tag, &message.object))
        return explain_order("pass (rank, tag, data), in that order");
    return start_message(job, &message);
}

static PyObject *start_recv(struct job *job, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"rank", "tag", "buffer", NULL};
    struct message message = {.direction = TO_WRITE};

    if ((keywords || !parse_quickly(args, &message)) &&
        !PARSE("iLO:recv", names, &message.rank, &message.tag, &message.object))
        return explain_order("pass (rank, tag, buffer), in that order");
    return start_message(job, &message);
}

static PyObject *start_recv_alloc(struct job *job, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"rank", "tag", "limit", NULL};
    wu_request *started = NULL;
    Py_ssize_t limit;
    long long tag;
    int rank;

    if (!PARSE("iLn:recv_alloc", names, &rank, &tag, &limit))
        return NULL;
    if (limit < 0)
        return PyErr_Format(PyExc_ValueError, "the limit is %zd, but it takes 0 or more", limit);
    struct buffers *buffers = buffers_new(0);
    struct request *request = buffers ? request_new(job, buffers, rank) : NULL;
    if (!request)
        return NULL;
    request->is_receive = request->allocates = true;
    int rc = wu_irecv_alloc(job->handle.pointer, rank, tag, (size_t)limit, &buffers->allocated,
                            &started);
    return request_started(request, started, rc);
}

/* A rank that has left only a sub-job is still connected, but a probe for it fails there. */
static bool is_gone(struct job *job, int rank)
{
    const char *state = wu_peer_info(job->handle.pointer, rank, "state");

    if (state && job->handle.job && strcmp(state, "connected") == 0)
        return wu_probe(job->handle.pointer, rank, INT64_MAX, NULL, 0) == -ECONNRESET;
    return state && (strcmp(state, "left") == 0 || strcmp(state, "failed") == 0);
}

static bool no_sender_is_left(struct job *job)
{
    if (!handle_is_open(&job->handle) || job->size == 1 || job->has_outsiders)
        return false;
    for (int rank = 0; rank < job->size; rank++)
        if (rank != job->rank && !is_gone(job, rank))
            return false;
    return true;
}

bool raise_if_no_sender_is_left(struct job *job)
{
    if (!no_sender_is_left(job))
        return false;
    raise_error(-ECONNRESET, WU_ANY_RANK,
                "no message can come: every other rank has left or failed");
    return true;
}

struct probing {
    struct job *job;
    int rank;
    long long tag;
    wu_status status;
};

static int try_probe(void *arg, int timeout_ms)
{
    struct probing *call = arg;
    wu_job *pointer = handle_pointer(&call->job->handle);

    if (!pointer)
        return RAISED;
    /* First, so that the probe sees a sender's last message. */
    bool is_last_try = timeout_ms && call->rank == WU_ANY_RANK && no_sender_is_left(call->job);
    call->status.rank = call->rank;
    PyThreadState *thread = handle_enter(&call->job->handle);
    int rc = wu_probe(pointer, call->rank, call->tag, &call->status, timeout_ms);
    handle_exit(&call->job->handle, thread);
    if (rc == -ETIMEDOUT && is_last_try && raise_if_no_sender_is_left(call->job))
        return RAISED;
    return rc;
}

static PyObject *job_probe(struct job *job, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"rank", "tag", "timeout", NULL};
    struct probing call = {.job = job};
    double seconds = INFINITY;

    if (!PARSE("iL|O&:probe", names, &call.rank, &call.tag, to_seconds, &seconds))
        return NULL;
    int rc = wait_in_slices(job, seconds, try_probe, &call);
    if (rc == -ETIMEDOUT)
        return Py_NewRef(Py_None);
    return rc < 0 ? raise_after_wait(rc, call.status.rank) : status_new(&call.status, NULL);
}

BLOCKING(send)
BLOCKING(recv)
BLOCKING(recv_alloc)

PyMethodDef message_methods[] = {
    BOTH_FORMS(send, ", rank, tag, data",
               "Sends a buffer, or a list of them as one message. May wait for the receive."),
    BOTH_FORMS(recv, ", rank, tag, buffer",
               "Receives into the buffer, and returns a Status. Takes ANY_RANK and ANY_TAG."),
    BOTH_FORMS(recv_alloc, ", rank, tag, limit",
               "Receives up to `limit` bytes, and returns a Status whose `data` has them."),
    DESCRIBED("probe", job_probe, WITH_KEYWORDS, ", rank, tag, timeout=None",
              "The Status of the message that recv() would take, or None if the time passes."),
    {0}};
