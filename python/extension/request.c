/* The type Request, and the blocking calls, each of which starts a request and waits for it. */
#include "binding.h"

#include <math.h>

struct request *request_new(struct job *job, struct buffers *buffers, int peer)
{
    collect_abandoned(job);
    struct request *request = handle_new(types.request, job, buffers);
    if (request)
        request->peer = peer;
    return request;
}

PyObject *request_started(struct request *request, wu_request *started, int rc)
{
    if (rc < 0) {
        raise_last_error(rc, request->peer);
        Py_DECREF(&request->handle.base);
        return NULL;
    }
    handle_open(&request->handle, started, false);
    return &request->handle.base;
}

static void request_dealloc(struct request *request)
{
    struct handle *handle = &request->handle;
    wu_request *pointer = handle->pointer;

    if (handle_is_open(handle))
        wu_wait(&pointer, NULL, 0);
    if (pointer && !handle_is_inherited(handle))
        request_abandon(request);
    list_remove(&handle->in_job);
    Py_XDECREF(request->words);
    Py_XDECREF(request->data);
    handle_dealloc(handle);
}

static PyObject *raise_failure(const struct request *request)
{
    const char *words = request->words ? PyUnicode_AsUTF8AndSize(request->words, NULL) : NULL;

    return words ? raise_error(request->status.error, request->status.rank, words)
                 : PyErr_NoMemory();
}

static PyObject *outcome(const struct request *request)
{
    return request->status.error ? raise_failure(request)
                                 : status_new(&request->status, request->data);
}

static PyObject *request_wait(struct request *request, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"timeout", NULL};
    double seconds = INFINITY;

    if (!PARSE("|O&:wait", names, to_seconds, &seconds))
        return NULL;
    int rc = wait_in_slices(request->handle.job, seconds, request_try, request);
    if (rc == -ETIMEDOUT)
        return raise_error(rc, request->peer,
                           "the time limit passed, and the request is still running");
    return rc < 0 ? raise_after_wait(rc, request->peer) : outcome(request);
}

static PyObject *request_done(struct request *request, PyObject *unused)
{
    (void)unused;
    if (!handle_is_open(&request->handle))
        return Py_NewRef(Py_True);
    int rc = request_try(request, 0);
    return rc == RAISED ? NULL : PyBool_FromLong(rc == 0);
}

static PyObject *stop_with(struct request *request, int (*stop)(wu_request *))
{
    if (handle_is_open(&request->handle) && !request_stop(request, stop))
        return NULL;
    return PyBool_FromLong(request->status.error == -ECANCELED);
}

static PyObject *request_cancel(struct request *request, PyObject *unused)
{
    (void)unused;
    return stop_with(request, wu_cancel);
}

static PyObject *request_abort(struct request *request, PyObject *unused)
{
    (void)unused;
    return stop_with(request, wu_abort);
}

/* Returns whether job._ended() will report it, which it will not if it has ended already. */
static PyObject *request_report_later(struct request *request, PyObject *unused)
{
    (void)unused;
    if (handle_is_open(&request->handle) && !request_detach(request))
        return NULL;
    return PyBool_FromLong(handle_is_open(&request->handle));
}

static PyObject *request_add_done_callback(struct request *request, PyObject *callback)
{
    return call_python("wireup._callbacks", "add_done_callback", "(OOO)", request->handle.job,
                       request, callback);
}

static PyObject *request_await(struct request *request)
{
    return call_python("wireup._asyncio", "awaiting", "(O)", request);
}

static PyMethodDef methods[] = {
    DESCRIBED("wait", request_wait, WITH_KEYWORDS, ", timeout=None",
              "Returns its Status, or raises its error. If the time passes, it keeps running."),
    DESCRIBED("done", request_done, METH_NOARGS, "", "Whether it has ended. Does not wait."),
    DESCRIBED("cancel", request_cancel, METH_NOARGS, "",
              "Ends a watch, attach, accept or unmatched receive, and returns whether it did."),
    DESCRIBED("abort", request_abort, METH_NOARGS, "",
              "As cancel(), but also ends a transfer that has begun, or fails a collective."),
    METHOD("add_done_callback", request_add_done_callback, METH_O),
    METHOD("_report_later", request_report_later, METH_NOARGS),
    {0}};
static PyType_Slot slots[] = {{Py_tp_doc, "An operation in flight."},
                              {Py_tp_dealloc, request_dealloc},
                              {Py_tp_methods, methods},
                              {Py_am_await, request_await},
                              {0, NULL}};
PyType_Spec request_spec = {"wireup.Request", sizeof(struct request), 0, TYPE_FLAGS, slots};

/* ---- Blocking calls ---- */

/* No death ends a request that receives from any rank. wu_recv fails instead, and so does this. */
static int try_receive_from_any(void *arg, int timeout_ms)
{
    struct request *request = arg;
    struct job *job = request->handle.job;
    int rc = request_try(request, timeout_ms);
    wu_status status;

    if (rc != -ETIMEDOUT || !handle_is_open(&job->handle))
        return rc;
    if (wu_probe(job->handle.pointer, WU_ANY_RANK, INT64_MAX, &status, 0) != -ECONNRESET)
        return raise_if_no_sender_is_left(job) ? RAISED : rc;
    raise_last_error(-ECONNRESET, status.rank);
    return RAISED;
}

/* An aborted collective knows which rank it was waiting for. */
static PyObject *raise_timeout(const struct request *request, const char *name, double seconds)
{
    int peer = request->has_ended ? request->status.rank : request->peer;
    char words[200], awaited[40] = "";

    if (peer >= 0)
        snprintf(awaited, sizeof awaited, ", waiting for rank %d", peer);
    snprintf(words, sizeof words, "rank %d reached its timeout of %g s in %s%s",
             request->handle.job->rank, seconds, name, awaited);
    return raise_error(-ETIMEDOUT, peer, words);
}

/* Takes the buffer back, and leaves any exception as it is. */
static void give_up(struct request *request)
{
    PyObject *type, *value, *traceback;

    PyErr_Fetch(&type, &value, &traceback);
    if (handle_is_open(&request->handle) && !request_stop(request, wu_abort))
        PyErr_Clear();
    PyErr_Restore(type, value, traceback);
}

static PyObject *block_on(struct request *request, const char *name, double seconds)
{
    bool is_from_any = request->is_receive && request->peer == WU_ANY_RANK;
    int rc = wait_in_slices(request->handle.job, seconds,
                            is_from_any ? try_receive_from_any : request_try, request);

    if (rc < 0) {
        give_up(request);
        bool has_own_end = request->has_ended && request->status.error != -ECANCELED;
        if (rc == RAISED && !(has_own_end && PyErr_ExceptionMatches(PyExc_OSError)))
            return NULL;
        if (!has_own_end)
            return rc == -ETIMEDOUT ? raise_timeout(request, name, seconds)
                                    : raise_after_wait(rc, request->peer);
        PyErr_Clear(); /* a message that came at the last moment is not lost */
    }
    return request->is_receive || request->status.error ? outcome(request) : Py_NewRef(Py_None);
}

/* Returns the other keywords. */
static PyObject *take_timeout(PyObject *keywords, double *seconds)
{
    PyObject *timeout = PyDict_GetItemString(keywords, "timeout");

    if (!timeout)
        return Py_NewRef(keywords);
    PyObject *others = to_seconds(timeout, seconds) ? PyDict_Copy(keywords) : NULL;
    if (others && PyDict_DelItemString(others, "timeout") < 0)
        Py_CLEAR(others);
    return others;
}

PyObject *start_and_wait(start_call *start, const char *name, struct job *job, PyObject *args,
                         PyObject *keywords)
{
    double seconds = job->timeout;

    if (keywords && !(keywords = take_timeout(keywords, &seconds)))
        return NULL;
    PyObject *request = start(job, args, keywords);
    PyObject *result = request ? block_on((struct request *)request, name, seconds) : NULL;
    Py_XDECREF(request);
    Py_XDECREF(keywords);
    return result;
}
