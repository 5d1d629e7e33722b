/* One of the server's calls, with what its hook does before and after, and the time that takes. */
#include "core.h"

typedef struct {
    PyObject_HEAD
    Stamper *stamper;
    word phase, reach;
    PyObject *original, *before, *after, *mishaps; /* a callback may be None */
} Bracket;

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

enum { NOTHING_TO_CLOSE, OPEN, OPEN_AMID_SAMPLING };

static HOT int open_phase(Bracket *self, Lane *lane, word *now_ns) {
    if (self->reach == UNTIL_RETURN) return OPEN;
    int is_amid = self->reach == AMID_SAMPLING && lane->phase == PHASE_SAMPLE;
    if (is_amid && leave_phase(self->stamper, lane, *now_ns) == FAILED) return FAILED;
    int has_entered = enter_phase(self->stamper, lane, self->phase, now_ns);
    if (has_entered == FAILED) return FAILED;
    if (!has_entered || self->reach == FROM_CALL_ON) return NOTHING_TO_CLOSE;
    return is_amid ? OPEN_AMID_SAMPLING : OPEN;
}

static HOT int close_phase(Bracket *self, Lane *lane, int opened, word now_ns) {
    if (self->reach == UNTIL_RETURN && lane->phase != self->phase) return 0;
    if (leave_phase(self->stamper, lane, now_ns) == FAILED) return FAILED;
    return opened == OPEN ? 0 : enter_phase(self->stamper, lane, PHASE_SAMPLE, &now_ns);
}

/* Gives what there is to close. On a CPU a phase's stamp is part of the passage. */
static HOT int open_bracket(Bracket *self, Lane *lane, PyObject *const *call, PyObject **carried) {
    int opened = self->after == Py_None ? NOTHING_TO_CLOSE : OPEN;
    word start_ns = 0, end_ns = 0;
    if (self->phase) {
        end_ns = start_ns = monotonic_ns();
        if ((opened = open_phase(self, lane, &end_ns)) == FAILED) return FAILED;
    } else if (self->before != Py_None) {
        start_ns = monotonic_ns();
        if (!(*carried = PyObject_Call(self->before, call[0], call[1]))) return FAILED;
        end_ns = monotonic_ns();
    }
    lane->step.probe_ns += end_ns - start_ns + self->stamper->passage_ns;
    return opened;
}

static HOT int close_bracket(Bracket *self, Lane *lane, int opened, PyObject *result,
                             PyObject *carried) {
    word start_ns = monotonic_ns();
    if (self->phase) {
        if (close_phase(self, lane, opened, start_ns) == FAILED) return FAILED;
        if (!lane->is_observed && !self->stamper->is_on_gpu) return 0;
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
    int opened = open_bracket(self, lane, call, &carried);
    if (opened == FAILED) opened = after_mishap(self, lane, 0);
    if (opened != FAILED && !(result = PyObject_Call(self->original, call[0], call[1])))
        after_mishap(self, lane, 1);
    /* The call may have emptied the caches. These come back side by side, and not in turn. */
    __builtin_prefetch(self);
    __builtin_prefetch(&lane->phase);
    __builtin_prefetch(&lane->spans);
    if (result && opened && stamper->active &&
        close_bracket(self, lane, opened, result, carried) == FAILED &&
        after_mishap(self, lane, 0) == FAILED)
        Py_CLEAR(result);
    Py_XDECREF(carried);
    Py_DECREF(lane);
    return result;
}

static PyObject *bracket_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *stamper, *mishaps, *original, *before, *after;
    word phase, reach = WHOLE_CALL;
    if (!PyArg_ParseTuple(args, "O!OOlOO|l", stamper_type, &stamper, &mishaps, &original, &phase,
                          &before, &after, &reach))
        return NULL;
    Bracket *self = (Bracket *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->stamper = (Stamper *)Py_NewRef(stamper);
    self->mishaps = Py_NewRef(mishaps);
    self->original = Py_NewRef(original);
    self->phase = phase;
    self->reach = reach;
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
