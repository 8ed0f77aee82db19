/* The module wireup._core: its types and functions, and the values that all calls return. */
#include "binding.h"

struct types types;

PyObject *import_from(const char *module, const char *name)
{
    PyObject *imported = PyImport_ImportModule(module);
    PyObject *found = imported ? PyObject_GetAttrString(imported, name) : NULL;

    Py_XDECREF(imported);
    return found;
}

PyObject *call_and_release(PyObject *function, PyObject *args)
{
    PyObject *result = function && args ? PyObject_CallObject(function, args) : NULL;

    Py_XDECREF(function);
    Py_XDECREF(args);
    return result;
}

PyObject *raise_error(int error, int rank, const char *words)
{
    /* Copied first, since Python code may make another call fail. */
    PyObject *text = text_or_none(words);
    PyObject *exception =
        text ? call_python("wireup._errors", "make_error", "(iNi)", -error, text, rank) : NULL;

    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    return NULL;
}

PyObject *raise_last_error(int error, int rank)
{
    return raise_error(error, rank, wu_error());
}

PyObject *none_or_error(int rc, int rank)
{
    return rc < 0 ? raise_last_error(rc, rank) : Py_NewRef(Py_None);
}

PyObject *text_or_none(const char *text)
{
    if (!text)
        return Py_NewRef(Py_None);
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

void object_free(void *object)
{
    PyTypeObject *type = Py_TYPE(object);

    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF(type);
}

static PyMethodDef functions[] = {METHOD("join", join, METH_VARARGS),
                                  METHOD("wait_any", wait_any, WITH_KEYWORDS),
                                  METHOD("memory_at", memory_at, METH_VARARGS),
                                  {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "wireup._core", .m_size = -1,
                                 .m_methods = functions};

static bool add_type(PyObject *module, PyTypeObject **place, void *type)
{
    *place = type;
    return type && PyModule_AddType(module, type) == 0;
}

PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void)
{
    PyObject *module = PyModule_Create(&definition);

    if (module && handles_watch_forks() == 0 && add_type(module, &types.job, job_type_new()) &&
        add_type(module, &types.status, PyType_FromSpec(&status_spec)) &&
        add_type(module, &types.request, PyType_FromSpec(&request_spec)) &&
        add_type(module, &types.memory, PyType_FromSpec(&memory_spec)) &&
        add_type(module, &types.region, PyType_FromSpec(&region_spec)) &&
        add_type(module, &types.remote, PyType_FromSpec(&remote_spec)) &&
        add_type(module, &types.group, PyType_FromSpec(&group_spec)) &&
        PyModule_AddStringConstant(module, "VERSION", wu_version()) == 0)
        return module;
    Py_XDECREF(module);
    return NULL;
}
