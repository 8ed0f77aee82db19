/* Collects requests from the library. Collecting frees a request, so no other thread may be using
 * it: threads take turns at wu_wait for each request, and at wu_poll for each job. */
#include "binding.h"

void request_finish(struct request *request, const wu_status *status)
{
    struct buffers *buffers = request->handle.buffers;
    /* A detached request has a reference to itself. With no other, it has no callbacks. */
    bool has_callbacks = request->is_detached && Py_REFCNT(&request->handle.base) > 1;

    Py_INCREF(&request->handle.base);
    request->handle.pointer = NULL;
    request->status = *status;
    request->has_ended = true;
    if (status->error && !(request->words = text_or_none(wu_error())))
        PyErr_Clear();
    if (request->allocates && !status->error) {
        void *allocated = buffers->allocated;
        buffers->allocated = NULL;
        if (!(request->data = view_of_allocated(allocated, status->size))) {
            request->status.error = -ENOMEM;
            PyErr_Clear();
        }
    }
    if (has_callbacks && PyList_Append(request->handle.job->ended, &request->handle.base) < 0)
        PyErr_WriteUnraisable(NULL);
    handle_forget(&request->handle);
    Py_DECREF(&request->handle.base);
}

/* Stands in for a slice while it is another thread's turn, and ends early if `*is_over`. */
static int sit_out(const struct turn *turn, const bool *is_over, int timeout_ms)
{
    double deadline = seconds_now() + timeout_ms / 1000.0;

    for (int pauses = 0; !is_free(turn) && !*is_over && seconds_now() < deadline;)
        pause_briefly(&pauses);
    return *is_over ? 0 : -ETIMEDOUT;
}

/* One request at a time, since wu_error describes only the last. Returns as wu_poll does. */
static int poll_one(struct job *job, int timeout_ms)
{
    wu_job *pointer = job->handle.pointer;
    wu_status status;

    job->polling.is_taken = true;
    PyThreadState *thread = handle_enter(&job->handle);
    int rc = wu_poll(pointer, &status, 1, timeout_ms);
    handle_exit(&job->handle, thread);
    job->polling.is_taken = false;
    if (rc == 1) {
        job->detached--;
        request_finish(status.context, &status);
    }
    return rc;
}

static int try_poll(void *arg, int timeout_ms)
{
    struct job *job = arg;

    if (!handle_pointer(&job->handle))
        return RAISED;
    if (!is_free(&job->polling))
        return sit_out(&job->polling, &(bool){false}, timeout_ms);
    int rc = poll_one(job, timeout_ms);
    for (int more = rc; more == 1 && job->detached;)
        more = handle_is_open(&job->handle) && is_free(&job->polling) ? poll_one(job, 0) : 0;
    return rc;
}

static int wait_for(struct request *request, int timeout_ms)
{
    wu_request *pointer = request->handle.pointer;
    wu_status status;

    request->waiting.is_taken = true;
    PyThreadState *thread = handle_enter(&request->handle);
    int rc = wu_wait(&pointer, &status, timeout_ms);
    handle_exit(&request->handle, thread);
    request->waiting.is_taken = false;
    if (pointer)
        return rc;
    status.error = rc;
    request_finish(request, &status);
    return 0;
}

static struct turn *turn_of(struct request *request)
{
    return request->is_detached ? &request->handle.job->polling : &request->waiting;
}

int request_try(void *arg, int timeout_ms)
{
    struct request *request = arg;

    if (request->has_ended)
        return 0;
    if (!handle_pointer(&request->handle))
        return RAISED;
    if (!is_free(turn_of(request)))
        return sit_out(turn_of(request), &request->has_ended, timeout_ms);
    if (!request->is_detached)
        return wait_for(request, timeout_ms);
    int rc = try_poll(request->handle.job, timeout_ms);
    return request->has_ended ? 0 : rc < 0 ? rc : -ETIMEDOUT;
}

/* Returns once the request has ended, or no thread is collecting it. False if the job has closed.
 */
static bool wait_for_turn(struct request *request)
{
    for (int pauses = 0; !request->has_ended;) {
        struct turn *turn = turn_of(request);
        if (!handle_pointer(&request->handle))
            return false;
        if (!turn->is_taken)
            break;
        wu_wake(request->handle.job->handle.pointer);
        turn->wanted_by++;
        pause_briefly(&pauses);
        turn->wanted_by--;
    }
    return true;
}

bool request_stop(struct request *request, int (*stop)(wu_request *))
{
    if (!wait_for_turn(request))
        return false;
    if (request->has_ended || stop(request->handle.pointer) < 0)
        return true;
    if (!request->is_detached)
        wait_for(request, 0);
    for (int found = request->is_detached; found == 1 && !request->has_ended;) {
        found = poll_one(request->handle.job, 0); /* others may have ended before it */
        if (!wait_for_turn(request))
            return false;
    }
    return true;
}

static void detach(struct request *request)
{
    request->is_detached = request->handle.is_kept = true;
    Py_INCREF(&request->handle.base);
    request->handle.job->detached++;
    wu_detach(request->handle.pointer, request);
}

bool request_detach(struct request *request)
{
    if (request->is_detached)
        return true;
    if (!wait_for_turn(request))
        return false;
    if (!request->has_ended && !request->is_detached)
        detach(request);
    return true;
}

void request_abandon(struct request *request)
{
    struct handle *old = &request->handle;
    struct request *heir = (void *)PyType_GenericAlloc(types.request, 0);
    struct buffers *buffers = old->buffers;

    old->buffers = NULL; /* without an heir they are never freed, which is at least safe */
    if (!heir) {
        PyErr_WriteUnraisable(NULL);
        return;
    }
    list_init(&heir->handle.in_job);
    heir->handle.job = (struct job *)Py_NewRef((PyObject *)old->job);
    heir->handle.forks = old->forks;
    heir->handle.buffers = buffers;
    handle_open(&heir->handle, old->pointer, old->is_closing);
    if (!old->is_closing)
        detach(heir);
    Py_DECREF(&heir->handle.base);
}

void collect_abandoned(struct job *job)
{
    if (job->detached && handle_is_open(&job->handle) && is_free(&job->polling))
        try_poll(job, 0);
}

/* ---- Calls on a job ---- */

static PyObject *job_poll(struct job *job, PyObject *unused)
{
    (void)unused;
    return try_poll(job, 0) == RAISED ? NULL : Py_NewRef(Py_None);
}

/* Waits for one slice at most, and returns the detached requests that have ended. */
static PyObject *job_ended(struct job *job, PyObject *unused)
{
    (void)unused;
    if (PyList_Size(job->ended) == 0 && try_poll(job, SLICE_MS) == RAISED)
        return NULL;
    PyObject *fresh = PyList_New(0), *ended = job->ended;
    if (!fresh)
        return NULL;
    job->ended = fresh;
    return ended;
}

static PyObject *job_fileno(struct job *job, PyObject *unused)
{
    wu_job *pointer = handle_pointer(&job->handle);

    (void)unused;
    if (!pointer)
        return NULL;
    int fd = wu_fd(pointer);
    return fd < 0 ? raise_last_error(fd, WU_ANY_RANK) : PyLong_FromLong(fd);
}

static PyObject *job_arm(struct job *job, PyObject *unused)
{
    wu_job *pointer = handle_pointer(&job->handle);

    (void)unused;
    if (!pointer)
        return NULL;
    int rc = wu_arm(pointer);
    return rc < 0 && rc != -EAGAIN ? raise_last_error(rc, WU_ANY_RANK) : PyBool_FromLong(rc == 0);
}

PyMethodDef collect_methods[] = {METHOD("poll", job_poll, METH_NOARGS),
                                 METHOD("_ended", job_ended, METH_NOARGS),
                                 METHOD("fileno", job_fileno, METH_NOARGS),
                                 METHOD("arm", job_arm, METH_NOARGS),
                                 {0}};
