/* Joining, by a launcher or by an allgather written in Python, and the job's log. */
#include "binding.h"

#include <fcntl.h>
#include <sys/socket.h>

const char **settings_of(PyObject *tuple)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    const char **settings = PyMem_Calloc((size_t)count + 1, sizeof *settings);

    if (!settings)
        return (void *)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "s", &settings[i])) {
            PyMem_Free((void *)settings);
            return NULL;
        }
    }
    return settings;
}

/* The library may log while it holds its lock, for which a thread with the GIL may be waiting. So
 * each line goes to a socket, which a Python thread reads. */
static void write_log(void *job, int level, const char *text)
{
    char level_byte = (char)level;
    struct iovec parts[] = {{&level_byte, 1}, {(void *)text, strlen(text)}};

    sendmsg(((struct job *)job)->log_fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2},
            MSG_DONTWAIT | MSG_NOSIGNAL);
}

struct gatherer {
    PyObject *function; /* takes this rank's bytes, and returns all ranks' bytes in one piece */
    int rank, size;
    PyThreadState *thread;
};

static bool gather_in_python(const struct gatherer *gatherer, const void *mine, size_t size,
                             void *all)
{
    PyObject *result = PyObject_CallFunction(gatherer->function, "y#", mine, (Py_ssize_t)size);
    size_t wanted = size * (size_t)gatherer->size;
    Py_ssize_t got;
    char *bytes;

    if (result && PyBytes_AsStringAndSize(result, &bytes, &got) == 0) {
        if ((size_t)got == wanted)
            memcpy(all, bytes, wanted);
        else
            PyErr_Format(PyExc_ValueError,
                         "the allgather returned %zd bytes, but must return %zu from each of %d "
                         "ranks",
                         got, size, gatherer->size);
    }
    Py_XDECREF(result);
    return !PyErr_Occurred();
}

static int allgather(void *arg, const void *mine, size_t size, void *all)
{
    struct gatherer *gatherer = arg;

    PyEval_RestoreThread(gatherer->thread);
    bool is_done = !PyErr_Occurred() && gather_in_python(gatherer, mine, size, all);
    gatherer->thread = PyEval_SaveThread();
    return is_done ? 0 : -1;
}

static bool join_as(struct job *job, const char *const *settings, struct gatherer *gatherer)
{
    wu_job *pointer = NULL;

    gatherer->thread = PyEval_SaveThread();
    wu_set_logger(NULL, job->log_fd >= 0 ? write_log : NULL, job);
    int rc = gatherer->function ? wu_join_with(settings, gatherer->rank, gatherer->size, allgather,
                                               gatherer, &pointer)
                                : wu_join(settings, &pointer);
    wu_set_logger(NULL, NULL, NULL);
    PyEval_RestoreThread(gatherer->thread);
    if (rc == 0)
        job_open(job, pointer);
    else if (!PyErr_Occurred())
        raise_last_error(rc, WU_ANY_RANK);
    return rc == 0;
}

static bool copy_log_fd(struct job *job, int fd)
{
    if (fd < 0 || (job->log_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) >= 0)
        return true;
    PyErr_SetFromErrno(PyExc_OSError);
    return false;
}

PyObject *join(PyObject *module, PyObject *args)
{
    struct gatherer gatherer = {0};
    PyTypeObject *type;
    PyObject *tuple;
    double timeout;
    int log_fd;

    (void)module;
    if (!PyArg_ParseTuple(args, "O!O!di|Oii:join", &PyType_Type, &type, &PyTuple_Type, &tuple,
                          &timeout, &log_fd, &gatherer.function, &gatherer.rank, &gatherer.size))
        return NULL;
    if (!PyType_IsSubtype(type, types.job))
        return PyErr_Format(PyExc_TypeError, "%R is not a type of job", type);
    const char **settings = settings_of(tuple);
    struct job *job = settings ? job_new(type, NULL) : NULL;
    if (job)
        job->timeout = timeout;
    if (job && !(copy_log_fd(job, log_fd) && join_as(job, settings, &gatherer)))
        Py_CLEAR(job);
    PyMem_Free((void *)settings);
    return (PyObject *)job;
}
