/* One of the server's calls, with what its hook does before and after, and the time that takes. */
#include "core.h"

typedef struct {
    PyObject_HEAD
    Stamper *stamper;
    word phase;
    PyObject *original, *before, *after, *mishaps; /* a callback may be None */
} Bracket;

/* Takes the exception that is set, as `except` would. */
static PyObject *take_error(void) {
    PyObject *type, *error, *trace;
    PyErr_Fetch(&type, &error, &trace);
    PyErr_NormalizeException(&type, &error, &trace);
    if (trace) PyException_SetTraceback(error, trace);
    Py_XDECREF(type);
    Py_XDECREF(trace);
    return error;
}

/* It takes over the reference. */
static int raise_again(PyObject *error) {
    PyErr_Restore(Py_NewRef((PyObject *)Py_TYPE(error)), error, PyException_GetTraceback(error));
    return FAILED;
}

/* Gives the exception that is set to `absorbs`, or calls `drop_step`. FAILED if one is left. */
static int after_mishap(Bracket *self, Lane *lane, int is_originals) {
    if (lane) lane->is_torn = 1;
    PyObject *error = take_error();
    PyObject *answer = is_originals
                           ? PyObject_CallMethodObjArgs(self->mishaps, names.drop_step, NULL)
                           : PyObject_CallMethodObjArgs(self->mishaps, names.absorbs, error, NULL);
    if (!answer) { /* a signal handler has raised another */
        PyObject *later = take_error();
        if (later == error) Py_DECREF(error);
        else PyException_SetContext(later, error);
        return raise_again(later);
    }
    int is_absorbed = !is_originals && answer == Py_True;
    Py_DECREF(answer);
    if (!is_absorbed) return raise_again(error);
    Py_DECREF(error);
    return 0;
}

/* Gives whether there is anything to close. On a CPU a phase's stamp is part of the passage. */
static HOT int open_bracket(Bracket *self, Lane *lane, PyObject *const *call, PyObject **carried) {
    int is_open = self->after != Py_None;
    word start_ns = 0, end_ns = 0;
    if (self->phase) {
        end_ns = start_ns = monotonic_ns();
        is_open = enter_phase(self->stamper, lane, self->phase, &end_ns);
    } else if (self->before != Py_None) {
        start_ns = monotonic_ns();
        if (!(*carried = PyObject_Call(self->before, call[0], call[1]))) return FAILED;
        end_ns = monotonic_ns();
    }
    lane->step.probe_ns += end_ns - start_ns + self->stamper->passage_ns;
    return is_open;
}

static HOT int close_bracket(Bracket *self, Lane *lane, PyObject *result, PyObject *carried) {
    word start_ns = monotonic_ns();
    if (self->phase) {
        if (leave_phase(self->stamper, lane, start_ns) == FAILED) return FAILED;
        if (!lane->is_observed) return 0;
    } else {
        PyObject *ignored =
            PyObject_CallFunctionObjArgs(self->after, result, carried ? carried : Py_None, NULL);
        if (!ignored) return FAILED;
        Py_DECREF(ignored);
    }
    word spent_ns = monotonic_ns() - start_ns;
    lane->step.probe_ns += spent_ns;
    return 0;
}

/* It takes the call's arguments, as a tuple and a dict. */
static HOT PyObject *bracket_call(Bracket *self, PyObject *const *call, Py_ssize_t count) {
    if (count != 2 || !PyTuple_CheckExact(call[0]) || !PyDict_CheckExact(call[1]))
        return PyErr_Format(PyExc_TypeError, "it takes a tuple and a dict");
    Stamper *stamper = self->stamper;
    if (!stamper->active) return PyObject_Call(self->original, call[0], call[1]);
    Lane *lane = lane_of(stamper);
    if (!lane) {
        if (after_mishap(self, NULL, 0) == FAILED) return NULL;
        return PyObject_Call(self->original, call[0], call[1]);
    }
    Py_INCREF(lane);

    PyObject *carried = NULL, *result = NULL;
    int is_open = open_bracket(self, lane, call, &carried);
    if (is_open == FAILED) is_open = after_mishap(self, lane, 0);
    if (is_open != FAILED && !(result = PyObject_Call(self->original, call[0], call[1])))
        after_mishap(self, lane, 1);
    /* The call may have emptied the caches. These come back side by side, and not in turn. */
    __builtin_prefetch(self);
    __builtin_prefetch(&lane->phase);
    __builtin_prefetch(&lane->spans);
    if (result && is_open && stamper->active &&
        close_bracket(self, lane, result, carried) == FAILED &&
        after_mishap(self, lane, 0) == FAILED)
        Py_CLEAR(result);
    Py_XDECREF(carried);
    Py_DECREF(lane);
    return result;
}

static PyObject *bracket_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *stamper, *mishaps, *original, *before, *after;
    word phase;
    if (!PyArg_ParseTuple(args, "O!OOlOO", stamper_type, &stamper, &mishaps, &original, &phase,
                          &before, &after))
        return NULL;
    Bracket *self = (Bracket *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->stamper = (Stamper *)Py_NewRef(stamper);
    self->mishaps = Py_NewRef(mishaps);
    self->original = Py_NewRef(original);
    self->phase = phase;
    self->before = Py_NewRef(before);
    self->after = Py_NewRef(after);
    return (PyObject *)self;
}

#define REFERENCES(X) X(stamper) X(mishaps) X(original) X(before) X(after)

static int bracket_traverse(Bracket *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE((PyObject *)self));
    REFERENCES(VISIT)
    return 0;
}

static void bracket_dealloc(Bracket *self) {
    PyObject_GC_UnTrack(self);
    REFERENCES(RELEASE)
    free_object((PyObject *)self);
}

static PyMethodDef methods[] = {METHOD("call", bracket_call, METH_FASTCALL), {NULL}};
static PyType_Slot slots[] = {
    {Py_tp_new, bracket_new},
    {Py_tp_traverse, bracket_traverse},
    {Py_tp_dealloc, bracket_dealloc},
    {Py_tp_methods, methods},
    {0},
};
PyType_Spec bracket_spec = {"specprof.Bracket", sizeof(Bracket), 0, TYPE_FLAGS, slots};
