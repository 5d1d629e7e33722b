/* What is known so far of the step that a thread is in. */
#include "core.h"

int empty_list(PyObject *list) {
    return Py_SIZE(list) ? PyList_SetSlice(list, 0, Py_SIZE(list), NULL) : 0;
}

HOT int lane_clear(Lane *lane) {
    lane->step = (TimingHeader){
        .thread = lane->step.thread,
        .probe_ns = lane->step.probe_ns,
        .burst_step = ABSENT,
        .tap_step = ABSENT,
        .stated_graph_mode = UNSTATED,
    };
    lane->is_open = lane->is_torn = lane->is_observed = lane->in_collective = 0;
    lane->phase = PHASE_HOST;
    lane->phase_start_ns = lane->replays = lane->spans.count = 0;
    if (empty_list(lane->collectives) == FAILED) return FAILED;
    return empty_list(lane->unawaited) == FAILED ? FAILED : empty_list(lane->marks);
}

static PyObject *lane_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    word thread;
    if (!PyArg_ParseTuple(args, "l", &thread)) return NULL;
    Lane *lane = (Lane *)PyType_GenericAlloc(type, 0);
    if (!lane) return NULL;
    words_start(&lane->spans);
    words_start(&lane->added_rows);
    lane->step.thread = thread;
    lane->last_result_ns = ABSENT;
    if (!(lane->collectives = PyList_New(0)) || !(lane->unawaited = PyList_New(0)) ||
        !(lane->marks = PyList_New(0)) || !(lane->last_mark = PyList_New(0)) ||
        !(lane->notes = PyDict_New()) || lane_clear(lane) == FAILED)
        Py_CLEAR(lane);
    return (PyObject *)lane;
}

static PyObject *lane_add_row(Lane *lane, PyObject *row) {
    return none_unless(words_add_all(&lane->added_rows, row));
}

#define REFERENCES(X) X(collectives) X(unawaited) X(marks) X(last_mark) X(notes)

static int lane_traverse(Lane *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE((PyObject *)self));
    REFERENCES(VISIT)
    return 0;
}

static void lane_dealloc(Lane *self) {
    PyObject_GC_UnTrack(self);
    REFERENCES(RELEASE)
    words_free(&self->spans);
    words_free(&self->added_rows);
    free_object((PyObject *)self);
}

#define OF_STEP(name) {#name, T_LONG, offsetof(Lane, step.name), 0, NULL},
#define NUMBER(name) {#name, T_LONG, offsetof(Lane, name), 0, NULL},
#define LIST(name) {#name, T_OBJECT_EX, offsetof(Lane, name), READONLY, NULL},
static PyMemberDef members[] = {
    TIMING_FIELDS(OF_STEP)
    NUMBER(is_open) NUMBER(is_torn) NUMBER(is_observed) NUMBER(phase) NUMBER(last_result_ns)
    NUMBER(replays) NUMBER(in_collective) NUMBER(is_adding) NUMBER(is_added_whole)
    NUMBER(added_prefills) NUMBER(added_tokens) NUMBER(added_context_tokens)
    LIST(collectives) LIST(unawaited) LIST(marks) LIST(last_mark)
    {"notes", T_OBJECT_EX, offsetof(Lane, notes), 0, NULL},
    {NULL},
};
static PyMethodDef methods[] = {METHOD("add_row", lane_add_row, METH_O), {NULL}};
static PyType_Slot slots[] = {
    {Py_tp_new, lane_new},     {Py_tp_traverse, lane_traverse}, {Py_tp_dealloc, lane_dealloc},
    {Py_tp_members, members},  {Py_tp_methods, methods},        {0},
};
PyType_Spec lane_spec = {"specprof.Lane", sizeof(Lane), 0, TYPE_FLAGS, slots};
