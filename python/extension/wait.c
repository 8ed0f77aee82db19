/* Waiting in slices, so that Ctrl-C, job.wake() and the closing of a job all end a wait. */
#include "binding.h"

#include <math.h>
#include <time.h>

enum { FIRST_PAUSE_NS = 20000, MOST_DOUBLINGS = 8 };

int to_seconds(PyObject *object, void *seconds)
{
    if (object == Py_None)
        return 1;
    double value = PyFloat_AsDouble(object);
    if (value >= 0) {
        *(double *)seconds = value;
        return 1;
    }
    if (!PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "the timeout is %R, but it takes 0 or more seconds, or None",
                     object);
    return 0;
}

double seconds_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int slice_of(double seconds)
{
    return seconds * 1000 >= SLICE_MS ? SLICE_MS : (int)(seconds * 1000 + 0.999);
}

/* The extension uses wu_wake for its own ends too, so -EINTR alone means only "look again". */
static int try_slices(struct job *job, double seconds, attempt *try_once, void *arg)
{
    double deadline = isinf(seconds) ? INFINITY : seconds_now() + seconds;
    unsigned wakes = job->wakes;

    for (;;) {
        int rc = try_once(arg, job->is_woken ? 0 : slice_of(seconds));
        if (rc != -ETIMEDOUT && rc != -EINTR)
            return rc;
        if (PyErr_CheckSignals() < 0)
            return RAISED;
        if (seconds > 0 && (job->is_woken || job->wakes != wakes)) {
            job->is_woken = false;
            return -EINTR;
        }
        if ((seconds = deadline - seconds_now()) <= 0)
            return -ETIMEDOUT;
    }
}

int wait_in_slices(struct job *job, double seconds, attempt *try_once, void *arg)
{
    job = joined_job(job);
    job->waiters += seconds > 0;
    int rc = try_slices(job, seconds, try_once, arg);
    job->waiters -= seconds > 0;
    return rc;
}

PyObject *raise_after_wait(int rc, int rank)
{
    if (rc == RAISED)
        return NULL;
    if (rc == -EINTR)
        return raise_error(rc, rank, "job.wake() ended the wait");
    if (rc == -ETIMEDOUT)
        return raise_error(rc, rank, "the time limit passed");
    return raise_last_error(rc, rank);
}

void pause_briefly(int *pauses)
{
    struct timespec pause = {.tv_nsec = (long)FIRST_PAUSE_NS << *pauses};
    PyThreadState *thread = PyEval_SaveThread();

    nanosleep(&pause, NULL);
    PyEval_RestoreThread(thread);
    *pauses += *pauses < MOST_DOUBLINGS;
}

PyObject *job_wake(struct job *job, PyObject *unused)
{
    wu_job *pointer = handle_pointer(&job->handle);

    (void)unused;
    if (!pointer)
        return NULL;
    job = joined_job(job);
    job->wakes++;
    job->is_woken = !job->waiters;
    wu_wake(pointer);
    return Py_NewRef(Py_None);
}
