/* What one hook does before and after a call of the server's, and the time that this takes. */
#include "core.h"

typedef struct {
    PyObject_HEAD
    Stamper *stamper;
    word phase;
    PyObject *before, *after; /* or None */
} Bracket;

static PyObject *bracket_open(Bracket *self, PyObject *const *args, Py_ssize_t count) {
    Stamper *stamper = self->stamper;
    if (takes(count, 2) == FAILED) return NULL;
    if (!stamper->active) return Py_NewRef((PyObject *)self);
    Lane *lane = lane_of(stamper);
    if (!lane) return NULL;
    PyObject *carried;
    word start_ns = 0, end_ns = 0;
    if (self->phase) { /* on a CPU this is only a stamp, which counts as part of the passage */
        end_ns = start_ns = monotonic_ns();
        int has_entered = enter_phase(stamper, lane, self->phase, &end_ns);
        if (has_entered == FAILED) return NULL;
        carried = Py_NewRef(has_entered ? Py_None : (PyObject *)self);
    } else if (self->before == Py_None) {
        carried = Py_NewRef(Py_None);
    } else if (PyTuple_CheckExact(args[0]) && PyDict_CheckExact(args[1])) {
        start_ns = monotonic_ns();
        carried = PyObject_Call(self->before, args[0], args[1]);
        end_ns = monotonic_ns();
    } else {
        return PyErr_Format(PyExc_TypeError, "it takes a tuple and a dict");
    }
    lane->step.probe_ns += end_ns - start_ns + stamper->passage_ns;
    return carried;
}

static PyObject *bracket_close(Bracket *self, PyObject *const *args, Py_ssize_t count) {
    Stamper *stamper = self->stamper;
    if (takes(count, 2) == FAILED) return NULL;
    int has_work = self->phase || self->after != Py_None;
    if (args[1] == (PyObject *)self || !stamper->active || !has_work) return none_unless(0);
    Lane *lane = lane_of(stamper);
    if (!lane) return NULL;
    word start_ns = monotonic_ns();
    if (self->phase) {
        if (leave_phase(stamper, lane, start_ns) == FAILED) return NULL;
        if (!lane->is_observed) return none_unless(0);
    } else {
        PyObject *ignored = PyObject_CallFunctionObjArgs(self->after, args[0], args[1], NULL);
        if (!ignored) return NULL;
        Py_DECREF(ignored);
    }
    word end_ns = monotonic_ns();
    lane->step.probe_ns += end_ns - start_ns;
    return none_unless(0);
}

static PyObject *bracket_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *stamper, *before, *after;
    word phase;
    if (!PyArg_ParseTuple(args, "O!lOO", stamper_type, &stamper, &phase, &before, &after))
        return NULL;
    Bracket *self = (Bracket *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->stamper = (Stamper *)Py_NewRef(stamper);
    self->phase = phase;
    self->before = Py_NewRef(before);
    self->after = Py_NewRef(after);
    return (PyObject *)self;
}

static int bracket_traverse(Bracket *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE((PyObject *)self));
    Py_VISIT(self->stamper);
    Py_VISIT(self->before);
    Py_VISIT(self->after);
    return 0;
}

static void bracket_dealloc(Bracket *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->stamper);
    Py_XDECREF(self->before);
    Py_XDECREF(self->after);
    free_object((PyObject *)self);
}

static PyMethodDef methods[] = {
    METHOD("open", bracket_open, METH_FASTCALL),
    METHOD("close", bracket_close, METH_FASTCALL),
    {NULL},
};
static PyType_Slot slots[] = {
    {Py_tp_new, bracket_new},
    {Py_tp_traverse, bracket_traverse},
    {Py_tp_dealloc, bracket_dealloc},
    {Py_tp_methods, methods},
    {0},
};
PyType_Spec bracket_spec = {"specprof.Bracket", sizeof(Bracket), 0, TYPE_FLAGS, slots};
