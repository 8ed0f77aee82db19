/* What the files of the Python extension share.
 *
 * The GIL guards all state here, and is released only between handle_enter and handle_exit. A wait
 * is cut into slices, between which Python's signal handlers run. Parsing arguments and releasing
 * buffers can run Python code, which may close anything. So a call asks for its handle's pointer
 * last, just before it calls the library. */
#ifndef WIREUP_PYTHON_BINDING_H
#define WIREUP_PYTHON_BINDING_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030b0000 /* 3.11 added the buffer protocol to the stable ABI */
#include <Python.h>
#undef Py_RETURN_NONE /* some later headers take no reference in it, which 3.11 needs */

#include "util/list.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <wireup/wireup.h>

/* Python's tables hold every method as a PyCFunction, and keywords as `char *`. */
#define DOCUMENTED(name, function, flags, doc)                    \
    {                                                             \
        name, (PyCFunction)(void (*)(void))(function), flags, doc \
    }
#define METHOD(name, function, flags) DOCUMENTED(name, function, flags, NULL)

/* Python takes a method's signature from its docstring. `parameters` are those after self. */
#define DESCRIBED(name, function, flags, parameters, text) \
    DOCUMENTED(name, function, flags, name "($self" parameters ")\n--\n\n" text)
#define WITH_KEYWORDS (METH_VARARGS | METH_KEYWORDS)
#define PARSE(format, names, ...) \
    PyArg_ParseTupleAndKeywords(args, keywords, format, (char **)(names), __VA_ARGS__)
#define TYPE_FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION)

/* ---- module.c ---- */

extern struct types {
    PyTypeObject *job, *request, *status, *memory, *region, *remote, *group;
} types;

/* Calls a function of the package's Python half. */
#define call_python(module, function, ...) \
    call_and_release(import_from(module, function), Py_BuildValue(__VA_ARGS__))
PyObject *import_from(const char *module, const char *name);
PyObject *call_and_release(PyObject *function, PyObject *args);

/* Each sets an exception and returns NULL. `rank` is the one at fault, or WU_ANY_RANK. */
PyObject *raise_error(int error, int rank, const char *words);
PyObject *raise_last_error(int error, int rank);

/* None, or the library's error. */
PyObject *none_or_error(int rc, int rank);
PyObject *text_or_none(const char *text);

/* Frees an object of one of `types`. */
void object_free(void *object);

/* ---- status.c ---- */

/* `data` is NULL, or the message that the library allocated. */
PyObject *status_new(const wu_status *status, PyObject *data);
extern PyType_Spec status_spec;

/* ---- buffers.c ---- */

/* The memory that a request or a region keeps alive. */
struct buffers {
    void *allocated; /* by wu_irecv_alloc */
    Py_ssize_t count;
    Py_buffer views[];
};

enum direction { TO_READ, TO_WRITE };

struct buffers *buffers_new(Py_ssize_t capacity);
void buffers_free(struct buffers *buffers);

/* Appends to the text of the exception that has been raised. */
void add_remedy(const char *remedy);

/* Adds a view of `object`, where None counts as empty. On failure, frees `buffers`. */
bool buffers_add(struct buffers *buffers, PyObject *object, enum direction direction);

/* A view of one object; and of a first to read and a second to write. */
struct buffers *buffers_of(PyObject *object, enum direction direction);
struct buffers *buffers_of_pair(PyObject *in, PyObject *out);

/* Views of all of a tuple's items, of which the first `to_read` are not written. */
struct buffers *buffers_of_tuple(PyObject *tuple, Py_ssize_t to_read);

/* An array for PyMem_Free, or NULL with `buffers` freed. */
struct iovec *buffers_parts(struct buffers *buffers);

/* A memoryview that frees the memory once nothing uses it, as does a failure. */
PyObject *view_of_allocated(void *address, size_t size);

/* An object with the buffer protocol, which takes over the memory of an allocated region. */
PyObject *memory_of_region(wu_region *region, size_t size);

PyObject *memory_at(PyObject *module, PyObject *args);
extern PyType_Spec memory_spec;

/* ---- handle.c ---- */

/* The start of each Python object that stands for an object of the library's. */
struct handle {
    PyObject base;
    void *pointer;      /* the library's object, until that is freed */
    struct job *job;    /* what it belongs to, with a reference; NULL for a job that was joined */
    struct list in_job; /* while it has `pointer` */
    struct buffers *buffers;
    unsigned forks; /* how many the process had seen when this was made */
    int calls;      /* that use it or its children now, without the GIL */
    bool is_job;
    bool is_closing; /* no further call may start */
    bool is_kept;    /* it has a reference to itself while it has `pointer` */
};

/* Lets one thread at a time do something that frees requests. */
struct turn {
    bool is_taken;
    int wanted_by; /* so many threads, which go before those that only wait */
};

static inline bool is_free(const struct turn *turn)
{
    return !turn->is_taken && !turn->wanted_by;
}

struct job {
    struct handle handle;
    struct list children; /* of struct handle. Only the joined job has sub-jobs and regions */
    int rank, size;
    double timeout;      /* the setting, in seconds */
    int log_fd;          /* or -1 */
    int untimed_calls;   /* those of handle.calls that wu_wake does not end */
    bool has_outsiders;  /* it has listened or attached */
    int waiters;         /* calls that job.wake() would end */
    unsigned wakes;      /* counts job.wake() */
    bool is_woken;       /* by a job.wake() that found no waiter */
    int detached;        /* how many requests wu_poll has still to report */
    struct turn polling; /* to call wu_poll */
    PyObject *ended;     /* a list of the detached requests that await their callbacks */
};

int handles_watch_forks(void);

/* Takes `buffers`, also on failure. Fails if `job` is not open. */
void *handle_new(PyTypeObject *type, struct job *job, struct buffers *buffers);
void handle_dealloc(struct handle *handle);

/* Makes it stand for `pointer`. If kept, it stays until it is closed or its job is left. */
void handle_open(struct handle *handle, void *pointer, bool is_kept);

/* After a call that makes a kept object: opens and returns the handle, or frees it and raises. */
PyObject *handle_opened(struct handle *handle, void *pointer, int rc);

/* For when the library has freed its object. Does the same for a job's children. */
void handle_forget(struct handle *handle);

bool handle_is_inherited(const struct handle *handle);
bool handle_is_open(const struct handle *handle);

/* The library's object, or NULL with an exception that says why not. */
void *handle_pointer(const struct handle *handle);

/* Release and retake the GIL, around a call that uses the handle. */
PyThreadState *handle_enter(struct handle *handle);
void handle_exit(struct handle *handle, PyThreadState *thread);

/* The part of those that keeps the handle and its job from being freed. */
void handle_count_calls(struct handle *handle, int change);

/* Lets no further call start on it, or on a job's children. */
void handle_start_closing(struct handle *handle);

/* Waits for the calls under way. False if a signal handler raised. */
bool handle_await_calls(struct handle *handle);

PyObject *handle_self(PyObject *self, PyObject *unused);
PyObject *handle_close_on_exit(PyObject *self, PyObject *args);
#define CLOSED_BY_WITH                             \
    METHOD("__enter__", handle_self, METH_NOARGS), \
        METHOD("__exit__", handle_close_on_exit, METH_VARARGS)

static inline struct job *joined_job(struct job *job)
{
    return job->handle.job ? job->handle.job : job;
}

/* ---- wait.c ---- */

enum { SLICE_MS = 50 };

double seconds_now(void);

/* For "O&": None or seconds, as a double. None leaves the default, and infinity is no limit. */
int to_seconds(PyObject *object, void *seconds);

/* One try at something, for up to `timeout_ms`. Returns as the library does, or RAISED. */
typedef int attempt(void *arg, int timeout_ms);
enum { RAISED = INT_MIN };

/* Tries until the result is not -ETIMEDOUT or -EINTR. Returns those only at the time limit, or
 * after job.wake(). */
int wait_in_slices(struct job *job, double seconds, attempt *try_once, void *arg);

/* The exception for a result of wait_in_slices. */
PyObject *raise_after_wait(int rc, int rank);

/* Lets other threads run, for longer at each call. `*pauses` starts at 0. */
void pause_briefly(int *pauses);

PyObject *job_wake(struct job *job, PyObject *unused);

/* ---- request.c ---- */

struct request {
    struct handle handle;
    wu_status status;
    PyObject *words;     /* of its failure */
    PyObject *data;      /* what wu_irecv_alloc received */
    struct turn waiting; /* to call wu_wait */
    int peer;            /* the rank that it names, or WU_ANY_RANK */
    bool has_ended, is_detached, is_receive, allocates;
};

typedef PyObject *start_call(struct job *job, PyObject *args, PyObject *keywords);

/* Takes `buffers`. The job is open on success, and until Python code next runs. */
struct request *request_new(struct job *job, struct buffers *buffers, int peer);

/* After the call that starts it: returns the request, or frees it and raises. */
PyObject *request_started(struct request *request, wu_request *started, int rc);

/* Makes a blocking call of one that starts a request. It takes a further keyword, `timeout`. */
PyObject *start_and_wait(start_call *start, const char *name, struct job *job, PyObject *args,
                         PyObject *keywords);
#define BLOCKING(name)                                                              \
    static PyObject *blocking_##name(struct job *job, PyObject *args, PyObject *kw) \
    {                                                                               \
        return start_and_wait(start_##name, #name, job, args, kw);                  \
    }
#define BOTH_FORMS(name, parameters, text)                                                  \
    DESCRIBED(#name, blocking_##name, WITH_KEYWORDS, parameters ", *, timeout=None", text), \
        DESCRIBED("i" #name, start_##name, WITH_KEYWORDS, parameters,                       \
                  "Starts " #name "(), and returns a Request to wait for or await.")

extern PyType_Spec request_spec;

/* ---- collect.c ---- */

/* An `attempt` to see a request end. Returns 0 once it has, whatever its own result. */
int request_try(void *arg, int timeout_ms);

/* Records its end. Must follow the call that collected it, whose words wu_error still has. */
void request_finish(struct request *request, const wu_status *status);

/* Calls wu_abort, or wu_cancel. False with an exception if the job has closed. */
bool request_stop(struct request *request, int (*stop)(wu_request *));

/* Has job._ended() report the request. */
bool request_detach(struct request *request);

/* For a request that is being freed before its end: keeps its buffers until then. */
void request_abandon(struct request *request);

/* Frees the abandoned requests that have ended. */
void collect_abandoned(struct job *job);

/* ---- wait_any.c ---- */

PyObject *wait_any(PyObject *module, PyObject *args, PyObject *keywords);

/* ---- messages.c ---- */

/* The library does this only for a wait without a time limit, and a slice has one. */
bool raise_if_no_sender_is_left(struct job *job);

/* ---- The methods of a job, by subject ---- */

extern PyMethodDef job_methods[], peer_methods[], message_methods[], collective_methods[],
    exchange_methods[], collect_methods[], region_job_methods[], group_job_methods[];

/* ---- job.c and join.c ---- */

struct job *job_new(PyTypeObject *type, struct job *parent);
void job_open(struct job *job, wu_job *pointer);

/* As handle_enter and handle_exit, for a call without a time limit. */
PyThreadState *job_enter_untimed(struct job *job);
void job_exit_untimed(struct job *job, PyThreadState *thread);

PyTypeObject *job_type_new(void);
PyObject *join(PyObject *module, PyObject *args);

/* The array for PyMem_Free of a tuple of "name=value". It is valid while the tuple is. */
const char **settings_of(PyObject *tuple);

/* ---- regions.c and groups.c ---- */

extern PyType_Spec region_spec, remote_spec, group_spec;

#endif
