/* Waits for the first of several requests. */
#include "binding.h"

#include <math.h>

struct any_wait {
    PyObject *tuple;
    Py_ssize_t count;
    wu_request **pointers;
    struct request *first; /* to end */
};

static struct request *request_at(const struct any_wait *wait, Py_ssize_t index)
{
    return (struct request *)PyTuple_GetItem(wait->tuple, index);
}

static void set_taken(const struct any_wait *wait, bool is_taken)
{
    for (Py_ssize_t i = 0; i < wait->count; i++) {
        struct request *request = request_at(wait, i);
        wait->pointers[i] = request->handle.pointer;
        request->waiting.is_taken = is_taken;
        handle_count_calls(&request->handle, is_taken ? 1 : -1);
    }
}

static int wait_in_library(struct any_wait *wait, int timeout_ms)
{
    wu_status status;

    set_taken(wait, true);
    PyThreadState *thread = PyEval_SaveThread();
    int index = wu_wait_any(wait->pointers, (size_t)wait->count, &status, timeout_ms);
    PyEval_RestoreThread(thread);
    set_taken(wait, false);
    if (index < 0)
        return index;
    wait->first = request_at(wait, index);
    request_finish(wait->first, &status);
    return 0;
}

/* For when some other thread collects one of them. */
static int poll_each(struct any_wait *wait, int timeout_ms)
{
    int pauses = 5; /* under a millisecond */

    for (Py_ssize_t i = 0; i < wait->count; i++) {
        wait->first = request_at(wait, i);
        int rc = request_try(wait->first, 0);
        if (rc != -ETIMEDOUT)
            return rc;
    }
    if (timeout_ms)
        pause_briefly(&pauses);
    return -ETIMEDOUT;
}

static int try_any(void *arg, int timeout_ms)
{
    struct any_wait *wait = arg;
    bool are_all_free = true;

    for (Py_ssize_t i = 0; i < wait->count; i++) {
        struct request *request = wait->first = request_at(wait, i);
        if (!handle_is_open(&request->handle))
            return request_try(request, 0);
        are_all_free &= !request->is_detached && is_free(&request->waiting);
    }
    return are_all_free ? wait_in_library(wait, timeout_ms) : poll_each(wait, timeout_ms);
}

static PyObject *wait_for_first(struct any_wait *wait, double seconds)
{
    for (Py_ssize_t i = 0; i < wait->count; i++)
        if (Py_TYPE(PyTuple_GetItem(wait->tuple, i)) != types.request)
            return PyErr_Format(PyExc_TypeError, "item %zd of `requests` is not a request", i);
    if (!wait->count)
        return PyErr_Format(PyExc_ValueError, "`requests` is empty");
    if (!(wait->pointers = PyMem_Calloc((size_t)wait->count, sizeof(wu_request *))))
        return PyErr_NoMemory();
    int rc = wait_in_slices(request_at(wait, 0)->handle.job, seconds, try_any, wait);
    PyMem_Free((void *)wait->pointers);
    return rc < 0 ? raise_after_wait(rc, WU_ANY_RANK) : Py_NewRef(&wait->first->handle.base);
}

PyObject *wait_any(PyObject *module, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"requests", "timeout", NULL};
    struct any_wait wait = {0};
    double seconds = INFINITY;
    PyObject *requests;

    (void)module;
    if (!PARSE("O|O&:wait_any", names, &requests, to_seconds, &seconds) ||
        !(wait.tuple = PySequence_Tuple(requests)))
        return NULL;
    wait.count = PyTuple_Size(wait.tuple);
    PyObject *first = wait_for_first(&wait, seconds);
    Py_DECREF(wait.tuple);
    return first;
}
