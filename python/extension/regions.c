/* One-sided access: the types Region and Remote. */
#include "binding.h"

/* ---- Region ---- */

static unsigned access_of(int read, int write)
{
    return (read ? WU_REMOTE_READ : 0) | (write ? WU_REMOTE_WRITE : 0);
}

static PyObject *job_register(struct job *job, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"buffer", "read", "write", NULL};
    int read = 0, write = 0;
    wu_region *pointer = NULL;
    PyObject *object;

    if (!PARSE("O|$pp:register", names, &object, &read, &write))
        return NULL;
    struct buffers *buffers = buffers_of(object, write ? TO_WRITE : TO_READ);
    if (!buffers || !handle_pointer(&job->handle)) {
        buffers_free(buffers);
        return NULL;
    }
    struct handle *region = handle_new(types.region, joined_job(job), buffers);
    if (!region)
        return NULL;
    int rc = wu_region_register(region->job->handle.pointer, buffers->views[0].buf,
                                (size_t)buffers->views[0].len, access_of(read, write), &pointer);
    return handle_opened(region, pointer, rc);
}

static PyObject *job_alloc(struct job *job, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"size", "read", "write", NULL};
    int read = 0, write = 0;
    wu_region *pointer = NULL;
    Py_ssize_t size;

    if (!PARSE("n|$pp:alloc", names, &size, &read, &write) || !handle_pointer(&job->handle))
        return NULL;
    if (size < 0)
        return PyErr_Format(PyExc_ValueError, "the size is %zd, but it takes 0 or more", size);
    struct handle *region = handle_new(types.region, joined_job(job), NULL);
    if (!region)
        return NULL;
    int rc = wu_region_alloc(region->job->handle.pointer, (size_t)size, access_of(read, write),
                             &pointer);
    if (rc < 0)
        return handle_opened(region, NULL, rc);
    /* An array made from the memory may outlive the region, so Python decides when to unmap it. */
    PyObject *memory = memory_of_region(pointer, (size_t)size);
    region->buffers = memory ? buffers_of(memory, TO_WRITE) : NULL;
    if (!region->buffers) {
        wu_region_close(pointer);
        Py_CLEAR(region);
    }
    Py_XDECREF(memory);
    return region ? handle_opened(region, pointer, 0) : NULL;
}

static PyObject *region_memory(struct handle *region, void *unused)
{
    (void)unused;
    if (!handle_pointer(region))
        return NULL;
    PyObject *owner = Py_XNewRef(region->buffers->views[0].obj);
    PyObject *view = PyMemoryView_FromObject(owner ? owner : Py_None);
    Py_XDECREF(owner);
    return view;
}

static PyObject *region_key(struct handle *region, void *unused)
{
    wu_region *pointer = handle_pointer(region);

    (void)unused;
    if (!pointer)
        return NULL;
    ssize_t size = wu_region_key(pointer, NULL, 0);
    if (size < 0)
        return raise_last_error((int)size, WU_ANY_RANK);
    PyObject *key = PyBytes_FromStringAndSize(NULL, size);
    if (key)
        wu_region_key(pointer, PyBytes_AsString(key), (size_t)size);
    return key;
}

static PyObject *region_close(struct handle *region, PyObject *unused)
{
    (void)unused;
    if (!handle_is_open(region))
        return Py_NewRef(Py_None);
    int rc = wu_region_close(region->pointer);
    if (rc == 0)
        handle_forget(region);
    return none_or_error(rc, WU_ANY_RANK);
}

static PyMethodDef region_methods[] = {
    METHOD("close", region_close, METH_NOARGS), CLOSED_BY_WITH, {0}};
static PyGetSetDef region_fields[] = {{"memory", (getter)region_memory, NULL, NULL, NULL},
                                      {"key", (getter)region_key, NULL, NULL, NULL},
                                      {0}};
static PyType_Slot region_slots[] = {{Py_tp_doc, "Local memory that other ranks may access."},
                                     {Py_tp_dealloc, handle_dealloc},
                                     {Py_tp_methods, region_methods},
                                     {Py_tp_getset, region_fields},
                                     {0, NULL}};
PyType_Spec region_spec = {"wireup.Region", sizeof(struct handle), 0, TYPE_FLAGS, region_slots};

/* ---- Remote ---- */

static PyObject *job_open_remote(struct job *job, PyObject *object)
{
    struct buffers *key = buffers_of(object, TO_READ);
    struct handle *remote = key ? handle_new(types.remote, job, NULL) : NULL;
    wu_remote *pointer = NULL;
    PyObject *made = NULL;

    if (remote) {
        int rc = wu_remote_open(job->handle.pointer, key->views[0].buf, (size_t)key->views[0].len,
                                &pointer);
        made = handle_opened(remote, pointer, rc);
    }
    buffers_free(key);
    return made;
}

enum access { PUT, GET, NOTIFY };

/* `place` is an offset or a tag. */
static PyObject *start_access(struct handle *remote, enum access access, long long place,
                              PyObject *object)
{
    if (place < 0)
        return PyErr_Format(PyExc_ValueError, "an offset or tag takes 0 or more, not %lld", place);
    struct buffers *buffers = buffers_of(object, access == GET ? TO_WRITE : TO_READ);
    struct request *request = buffers ? request_new(remote->job, buffers, WU_ANY_RANK) : NULL;
    wu_remote *pointer = request ? handle_pointer(remote) : NULL;
    if (!pointer) {
        Py_XDECREF((PyObject *)request);
        return NULL;
    }
    void *memory = buffers->views[0].buf;
    size_t size = (size_t)buffers->views[0].len;
    wu_request *started = NULL;
    int rc = access == PUT   ? wu_put(pointer, (size_t)place, memory, size, &started)
             : access == GET ? wu_get(pointer, (size_t)place, memory, size, &started)
                             : wu_notify(pointer, place, memory, size, &started);
    return request_started(request, started, rc);
}

static PyObject *remote_put(struct handle *remote, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"offset", "data", NULL};
    long long offset;
    PyObject *data;

    return PARSE("LO:put", names, &offset, &data) ? start_access(remote, PUT, offset, data) : NULL;
}

static PyObject *remote_get(struct handle *remote, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"offset", "buffer", NULL};
    long long offset;
    PyObject *to;

    return PARSE("LO:get", names, &offset, &to) ? start_access(remote, GET, offset, to) : NULL;
}

static PyObject *remote_notify(struct handle *remote, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"tag", "data", NULL};
    PyObject *data = Py_None;
    long long tag;

    return PARSE("L|O:notify", names, &tag, &data) ? start_access(remote, NOTIFY, tag, data) : NULL;
}

static PyObject *remote_close(struct handle *remote, PyObject *unused)
{
    (void)unused;
    if (handle_is_open(remote)) {
        wu_remote_close(remote->pointer);
        handle_forget(remote);
    }
    return Py_NewRef(Py_None);
}

static PyMethodDef remote_methods[] = {METHOD("put", remote_put, WITH_KEYWORDS),
                                       METHOD("get", remote_get, WITH_KEYWORDS),
                                       METHOD("notify", remote_notify, WITH_KEYWORDS),
                                       METHOD("close", remote_close, METH_NOARGS),
                                       CLOSED_BY_WITH,
                                       {0}};
static PyType_Slot remote_slots[] = {{Py_tp_doc, "Another rank's region."},
                                     {Py_tp_dealloc, handle_dealloc},
                                     {Py_tp_methods, remote_methods},
                                     {0, NULL}};
PyType_Spec remote_spec = {"wireup.Remote", sizeof(struct handle), 0, TYPE_FLAGS, remote_slots};

PyMethodDef region_job_methods[] = {METHOD("register", job_register, WITH_KEYWORDS),
                                    METHOD("alloc", job_alloc, WITH_KEYWORDS),
                                    METHOD("open_remote", job_open_remote, METH_O),
                                    {0}};
