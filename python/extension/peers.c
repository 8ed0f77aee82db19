/* The calls that concern another process as a whole: a rank, or an attached peer. */
#include "binding.h"

#include <math.h>

struct connecting {
    struct job *job;
    int rank;
};

static int try_connect(void *arg, int timeout_ms)
{
    const struct connecting *call = arg;
    wu_job *pointer = handle_pointer(&call->job->handle);

    if (!pointer)
        return RAISED;
    PyThreadState *thread = handle_enter(&call->job->handle);
    int rc = wu_connect(pointer, call->rank, timeout_ms);
    handle_exit(&call->job->handle, thread);
    return rc;
}

static PyObject *job_connect(struct job *job, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"rank", "timeout", NULL};
    struct connecting call = {.job = job};
    double seconds = INFINITY;

    if (!PARSE("i|O&:connect", names, &call.rank, to_seconds, &seconds))
        return NULL;
    int rc = wait_in_slices(job, seconds, try_connect, &call);
    return rc < 0 ? raise_after_wait(rc, call.rank) : Py_NewRef(Py_None);
}

static PyObject *call_with_rank(struct job *job, PyObject *number, int (*call)(wu_job *, int))
{
    int rank;
    wu_job *pointer = PyArg_Parse(number, "i", &rank) ? handle_pointer(&job->handle) : NULL;

    return pointer ? none_or_error(call(pointer, rank), rank) : NULL;
}

static PyObject *job_disconnect(struct job *job, PyObject *rank)
{
    return call_with_rank(job, rank, wu_disconnect);
}

static PyObject *job_forget(struct job *job, PyObject *rank)
{
    return call_with_rank(job, rank, wu_forget);
}

static PyObject *job_watch(struct job *job, PyObject *number)
{
    int rank;
    struct request *request = PyArg_Parse(number, "i", &rank) ? request_new(job, NULL, rank) : NULL;
    wu_request *started = NULL;

    if (!request)
        return NULL;
    int rc = wu_watch(job->handle.pointer, rank, &started);
    return request_started(request, started, rc);
}

static PyObject *job_peer_info(struct job *job, PyObject *args)
{
    const char *name;
    int rank;
    wu_job *pointer =
        PyArg_ParseTuple(args, "is:peer_info", &rank, &name) ? handle_pointer(&job->handle) : NULL;

    return pointer ? text_or_none(wu_peer_info(pointer, rank, name)) : NULL;
}

static PyObject *job_address(struct job *job, PyObject *unused)
{
    wu_job *pointer = handle_pointer(&job->handle);

    (void)unused;
    if (!pointer)
        return NULL;
    ssize_t size = wu_address(pointer, NULL, 0);
    char *text = size > 0 ? PyMem_Malloc((size_t)size) : NULL;
    if (text)
        size = wu_address(pointer, text, (size_t)size);
    PyObject *address = size < 0 ? raise_last_error((int)size, WU_ANY_RANK)
                        : text   ? text_or_none(text)
                                 : PyErr_NoMemory();
    PyMem_Free(text);
    return address;
}

static PyObject *job_listen(struct job *job, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"address", NULL};
    const char *address = NULL;
    wu_job *pointer = PARSE("|z:listen", names, &address) ? handle_pointer(&job->handle) : NULL;

    if (!pointer)
        return NULL;
    joined_job(job)->has_outsiders = true;
    PyThreadState *thread = handle_enter(&job->handle); /* a name may take long to resolve */
    int rc = wu_listen(pointer, address);
    handle_exit(&job->handle, thread);
    return none_or_error(rc, WU_ANY_RANK);
}

static PyObject *job_attach(struct job *job, PyObject *text)
{
    const char *address;
    struct request *request =
        PyArg_Parse(text, "s", &address) ? request_new(job, NULL, WU_ANY_RANK) : NULL;
    wu_job *pointer = job->handle.pointer;
    wu_request *started = NULL;

    if (!request)
        return NULL;
    joined_job(job)->has_outsiders = true;
    PyThreadState *thread = handle_enter(&job->handle);
    int rc = wu_attach(pointer, address, &started);
    handle_exit(&job->handle, thread);
    return request_started(request, started, rc);
}

static PyObject *job_accept(struct job *job, PyObject *unused)
{
    struct request *request = request_new(job, NULL, WU_ANY_RANK);
    wu_request *started = NULL;

    (void)unused;
    if (!request)
        return NULL;
    int rc = wu_accept(job->handle.pointer, &started);
    return request_started(request, started, rc);
}

PyMethodDef peer_methods[] = {METHOD("connect", job_connect, WITH_KEYWORDS),
                              METHOD("disconnect", job_disconnect, METH_O),
                              METHOD("watch", job_watch, METH_O),
                              METHOD("peer_info", job_peer_info, METH_VARARGS),
                              METHOD("listen", job_listen, WITH_KEYWORDS),
                              METHOD("address", job_address, METH_NOARGS),
                              METHOD("attach", job_attach, METH_O),
                              METHOD("accept", job_accept, METH_NOARGS),
                              METHOD("forget", job_forget, METH_O),
                              {0}};
