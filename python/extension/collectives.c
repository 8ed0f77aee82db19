/* The collectives. The library cannot see how large a buffer is, so that is checked here. */
#include "binding.h"

static const struct element {
    const char *name;
    const char *codes; /* of the struct module, where the size is also right */
    Py_ssize_t size;
} elements[] = {[WU_INT8] = {"int8", "b", 1},       [WU_UINT8] = {"uint8", "B", 1},
                [WU_INT16] = {"int16", "h", 2},     [WU_UINT16] = {"uint16", "H", 2},
                [WU_INT32] = {"int32", "iln", 4},   [WU_UINT32] = {"uint32", "ILN", 4},
                [WU_INT64] = {"int64", "lqn", 8},   [WU_UINT64] = {"uint64", "LQN", 8},
                [WU_FLOAT16] = {"float16", "e", 2}, [WU_BFLOAT16] = {"bfloat16", "", 2},
                [WU_FLOAT32] = {"float32", "f", 4}, [WU_FLOAT64] = {"float64", "d", 8}};

static const char *const op_names[] = {
    [WU_SUM] = "sum",     [WU_PRODUCT] = "product", [WU_MIN] = "min",    [WU_MAX] = "max",
    [WU_BIT_AND] = "and", [WU_BIT_OR] = "or",       [WU_BIT_XOR] = "xor"};

enum { NOT_FOUND = -1 };

static int op_named(const char *name)
{
    for (int op = 0; op <= WU_BIT_XOR; op++)
        if (strcmp(name, op_names[op]) == 0)
            return op;
    PyErr_Format(PyExc_ValueError,
                 "op is '%s', but it takes sum, product, min, max, and, or or xor", name);
    return NOT_FOUND;
}

static int type_named(const char *name)
{
    for (int type = 0; type <= WU_FLOAT64; type++)
        if (strcmp(name, elements[type].name) == 0)
            return type;
    PyErr_Format(PyExc_ValueError,
                 "dtype is '%s', but it takes int8 to int64, uint8 to uint64, float16 to float64, "
                 "or bfloat16",
                 name);
    return NOT_FOUND;
}

static int type_of(const Py_buffer *view)
{
    const char *format = view->format ? view->format : "B";
    const char *native = PY_LITTLE_ENDIAN ? "@=<" : "@=>!";
    const char *code = format + (*format && strchr(native, *format));

    for (int type = 0; *code && !code[1] && type <= WU_FLOAT64; type++)
        if (view->itemsize == elements[type].size && strchr(elements[type].codes, *code))
            return type;
    PyErr_Format(
        PyExc_TypeError,
        "items of format '%s' cannot be reduced: use integers or floating-point numbers in "
        "this host's byte order, or name a dtype",
        format);
    return NOT_FOUND;
}

static bool has_size(const Py_buffer *view, const char *name, Py_ssize_t size)
{
    if (view->len != size)
        PyErr_Format(PyExc_ValueError, "`%s` has %zd bytes, but must have %zd", name, view->len,
                     size);
    return view->len == size;
}

/* ---- Reductions ---- */

struct reduction {
    PyObject *data, *out;
    const char *op_name, *type_name;
    int blocks;      /* of the size of `out`, in `data` */
    bool has_result; /* on this rank */

    /* Found by reduction_new. */
    const void *from;
    void *to;
    size_t count;
    int type, op;
};

static bool find_type(struct reduction *call, const Py_buffer *in, const Py_buffer *out)
{
    call->type = call->type_name ? type_named(call->type_name) : type_of(in);
    if (call->type == NOT_FOUND || call->type_name || !out->len)
        return call->type != NOT_FOUND;
    int out_type = type_of(out);
    if (out_type != call->type && out_type != NOT_FOUND)
        PyErr_Format(PyExc_TypeError, "`data` holds %s, but `out` holds %s",
                     elements[call->type].name, elements[out_type].name);
    return out_type == call->type;
}

static bool check_reduction(struct reduction *call, const Py_buffer *in, const Py_buffer *out)
{
    if ((call->op = op_named(call->op_name)) == NOT_FOUND || !find_type(call, in, out))
        return false;
    Py_ssize_t unit = elements[call->type].size * call->blocks;
    if (in->len % unit) {
        PyErr_Format(PyExc_ValueError, "`data` has %zd bytes, but must have a multiple of %zd",
                     in->len, unit);
        return false;
    }
    call->from = in->buf;
    call->to = out->buf;
    call->count = (size_t)(in->len / unit);
    return !call->has_result || has_size(out, "out", in->len / call->blocks);
}

/* Without `out`, the result replaces the data. */
static struct request *reduction_new(struct job *job, struct reduction *call)
{
    PyObject *out = !call->has_result ? Py_None : call->out == Py_None ? call->data : call->out;
    struct buffers *buffers = buffers_of_pair(call->data, out);

    if (buffers && check_reduction(call, &buffers->views[0], &buffers->views[1]))
        return request_new(job, buffers, WU_ANY_RANK);
    buffers_free(buffers);
    return NULL;
}

static const struct reduction defaults = {.op_name = "sum", .blocks = 1, .has_result = true};

static PyObject *start_allreduce(struct job *job, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"data", "out", "op", "dtype", NULL};
    struct reduction call = defaults;
    struct request *request;
    wu_request *started = NULL;

    call.out = Py_None;
    if (!PARSE("O|Osz:allreduce", names, &call.data, &call.out, &call.op_name, &call.type_name) ||
        !(request = reduction_new(job, &call)))
        return NULL;
    int rc = wu_iallreduce(job->handle.pointer, call.from, call.to, call.count, call.type, call.op,
                           &started);
    return request_started(request, started, rc);
}

static PyObject *start_reduce(struct job *job, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"root", "data", "out", "op", "dtype", NULL};
    struct reduction call = defaults;
    wu_request *started = NULL;
    int root;

    call.out = Py_None;
    if (!PARSE("iO|Osz:reduce", names, &root, &call.data, &call.out, &call.op_name,
               &call.type_name))
        return NULL;
    call.has_result = root == job->rank;
    struct request *request = reduction_new(job, &call);
    if (!request)
        return NULL;
    int rc = wu_ireduce(job->handle.pointer, root, call.from, call.to, call.count, call.type,
                        call.op, &started);
    return request_started(request, started, rc);
}

static PyObject *start_reduce_scatter(struct job *job, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"data", "out", "op", "dtype", NULL};
    struct reduction call = defaults;
    struct request *request;
    wu_request *started = NULL;

    call.blocks = job->size;
    if (!PARSE("OO|sz:reduce_scatter", names, &call.data, &call.out, &call.op_name,
               &call.type_name) ||
        !(request = reduction_new(job, &call)))
        return NULL;
    int rc = wu_ireduce_scatter(job->handle.pointer, call.from, call.to, call.count, call.type,
                                call.op, &started);
    return request_started(request, started, rc);
}

/* ---- Those that only move bytes ---- */

static PyObject *start_barrier(struct job *job, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {NULL};
    struct request *request =
        PARSE(":barrier", names, NULL) ? request_new(job, NULL, WU_ANY_RANK) : NULL;
    wu_request *started = NULL;

    if (!request)
        return NULL;
    int rc = wu_ibarrier(job->handle.pointer, &started);
    return request_started(request, started, rc);
}

static PyObject *start_broadcast(struct job *job, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"root", "buffer", NULL};
    wu_request *started = NULL;
    PyObject *object;
    int root;

    if (!PARSE("iO:broadcast", names, &root, &object))
        return NULL;
    struct buffers *buffers = buffers_of(object, root == job->rank ? TO_READ : TO_WRITE);
    struct request *request = buffers ? request_new(job, buffers, WU_ANY_RANK) : NULL;
    if (!request)
        return NULL;
    const Py_buffer *view = &buffers->views[0];
    int rc = wu_ibroadcast(job->handle.pointer, root, view->buf, (size_t)view->len, &started);
    return request_started(request, started, rc);
}

static PyObject *start_allgather(struct job *job, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"data", "out", NULL};
    wu_request *started = NULL;
    PyObject *data, *out;
    struct buffers *buffers =
        PARSE("OO:allgather", names, &data, &out) ? buffers_of_pair(data, out) : NULL;

    if (!buffers)
        return NULL;
    const Py_buffer *mine = &buffers->views[0], *all = &buffers->views[1];
    Py_ssize_t total;
    if (__builtin_mul_overflow(mine->len, job->size, &total))
        total = PY_SSIZE_T_MAX;
    if (!has_size(all, "out", total)) {
        buffers_free(buffers);
        return NULL;
    }
    struct request *request = request_new(job, buffers, WU_ANY_RANK);
    if (!request)
        return NULL;
    int rc = wu_iallgather(job->handle.pointer, mine->buf, (size_t)mine->len, all->buf, &started);
    return request_started(request, started, rc);
}

/* Views of what goes to each rank, and then of what comes from each. */
static struct buffers *buffers_for_each_rank(const struct job *job, PyObject *data, PyObject *out)
{
    PyObject *to = PySequence_Tuple(data), *from = to ? PySequence_Tuple(out) : NULL, *both = NULL;

    if (from && PyTuple_Size(to) == job->size && PyTuple_Size(from) == job->size)
        both = PySequence_Concat(to, from);
    else if (from)
        PyErr_Format(
            PyExc_ValueError,
            "`data` has %zd buffers and `out` %zd, but each must have %d: one for each rank",
            PyTuple_Size(to), PyTuple_Size(from), job->size);
    struct buffers *buffers = both ? buffers_of_tuple(both, job->size) : NULL;
    Py_XDECREF(to);
    Py_XDECREF(from);
    Py_XDECREF(both);
    return buffers;
}

static PyObject *start_alltoall(struct job *job, PyObject *args, PyObject *keywords)
{
    static const char *const names[] = {"data", "out", NULL};
    wu_request *started = NULL;
    PyObject *data, *out;
    struct buffers *buffers =
        PARSE("OO:alltoall", names, &data, &out) ? buffers_for_each_rank(job, data, out) : NULL;
    struct iovec *parts = buffers ? buffers_parts(buffers) : NULL;
    struct request *request = parts ? request_new(job, buffers, WU_ANY_RANK) : NULL;
    int rc = request ? wu_ialltoall(job->handle.pointer, parts, parts + job->size, &started) : 0;

    PyMem_Free(parts);
    return request ? request_started(request, started, rc) : NULL;
}

BLOCKING(allreduce)
BLOCKING(reduce)
BLOCKING(reduce_scatter)
BLOCKING(barrier)
BLOCKING(broadcast)
BLOCKING(allgather)
BLOCKING(alltoall)

PyMethodDef collective_methods[] = {
    BOTH_FORMS(allreduce, ", data, out=None, op='sum', dtype=None",
               "Collective. Combines the ranks' arrays into `out`, or else in place.\n\n"
               "`op` is 'sum', 'product', 'min', 'max', 'and', 'or' or 'xor'. `dtype` is a name\n"
               "such as 'bfloat16', to use in place of the buffer's own type."),
    BOTH_FORMS(reduce, ", root, data, out=None, op='sum', dtype=None",
               "Collective. As allreduce(), but only the root gets the result."),
    BOTH_FORMS(reduce_scatter, ", data, out, op='sum', dtype=None",
               "Collective. As allreduce(), but rank r gets only block r of the result."),
    BOTH_FORMS(barrier, "", "Collective. Waits until every rank has called it."),
    BOTH_FORMS(broadcast, ", root, buffer",
               "Collective. Copies the root's buffer into every other rank's, of the same size."),
    BOTH_FORMS(allgather, ", data, out",
               "Collective. Fills `out` with every rank's `data`, in the order of ranks."),
    BOTH_FORMS(alltoall, ", data, out",
               "Collective. Sends data[r] to each rank r, and receives out[r] from it."),
    {0}};
