/* Multicast datagrams: the type Group. */
#include "binding.h"

#include <math.h>

static PyObject *job_open_group(struct job *job, PyObject *args)
{
    PyObject *tuple;
    const char **settings =
        PyArg_ParseTuple(args, "O!:open_group", &PyTuple_Type, &tuple) ? settings_of(tuple) : NULL;
    struct handle *group = settings ? handle_new(types.group, job, NULL) : NULL;
    wu_job *pointer = job->handle.pointer;
    wu_group *opened = NULL;
    int rc = 0;

    if (group) {
        PyThreadState *thread = job_enter_untimed(job);
        rc = wu_group_open(pointer, settings, &opened);
        job_exit_untimed(job, thread);
    }
    PyMem_Free((void *)settings);
    return group ? handle_opened(group, opened, rc) : NULL;
}

static PyObject *group_send(struct handle *group, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"data", "datagram_size", NULL};
    PyObject *data, *result = NULL;
    Py_ssize_t each = 0;
    struct buffers *buffers =
        PARSE("O|n:send", names, &data, &each) ? buffers_of(data, TO_READ) : NULL;
    wu_group *pointer = buffers ? handle_pointer(group) : NULL;

    if (pointer) {
        const Py_buffer *view = &buffers->views[0];
        PyThreadState *thread = handle_enter(group);
        int rc =
            wu_group_send(pointer, view->buf, (size_t)view->len, (size_t)(each ? each : view->len));
        handle_exit(group, thread);
        result = none_or_error(rc, WU_ANY_RANK);
    }
    buffers_free(buffers);
    return result;
}

struct receiving {
    struct handle *group;
    struct buffers *buffers;
    wu_status status;
};

static int try_receive(void *arg, int timeout_ms)
{
    struct receiving *call = arg;
    const Py_buffer *view = &call->buffers->views[0];
    wu_group *pointer = handle_pointer(call->group);

    if (!pointer)
        return RAISED;
    PyThreadState *thread = handle_enter(call->group);
    int rc = wu_group_recv(pointer, view->buf, (size_t)view->len, &call->status, timeout_ms);
    handle_exit(call->group, thread);
    return rc;
}

static PyObject *group_recv(struct handle *group, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"buffer", "timeout", NULL};
    struct receiving call = {.group = group, .status.rank = WU_ANY_RANK};
    double seconds = INFINITY;
    PyObject *object;

    if (!PARSE("O|O&:recv", names, &object, to_seconds, &seconds) ||
        !(call.buffers = buffers_of(object, TO_WRITE)))
        return NULL;
    int rc = wait_in_slices(group->job, seconds, try_receive, &call);
    PyObject *result =
        rc < 0 ? raise_after_wait(rc, call.status.rank) : status_new(&call.status, NULL);
    buffers_free(call.buffers);
    return result;
}

static PyObject *group_count(struct handle *group, PyObject *args)
{
    const char *name;
    int rank;
    wu_group *pointer =
        PyArg_ParseTuple(args, "is:count", &rank, &name) ? handle_pointer(group) : NULL;

    if (!pointer)
        return NULL;
    int64_t count = wu_group_count(pointer, rank, name);
    return count < 0 ? raise_last_error((int)count, rank) : PyLong_FromLongLong(count);
}

static PyObject *group_info(struct handle *group, PyObject *text)
{
    const char *name;
    wu_group *pointer = PyArg_Parse(text, "s", &name) ? handle_pointer(group) : NULL;

    return pointer ? text_or_none(wu_group_info(pointer, name)) : NULL;
}

static PyObject *group_max_size(struct handle *group, void *unused)
{
    wu_group *pointer = handle_pointer(group);

    (void)unused;
    return pointer ? PyLong_FromSize_t(wu_group_max_size(pointer)) : NULL;
}

static PyObject *group_close(struct handle *group, PyObject *unused)
{
    (void)unused;
    if (!handle_is_open(group))
        return Py_NewRef(Py_None);
    handle_start_closing(group);
    if (!handle_await_calls(group))
        return NULL;
    if (handle_is_open(&group->job->handle)) { /* or else leaving the job closes it */
        wu_group_close(group->pointer);
        handle_forget(group);
    }
    return Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {METHOD("send", group_send, WITH_KEYWORDS),
                                METHOD("recv", group_recv, WITH_KEYWORDS),
                                METHOD("count", group_count, METH_VARARGS),
                                METHOD("info", group_info, METH_O),
                                METHOD("close", group_close, METH_NOARGS),
                                CLOSED_BY_WITH,
                                {0}};
static PyGetSetDef fields[] = {{"max_size", (getter)group_max_size, NULL, NULL, NULL}, {0}};
static PyType_Slot slots[] = {{Py_tp_doc, "A multicast group."},
                              {Py_tp_dealloc, handle_dealloc},
                              {Py_tp_methods, methods},
                              {Py_tp_getset, fields},
                              {0, NULL}};
PyType_Spec group_spec = {"wireup.Group", sizeof(struct handle), 0, TYPE_FLAGS, slots};

PyMethodDef group_job_methods[] = {METHOD("_open_group", job_open_group, METH_VARARGS), {0}};
