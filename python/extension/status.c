/* The type Status. A named tuple would take as long to make as a small message takes to arrive. */
#include "binding.h"

#include <structmember.h>

struct status {
    PyObject base;
    int rank;
    long long tag;
    Py_ssize_t size;
    PyObject *data;
};

PyObject *status_new(const wu_status *status, PyObject *data)
{
    struct status *made = PyObject_Malloc(sizeof *made);

    if (!made)
        return PyErr_NoMemory();
    made->rank = status->rank;
    made->tag = status->tag;
    made->size = (Py_ssize_t)status->size;
    made->data = Py_XNewRef(data);
    return PyObject_Init(&made->base, types.status);
}

static void status_dealloc(struct status *status)
{
    Py_XDECREF(status->data);
    object_free(status);
}

static PyObject *status_repr(struct status *status)
{
    return PyUnicode_FromFormat("<wireup.Status: rank %d, tag %lld, size %zd>", status->rank,
                                status->tag, status->size);
}

static PyMemberDef members[] = {
    {"rank", T_INT, offsetof(struct status, rank), READONLY, "the other rank"},
    {"tag", T_LONGLONG, offsetof(struct status, tag), READONLY, "the message's tag"},
    {"size", T_PYSSIZET, offsetof(struct status, size), READONLY, "its size in bytes"},
    {"data", T_OBJECT, offsetof(struct status, data), READONLY, "its bytes, after recv_alloc"},
    {0}};
static PyType_Slot slots[] = {{Py_tp_doc, "How an operation ended."},
                              {Py_tp_dealloc, status_dealloc},
                              {Py_tp_repr, status_repr},
                              {Py_tp_members, members},
                              {0, NULL}};
PyType_Spec status_spec = {"wireup.Status", sizeof(struct status), 0, TYPE_FLAGS, slots};
