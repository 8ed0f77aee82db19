/* The life of a Python object that stands for one of the library's. Whatever the program does, the
 * library never sees an object that it has freed, or one from before a fork. */
#include "binding.h"

#include <pthread.h>

static unsigned forks;

static void count_fork(void)
{
    forks++;
}

int handles_watch_forks(void)
{
    if (pthread_atfork(NULL, NULL, count_fork) == 0)
        return 0;
    PyErr_NoMemory();
    return -1;
}

static struct list *children_of(struct handle *handle)
{
    return handle->is_job ? &((struct job *)handle)->children : NULL;
}

static struct handle *parent_of(const struct handle *handle)
{
    return (struct handle *)handle->job;
}

void *handle_new(PyTypeObject *type, struct job *job, struct buffers *buffers)
{
    struct handle *handle = (void *)PyType_GenericAlloc(type, 0);

    if (!handle) {
        buffers_free(buffers);
        return NULL;
    }
    list_init(&handle->in_job);
    handle->job = (struct job *)Py_XNewRef((PyObject *)job);
    handle->buffers = buffers;
    handle->forks = forks;
    if (job && !handle_pointer(&job->handle))
        Py_CLEAR(handle);
    return handle;
}

void handle_dealloc(struct handle *handle)
{
    list_remove(&handle->in_job);
    buffers_free(handle->buffers);
    Py_XDECREF((PyObject *)handle->job);
    object_free(handle);
}

void handle_open(struct handle *handle, void *pointer, bool is_kept)
{
    handle->pointer = pointer;
    handle->is_kept = is_kept;
    if (is_kept)
        Py_INCREF(&handle->base);
    if (handle->job) {
        handle->is_closing = handle->job->handle.is_closing;
        list_append(&handle->job->children, &handle->in_job);
    }
}

PyObject *handle_opened(struct handle *handle, void *pointer, int rc)
{
    if (rc < 0) {
        raise_last_error(rc, WU_ANY_RANK);
        Py_DECREF(&handle->base);
        return NULL;
    }
    handle_open(handle, pointer, true);
    return &handle->base;
}

void handle_forget(struct handle *handle)
{
    struct list *children = children_of(handle);
    struct buffers *buffers = handle->buffers;
    bool was_kept = handle->is_kept;

    handle->pointer = handle->buffers = NULL;
    handle->is_kept = false;
    list_remove(&handle->in_job);
    for (struct list *node; children && (node = list_pop(children));)
        handle_forget(container_of(node, struct handle, in_job));
    buffers_free(buffers);
    if (was_kept)
        Py_DECREF(&handle->base);
}

bool handle_is_inherited(const struct handle *handle)
{
    return handle->forks != forks;
}

bool handle_is_open(const struct handle *handle)
{
    return handle->pointer && !handle->is_closing && !handle_is_inherited(handle);
}

void *handle_pointer(const struct handle *handle)
{
    if (handle_is_open(handle))
        return handle->pointer;
    if (handle_is_inherited(handle))
        return raise_error(-EBADF, WU_ANY_RANK,
                           "the job was joined before a fork, and only the parent may use it");
    if (handle->is_job || !handle_is_open(parent_of(handle)))
        return raise_error(-EBADF, WU_ANY_RANK, "this process has left the job");
    return raise_error(-EBADF, WU_ANY_RANK, "this region, remote or group has been closed");
}

void handle_count_calls(struct handle *handle, int change)
{
    for (; handle; handle = parent_of(handle))
        handle->calls += change;
}

PyThreadState *handle_enter(struct handle *handle)
{
    handle_count_calls(handle, 1);
    return PyEval_SaveThread();
}

void handle_exit(struct handle *handle, PyThreadState *thread)
{
    PyEval_RestoreThread(thread);
    handle_count_calls(handle, -1);
}

void handle_start_closing(struct handle *handle)
{
    struct list *children = children_of(handle);

    handle->is_closing = true;
    if (children)
        list_each(node, children)
            handle_start_closing(container_of(node, struct handle, in_job));
}

bool handle_await_calls(struct handle *handle)
{
    struct job *joined = handle->job ? joined_job(handle->job) : (struct job *)handle;

    for (int pauses = 0; handle->calls;) {
        wu_wake(joined->handle.pointer);
        pause_briefly(&pauses);
        if (PyErr_CheckSignals() < 0)
            return false;
    }
    return true;
}

PyObject *handle_self(PyObject *self, PyObject *unused)
{
    (void)unused;
    return Py_NewRef(self);
}

PyObject *handle_close_on_exit(PyObject *self, PyObject *args)
{
    (void)args;
    return PyObject_CallMethod(self, "close", NULL);
}
