/* The library's one entrance, and what its types share. */
#include "core.h"

struct Names names;
PyTypeObject *lane_type, *stamper_type;

/* Tests put a clock of their own here. */
EXPORT int (*core_clock)(clockid_t, struct timespec *) = clock_gettime;

HOT word monotonic_ns(void) {
    struct timespec now = {0};
    core_clock(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

int takes(Py_ssize_t given, Py_ssize_t wanted) {
    if (given == wanted) return 0;
    PyErr_Format(PyExc_TypeError, "it takes %zd arguments but %zd were given", wanted, given);
    return FAILED;
}

PyObject *take_error(void) {
    PyObject *type, *error, *trace;
    PyErr_Fetch(&type, &error, &trace);
    PyErr_NormalizeException(&type, &error, &trace);
    if (trace) PyException_SetTraceback(error, trace);
    Py_XDECREF(type);
    Py_XDECREF(trace);
    return error;
}

void free_object(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

static PyObject *new_types(void) {
#define INTERN(name) if (!(names.name = PyUnicode_InternFromString(#name))) return NULL;
    NAMES(INTERN)
    PyType_Spec *specs[] = {&lane_spec, &stamper_spec, &bracket_spec};
    PyObject *types = PyTuple_New(3);
    for (int at = 0; types && at < 3; at++) {
        PyObject *type = PyType_FromSpec(specs[at]);
        if (!type || PyTuple_SetItem(types, at, type) == FAILED) Py_CLEAR(types);
    }
    return types;
}

/* In the order of `loading.Core`. They are made once, and stay as the library does. */
EXPORT PyObject *core_types(void) {
    static PyObject *types;
    if (!types) {
        PyObject *made = new_types();
        if (!made) return NULL;
        if (types) { /* another thread came in between */
            Py_DECREF(made);
        } else {
            types = made;
            lane_type = (PyTypeObject *)PyTuple_GetItem(types, 0);
            stamper_type = (PyTypeObject *)PyTuple_GetItem(types, 1);
        }
    }
    return Py_NewRef(types);
}
