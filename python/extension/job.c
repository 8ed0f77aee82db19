/* The type Job: what it is made of, its sub-jobs, and leaving. */
#include "binding.h"

#include <math.h>
#include <structmember.h>
#include <unistd.h>

struct job *job_new(PyTypeObject *type, struct job *parent)
{
    PyObject *ended = PyList_New(0);
    struct job *job = ended ? handle_new(type, NULL, NULL) : NULL;

    if (!job) {
        Py_XDECREF(ended);
        return NULL;
    }
    list_init(&job->children);
    job->handle.is_job = true;
    job->handle.job = parent ? (struct job *)Py_NewRef((PyObject *)joined_job(parent)) : NULL;
    job->timeout = parent ? parent->timeout : INFINITY;
    job->log_fd = -1;
    job->ended = ended;
    return job;
}

void job_open(struct job *job, wu_job *pointer)
{
    job->rank = wu_rank(pointer);
    job->size = wu_size(pointer);
    handle_open(&job->handle, pointer, true);
}

static void close_log(struct job *job)
{
    if (job->log_fd >= 0)
        close(job->log_fd);
    job->log_fd = -1;
}

static void job_dealloc(struct job *job)
{
    close_log(job);
    Py_XDECREF(job->ended);
    handle_dealloc(&job->handle);
}

PyThreadState *job_enter_untimed(struct job *job)
{
    for (struct job *each = job; each; each = each->handle.job)
        each->untimed_calls++;
    return handle_enter(&job->handle);
}

void job_exit_untimed(struct job *job, PyThreadState *thread)
{
    handle_exit(&job->handle, thread);
    for (struct job *each = job; each; each = each->handle.job)
        each->untimed_calls--;
}

/* ---- Leaving ---- */

/* A collective that another thread is in, perhaps since a Ctrl-C, ends only when a rank fails. */
static void break_untimed_calls(struct job *job)
{
    for (int rank = 0; job->handle.pointer && job->untimed_calls && rank < job->size; rank++)
        if (rank != job->rank)
            wu_disconnect(job->handle.pointer, rank);
}

static PyObject *leave_now(struct job *job)
{
    if (!handle_await_calls(&job->handle))
        return NULL;
    wu_job *pointer = job->handle.pointer;
    if (!pointer) /* another thread was first */
        return Py_NewRef(Py_None);
    job->handle.pointer = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = wu_leave(pointer);
    PyEval_RestoreThread(thread);
    PyObject *words = rc < 0 ? PyBytes_FromString(wu_error()) : NULL;
    close_log(job);
    handle_forget(&job->handle);
    PyList_SetSlice(job->ended, 0, PY_SSIZE_T_MAX, NULL);
    if (words)
        raise_error(rc, WU_ANY_RANK, PyBytes_AsString(words));
    Py_XDECREF(words);
    return rc < 0 ? NULL : Py_NewRef(Py_None);
}

/* A sub-job that cannot be freed now is freed with the joined job. */
static PyObject *leave_part(struct job *part)
{
    struct handle *joined = &part->handle.job->handle;

    if (!handle_is_open(joined) || part->untimed_calls)
        return Py_NewRef(Py_None);
    joined->calls++;
    PyObject *result = leave_now(part);
    joined->calls--;
    return result;
}

static PyObject *job_leave(struct job *job, PyObject *unused)
{
    (void)unused;
    /* While Python exits, a daemon thread never comes back from its call. */
    if (!job->handle.pointer || handle_is_inherited(&job->handle) ||
        (job->handle.calls && !Py_IsInitialized()))
        return Py_NewRef(Py_None);
    handle_start_closing(&job->handle);
    if (job->handle.job)
        return leave_part(job);
    break_untimed_calls(job);
    return leave_now(job);
}

/* ---- Sub-jobs ---- */

/* Takes `part`. */
static PyObject *part_made(struct job *part, wu_job *pointer, int rc)
{
    if (rc == 0 && pointer) {
        job_open(part, pointer);
        return &part->handle.base;
    }
    PyObject *result = none_or_error(rc, WU_ANY_RANK);
    Py_DECREF(&part->handle.base);
    return result;
}

static struct job *part_new(struct job *job)
{
    struct job *part = job_new(Py_TYPE(&job->handle.base), job);

    if (part && !handle_pointer(&job->handle))
        Py_CLEAR(part);
    return part;
}

static PyObject *job_split(struct job *job, PyObject *args)
{
    int color, order;
    struct job *part = PyArg_ParseTuple(args, "ii:split", &color, &order) ? part_new(job) : NULL;
    wu_job *pointer = job->handle.pointer, *made = NULL;

    if (!part)
        return NULL;
    PyThreadState *thread = job_enter_untimed(job);
    int rc = wu_split(pointer, color, order, &made);
    job_exit_untimed(job, thread);
    return part_made(part, made, rc);
}

/* `ranks` holds the bytes of an array of int. */
static PyObject *job_subset(struct job *job, PyObject *args)
{
    const char *bytes;
    Py_ssize_t size;
    struct job *part = PyArg_ParseTuple(args, "y#:subset", &bytes, &size) ? part_new(job) : NULL;
    wu_job *pointer = job->handle.pointer, *made = NULL;

    if (!part)
        return NULL;
    int count = (int)min_size((size_t)size / sizeof(int), INT_MAX);
    PyThreadState *thread = job_enter_untimed(job);
    int rc = wu_subset(pointer, (const void *)bytes, count, &made);
    job_exit_untimed(job, thread);
    return part_made(part, made, rc);
}

static PyObject *job_shrink(struct job *job, PyObject *unused)
{
    struct job *part = part_new(job);
    wu_job *pointer = job->handle.pointer, *made = NULL;

    (void)unused;
    if (!part)
        return NULL;
    PyThreadState *thread = job_enter_untimed(job);
    int rc = wu_shrink(pointer, &made);
    job_exit_untimed(job, thread);
    return part_made(part, made, rc);
}

static PyObject *job_parent_rank(struct job *job, PyObject *args)
{
    int rank;
    wu_job *pointer =
        PyArg_ParseTuple(args, "i:parent_rank", &rank) ? handle_pointer(&job->handle) : NULL;

    if (!pointer)
        return NULL;
    int rc = wu_parent_rank(pointer, rank);
    return rc < 0 ? raise_last_error(rc, WU_ANY_RANK) : PyLong_FromLong(rc);
}

/* ---- The type ---- */

PyMethodDef job_methods[] = {METHOD("_leave", job_leave, METH_NOARGS),
                             METHOD("_split", job_split, METH_VARARGS),
                             METHOD("_subset", job_subset, METH_VARARGS),
                             METHOD("_shrink", job_shrink, METH_NOARGS),
                             METHOD("parent_rank", job_parent_rank, METH_VARARGS),
                             METHOD("wake", job_wake, METH_NOARGS),
                             {0}};

static PyMemberDef members[] = {
    {"rank", T_INT, offsetof(struct job, rank), READONLY, "this process's rank"},
    {"size", T_INT, offsetof(struct job, size), READONLY, "the number of ranks"},
    {0}};

static bool add_methods(PyTypeObject *type, PyMethodDef *methods)
{
    bool is_added = true;

    for (PyMethodDef *method = methods; is_added && method->ml_name; method++) {
        PyObject *descriptor = PyDescr_NewMethod(type, method);
        is_added = descriptor &&
                   PyObject_SetAttrString((PyObject *)type, method->ml_name, descriptor) == 0;
        Py_XDECREF(descriptor);
    }
    return is_added;
}

PyTypeObject *job_type_new(void)
{
    static PyType_Slot slots[] = {
        {Py_tp_dealloc, job_dealloc}, {Py_tp_members, members}, {0, NULL}};
    static PyType_Spec spec = {"wireup._core.Job", sizeof(struct job), 0,
                               TYPE_FLAGS | Py_TPFLAGS_BASETYPE, slots};
    PyMethodDef *subjects[] = {job_methods,        peer_methods,     message_methods,
                               collective_methods, exchange_methods, collect_methods,
                               region_job_methods, group_job_methods};
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(&spec);

    for (size_t i = 0; type && i < sizeof subjects / sizeof subjects[0]; i++)
        if (!add_methods(type, subjects[i]))
            Py_CLEAR(type);
    return type;
}
