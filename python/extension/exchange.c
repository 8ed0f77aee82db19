/* The key-value exchange. */
#include "binding.h"

static const char *const scope_names[] = {
    [WU_SCOPE_ALL] = "all", [WU_SCOPE_HOST] = "host", [WU_SCOPE_OTHER_HOSTS] = "other_hosts"};

static PyObject *job_publish(struct job *job, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"key", "value", "scope", NULL};
    const char *key, *scope_name = "all";
    PyObject *value;
    int scope = 0;

    if (!PARSE("sO|s:publish", names, &key, &value, &scope_name))
        return NULL;
    while (strcmp(scope_name, scope_names[scope]) != 0)
        if (++scope > WU_SCOPE_OTHER_HOSTS)
            return PyErr_Format(PyExc_ValueError,
                                "scope is '%s', but it takes all, host or other_hosts", scope_name);
    struct buffers *buffers = buffers_of(value, TO_READ);
    wu_job *pointer = buffers ? handle_pointer(&job->handle) : NULL;
    PyObject *result = NULL;
    if (pointer) {
        const Py_buffer *view = &buffers->views[0];
        int rc = wu_publish(pointer, scope, key, view->buf, (size_t)view->len);
        result = none_or_error(rc, WU_ANY_RANK);
    }
    buffers_free(buffers);
    return result;
}

static PyObject *job_fence(struct job *job, PyObject *unused)
{
    wu_job *pointer = handle_pointer(&job->handle);

    (void)unused;
    if (!pointer)
        return NULL;
    PyThreadState *thread = job_enter_untimed(job);
    int rc = wu_fence(pointer);
    job_exit_untimed(job, thread);
    return none_or_error(rc, WU_ANY_RANK);
}

static PyObject *job_lookup(struct job *job, PyObject *args)
{
    const char *key;
    int rank;
    wu_job *pointer =
        PyArg_ParseTuple(args, "is:lookup", &rank, &key) ? handle_pointer(&job->handle) : NULL;

    if (!pointer)
        return NULL;
    /* Another thread's fence may replace the value between the two calls. */
    for (;;) {
        ssize_t size = wu_lookup(pointer, rank, key, NULL, 0);
        if (size < 0)
            return raise_last_error((int)size, rank);
        PyObject *value = PyBytes_FromStringAndSize(NULL, size);
        if (!value || wu_lookup(pointer, rank, key, PyBytes_AsString(value), (size_t)size) == size)
            return value;
        Py_DECREF(value);
    }
}

PyMethodDef exchange_methods[] = {METHOD("publish", job_publish, WITH_KEYWORDS),
                                  METHOD("_fence", job_fence, METH_NOARGS),
                                  METHOD("lookup", job_lookup, METH_VARARGS),
                                  {0}};
