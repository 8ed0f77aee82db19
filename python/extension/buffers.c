/* Memory in both directions: views of Python's objects for the library, and the reverse. */
#include "binding.h"

#include "api/kept_memory.h"

#include <sys/mman.h>

struct buffers *buffers_new(Py_ssize_t capacity)
{
    struct buffers *buffers = PyMem_Malloc(sizeof *buffers + (size_t)capacity * sizeof(Py_buffer));

    if (!buffers)
        return (void *)PyErr_NoMemory();
    buffers->allocated = NULL;
    buffers->count = 0;
    return buffers;
}

void buffers_free(struct buffers *buffers)
{
    if (!buffers)
        return;
    for (Py_ssize_t i = 0; i < buffers->count; i++)
        PyBuffer_Release(&buffers->views[i]);
    free(buffers->allocated);
    PyMem_Free(buffers);
}

/* In a format of the struct module, the names of fields stand between colons. */
static bool holds_objects(const char *format)
{
    for (bool is_name = false; format && *format; format++) {
        is_name ^= *format == ':';
        if (*format == 'O' && !is_name)
            return true;
    }
    return false;
}

void add_remedy(const char *remedy)
{
    PyObject *type, *value, *traceback;

    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyErr_Format(type, "%S: %s", value, remedy);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
}

/* Python's own words have no remedy. */
static void explain_refusal(PyObject *object, enum direction direction)
{
    if (!PyObject_CheckBuffer(object))
        PyErr_Format(PyExc_TypeError, "a bytes-like object is required, not %R",
                     (PyObject *)Py_TYPE(object));
    if (direction == TO_WRITE)
        add_remedy(
            "pass a writable, contiguous buffer, such as np.empty(count) or bytearray(size)");
    else if (!PyObject_CheckBuffer(object))
        add_remedy("pass bytes or an array, such as np.array(numbers), tensor.numpy() or "
                   "pickle.dumps(value)");
}

bool buffers_add(struct buffers *buffers, PyObject *object, enum direction direction)
{
    Py_buffer *view = &buffers->views[buffers->count];
    int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (direction == TO_WRITE ? PyBUF_WRITABLE : 0);

    *view = (Py_buffer){.itemsize = 1};
    if (object == Py_None || PyObject_GetBuffer(object, view, flags) == 0) {
        buffers->count++;
        if (!holds_objects(view->format))
            return true;
        PyErr_SetString(PyExc_TypeError, "the buffer holds Python objects, whose addresses mean "
                                         "nothing to another process: encode them as bytes");
    } else {
        explain_refusal(object, direction);
    }
    buffers_free(buffers);
    return false;
}

struct buffers *buffers_of(PyObject *object, enum direction direction)
{
    struct buffers *buffers = buffers_new(1);

    return buffers && buffers_add(buffers, object, direction) ? buffers : NULL;
}

struct buffers *buffers_of_pair(PyObject *in, PyObject *out)
{
    struct buffers *buffers = buffers_new(2);

    if (buffers && buffers_add(buffers, in, TO_READ) && buffers_add(buffers, out, TO_WRITE))
        return buffers;
    return NULL;
}

struct buffers *buffers_of_tuple(PyObject *tuple, Py_ssize_t to_read)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    struct buffers *buffers = buffers_new(count);

    for (Py_ssize_t i = 0; buffers && i < count; i++)
        if (!buffers_add(buffers, PyTuple_GetItem(tuple, i), i < to_read ? TO_READ : TO_WRITE))
            return NULL;
    return buffers;
}

struct iovec *buffers_parts(struct buffers *buffers)
{
    struct iovec *parts = PyMem_Calloc((size_t)buffers->count, sizeof *parts);

    if (!parts) {
        buffers_free(buffers);
        return (void *)PyErr_NoMemory();
    }
    for (Py_ssize_t i = 0; i < buffers->count; i++)
        parts[i] = (struct iovec){buffers->views[i].buf, (size_t)buffers->views[i].len};
    return parts;
}

/* ---- Plain memory, with the buffer protocol ---- */

struct extent {
    void *address;
    size_t size;
    size_t mapped_size; /* not 0 if it must be unmapped */
    PyObject *owner;    /* with neither this nor mapped_size, it must be freed */
};

struct memory {
    PyObject base;
    struct extent extent;
};

static void extent_release(struct extent extent)
{
    if (extent.owner)
        Py_DECREF(extent.owner);
    else if (extent.mapped_size)
        munmap(extent.address, extent.mapped_size);
    else
        free(extent.address);
}

static PyObject *memory_new(struct extent extent)
{
    struct memory *memory = (void *)PyType_GenericAlloc(types.memory, 0);

    if (memory)
        memory->extent = extent;
    else
        extent_release(extent);
    return (PyObject *)memory;
}

static void memory_dealloc(struct memory *memory)
{
    extent_release(memory->extent);
    object_free(memory);
}

static int memory_get_buffer(struct memory *memory, Py_buffer *view, int flags)
{
    static char nothing; /* a memoryview needs an address even for no bytes */
    struct extent *extent = &memory->extent;

    return PyBuffer_FillInfo(view, &memory->base, extent->size ? extent->address : &nothing,
                             (Py_ssize_t)extent->size, 0, flags);
}

PyObject *view_of_allocated(void *address, size_t size)
{
    PyObject *memory = memory_new((struct extent){address, size, 0, NULL});
    PyObject *view = memory ? PyMemoryView_FromObject(memory) : NULL;

    Py_XDECREF(memory);
    return view;
}

PyObject *memory_of_region(wu_region *region, size_t size)
{
    struct memory *memory = (void *)memory_new((struct extent){0});

    if (memory)
        memory->extent =
            (struct extent){wu_region_memory(region), size, region_keep_memory(region), NULL};
    return (PyObject *)memory;
}

/* For torch's tensors, which have no buffer protocol. */
PyObject *memory_at(PyObject *module, PyObject *args)
{
    PyObject *number, *owner;
    Py_ssize_t size;

    (void)module;
    if (!PyArg_ParseTuple(args, "OnO", &number, &size, &owner))
        return NULL;
    void *address = PyLong_AsVoidPtr(number);
    if (PyErr_Occurred())
        return NULL;
    if (size < 0 || (size && !address))
        return PyErr_Format(PyExc_ValueError, "there are no %zd bytes at %R", size, number);
    return memory_new((struct extent){address, (size_t)size, 0, Py_NewRef(owner)});
}

static PyType_Slot memory_slots[] = {
    {Py_tp_dealloc, memory_dealloc}, {Py_bf_getbuffer, memory_get_buffer}, {0, NULL}};
PyType_Spec memory_spec = {"wireup._core.Memory", sizeof(struct memory), 0, TYPE_FLAGS,
                           memory_slots};
