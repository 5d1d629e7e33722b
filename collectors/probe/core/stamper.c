/* Stamping the start and the phases of each step, and sending its times and its result. */
#include "core.h"

HOT Lane *lane_of(Stamper *self) {
    uint64_t thread = PyThreadState_GetID(PyThreadState_Get()); /* no later thread has it */
    /* A thread that is ending may have let go of its lane already. */
    if (self->latest_lane && self->latest_thread == thread && Py_REFCNT(self->latest_lane) > 1)
        return self->latest_lane;
    PyObject *lane = PyObject_GetAttr(self->lanes, names.lane);
    if (!lane) return NULL;
    if (Py_TYPE(lane) != lane_type) {
        Py_DECREF(lane);
        return (Lane *)PyErr_Format(PyExc_TypeError, "the lane is of another core");
    }
    Lane *earlier = self->latest_lane;
    self->latest_lane = (Lane *)lane;
    self->latest_thread = thread;
    Py_XDECREF(earlier);
    return (Lane *)lane;
}

/* Gives whether it answered True. The arguments that it does not take are NULL. */
int tell_observer(Stamper *self, PyObject *method, void *first, PyObject *second) {
    if (!self->observer) return 0;
    PyObject *observer = Py_NewRef(self->observer); /* another thread may close the stamper */
    PyObject *answer = PyObject_CallMethodObjArgs(observer, method, first, second, NULL);
    int status = answer ? answer == Py_True : FAILED;
    Py_XDECREF(answer);
    Py_DECREF(observer);
    return status;
}

static int wants_observer(Stamper *self) {
    if (self->is_observed) return 1;
    if (!self->outbox.pin) return 0;
    word orders = __atomic_load_n(&self->outbox.header[BURST_ORDERS], __ATOMIC_RELAXED);
    return orders != self->settled_burst_orders;
}

static int tell_of_edge(Stamper *self, Lane *lane, word phase) {
    PyObject *number = PyLong_FromLong(phase);
    int status = number ? tell_observer(self, names.at_edge, lane, number) : FAILED;
    Py_XDECREF(number);
    return status;
}

/* Gives whether the phase has started. `now_ns` is brought up to date. */
HOT int enter_phase(Stamper *self, Lane *lane, word phase, word *now_ns) {
    if (lane->phase != PHASE_HOST || !lane->is_open) return 0;
    if (lane->is_observed || self->is_on_gpu) {
        if (lane->is_observed && tell_of_edge(self, lane, phase) == FAILED) return FAILED;
        if (events_mark(self, lane) == FAILED) return FAILED;
        *now_ns = monotonic_ns();
    }
    lane->phase = phase;
    lane->phase_start_ns = *now_ns;
    return 1;
}

HOT int leave_phase(Stamper *self, Lane *lane, word now_ns) {
    if (lane->phase == PHASE_HOST) return 0;
    if (lane->spans.count < MOST_WORDS_A_STEP) {
        Span *span = (Span *)words_add(&lane->spans, WORDS_IN(Span));
        if (!span) return FAILED;
        *span = (Span){
            .phase = lane->phase,
            .start_ns = lane->phase_start_ns,
            .duration_ns = now_ns - lane->phase_start_ns,
        };
        lane->step.span_words = lane->spans.count;
    } else {
        lane->step.measured = 0;
    }
    lane->phase = PHASE_HOST;
    if (self->is_on_gpu && events_mark(self, lane) == FAILED) return FAILED;
    return lane->is_observed ? tell_of_edge(self, lane, PHASE_HOST) : 0;
}

/* The record of a step that has ended. It takes the probe's time from the lane. */
static int write_timing(Lane *lane, Words *record) {
    Py_ssize_t span_words = lane->spans.count;
    word *start = words_add(record, WORDS_IN(TimingHeader) + span_words);
    if (!start) return FAILED;
    lane->step.collective_words = Py_SIZE(lane->collectives);
    memcpy(start, &lane->step, sizeof(TimingHeader));
    memcpy(start + WORDS_IN(TimingHeader), lane->spans.at, span_words * sizeof(word));
    lane->step.probe_ns = 0;
    return lane->step.collective_words ? words_add_all(record, lane->collectives) : 0;
}

static int hold_for_events(Stamper *self, Lane *lane, const Words *record) {
    PyObject *bytes = words_as_bytes(record);
    if (!bytes) return FAILED;
    int status = self->cuda ? events_add(self, lane, bytes)
                            : send_gpu_step(self, bytes, lane->step.tap_step, NULL);
    Py_DECREF(bytes);
    return status;
}

static int send_timing(Stamper *self, Lane *lane) {
    Words record;
    words_start(&record);
    lane->step.is_on_gpu = self->is_on_gpu;
    int status = write_timing(lane, &record);
    Piece whole = {record.at, record.count * sizeof(word)};
    if (status != FAILED)
        status = lane->step.is_on_gpu ? hold_for_events(self, lane, &record)
                                      : outbox_send(&self->outbox, TIMING, &whole, 1);
    words_free(&record);
    return status;
}

static int end_step(Stamper *self, Lane *lane, word now_ns) {
    if (lane->is_torn) return tell_observer(self, names.recover, NULL, NULL);
    if (leave_phase(self, lane, now_ns) == FAILED) return FAILED;
    lane->step.end_ns = now_ns;
    lane->step.measured &= self->measured & ~self->unhooked;
    if (lane->is_observed && tell_observer(self, names.end_step, lane, NULL) == FAILED)
        return FAILED;
    return send_timing(self, lane) == FAILED ? FAILED : lane_clear(lane);
}

HOT int begin_step(Stamper *self, Lane *lane, word key) {
    word now_ns = monotonic_ns(), was_open = lane->is_open;
    self->steps++;
    if (!was_open) lane->step.probe_ns = 0;
    if (was_open && end_step(self, lane, now_ns) == FAILED) return FAILED;
    if (self->is_on_gpu && events_read(self) == FAILED) return FAILED;
    if (wants_observer(self)) {
        int is_no_steps_time = tell_observer(self, names.before_step, lane, NULL);
        if (is_no_steps_time == FAILED) return FAILED;
        if (is_no_steps_time || !was_open) now_ns = monotonic_ns();
    }
    lane->is_open = 1;
    lane->step.key = key;
    lane->step.start_ns = now_ns;
    lane->step.measured = self->measured;
    return 0;
}

static int rest(Stamper *self, Lane *lane, word was_open) {
    lane->last_result_ns = ABSENT;
    lane->step.probe_ns = 0;
    if (self->cuda && was_open && events_add(self, lane, Py_None) == FAILED) return FAILED;
    if (events_read(self) == FAILED) return FAILED;
    return wants_observer(self) ? tell_observer(self, names.at_rest, lane, NULL) : 0;
}

static ResultHeader take_result(Lane *lane, word key) {
    ResultHeader result = {
        .key = key,
        .at_ns = monotonic_ns(),
        .previous_at_ns = lane->last_result_ns,
        .probe_ns = lane->step.probe_ns,
    };
    lane->last_result_ns = result.at_ns;
    lane->step.probe_ns = 0;
    return result;
}

int send_counts(Stamper *self, Lane *lane, word key, const Shape *shape, const Words *rows) {
    ResultHeader result = take_result(lane, key);
    Piece pieces[] = {
        {&result, sizeof result}, {shape, sizeof *shape}, {rows->at, rows->count * sizeof(word)}};
    return outbox_send(&self->outbox, COUNTS, pieces, 3);
}

/* The methods. */

static PyObject *stamper_begin(Stamper *self, PyObject *const *args, Py_ssize_t count) {
    word key = 0;
    if (count && (takes(count, 1) == FAILED || to_word(args[0], &key) == FAILED)) return NULL;
    Lane *lane = lane_of(self);
    return lane ? none_unless(begin_step(self, lane, key)) : NULL;
}

static PyObject *stamper_idle(Stamper *self, PyObject *args, PyObject *kwargs) {
    Lane *lane = lane_of(self);
    if (!lane) return NULL;
    word was_open = lane->is_open;
    if (was_open && end_step(self, lane, monotonic_ns()) == FAILED) return NULL;
    return none_unless(rest(self, lane, was_open));
}

static PyObject *stamper_discard(Stamper *self, PyObject *nothing) {
    Lane *lane = lane_of(self);
    if (!lane || rest(self, lane, lane->is_open) == FAILED) return NULL;
    return none_unless(lane_clear(lane));
}

static PyObject *stamper_enter(Stamper *self, PyObject *number) {
    word phase;
    Lane *lane = to_word(number, &phase) == FAILED ? NULL : lane_of(self);
    word now_ns = monotonic_ns();
    int has_entered = lane ? enter_phase(self, lane, phase, &now_ns) : FAILED;
    return has_entered == FAILED ? NULL : PyBool_FromLong(has_entered);
}

static PyObject *stamper_leave(Stamper *self, PyObject *nothing) {
    Lane *lane = lane_of(self);
    return lane ? none_unless(leave_phase(self, lane, monotonic_ns())) : NULL;
}

static PyObject *stamper_count_replay(Stamper *self, PyObject *args, PyObject *kwargs) {
    Lane *lane = lane_of(self);
    if (!lane) return NULL;
    if (lane->is_open) {
        lane->replays++;
        lane->step.verify_replays += lane->phase == PHASE_VERIFY;
        lane->step.draft_replays += lane->phase == PHASE_DRAFT;
    }
    return none_unless(0);
}

static PyObject *stamper_count(Stamper *self, PyObject *const *args, Py_ssize_t count) {
    word key;
    Shape shape;
    if (takes(count, 6) == FAILED || to_word(args[0], &key) == FAILED ||
        to_word(args[1], &shape.kind) == FAILED || to_word(args[2], &shape.batch) == FAILED ||
        to_word(args[3], &shape.tokens) == FAILED ||
        to_word(args[4], &shape.context_tokens) == FAILED)
        return NULL;
    Words rows;
    words_start(&rows);
    Lane *lane = words_add_all(&rows, args[5]) == FAILED ? NULL : lane_of(self);
    int status = lane ? send_counts(self, lane, key, &shape, &rows) : FAILED;
    words_free(&rows);
    return none_unless(status);
}

static PyObject *stamper_send_copies(Stamper *self, PyObject *const *args, Py_ssize_t count) {
    word key = 0;
    if ((count ? to_word(args[0], &key) : takes(count, 1)) == FAILED) return NULL;
    Words copies;
    words_start(&copies);
    Lane *lane = copy_columns(args + 1, count - 1, &copies) == FAILED ? NULL : lane_of(self);
    int status = FAILED;
    if (lane) {
        ResultHeader result = take_result(lane, key);
        Piece pieces[] = {{&result, sizeof result}, {copies.at, copies.count * sizeof(word)}};
        status = outbox_send(&self->outbox, COPIES, pieces, 2);
    }
    words_free(&copies);
    return none_unless(status);
}

static PyObject *stamper_send(Stamper *self, PyObject *const *args, Py_ssize_t count) {
    word kind;
    char *body;
    Py_ssize_t size;
    if (takes(count, 2) == FAILED || to_word(args[0], &kind) == FAILED ||
        PyBytes_AsStringAndSize(args[1], &body, &size) == FAILED)
        return NULL;
    return none_unless(outbox_send(&self->outbox, kind, &(Piece){body, size}, 1));
}

/* Here no record ever has to wait for its turn. */
static PyObject *stamper_flush(Stamper *self, PyObject *nothing) { return none_unless(0); }

static PyObject *stamper_close(Stamper *self, PyObject *nothing) {
    self->active = 0;
    Py_CLEAR(self->outbox.pin);
    Py_CLEAR(self->observer);
    Py_CLEAR(self->cuda); /* its events stay, since a fork must not destroy them */
    return none_unless(0);
}

static PyObject *stamper_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *ring, *lanes, *observer;
    if (!PyArg_ParseTuple(args, "OOO", &ring, &lanes, &observer)) return NULL;
    Stamper *self = (Stamper *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->measured = ALL_PARTS;
    self->lanes = Py_NewRef(lanes);
    self->observer = Py_NewRef(observer);
    if (!(self->pool = PyList_New(0)) || !(self->unread = PyList_New(0)) ||
        outbox_open(&self->outbox, ring) == FAILED)
        Py_CLEAR(self);
    return (PyObject *)self;
}

#define REFERENCES(X) X(latest_lane) X(lanes) X(observer) X(cuda) X(pool) X(unread)

/* Not the pin, which the collector must not release while records may be sent. */
static int stamper_traverse(Stamper *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE((PyObject *)self));
    REFERENCES(VISIT)
    return 0;
}

static void stamper_dealloc(Stamper *self) {
    PyObject_GC_UnTrack(self);
    REFERENCES(RELEASE)
    RELEASE(outbox.pin)
    free_object((PyObject *)self);
}

#define NUMBER(name) {#name, T_LONG, offsetof(Stamper, name), 0, NULL},
static PyMemberDef members[] = {
    NUMBER(active) NUMBER(measured) NUMBER(unhooked) NUMBER(passage_ns) NUMBER(is_observed)
    NUMBER(settled_burst_orders) NUMBER(steps) NUMBER(has_counted_added)
    NUMBER(is_on_gpu) NUMBER(passed_tap_step)
    {NULL},
};
#define OWN(name, flags) METHOD(#name, stamper_##name, flags)
static PyMethodDef methods[] = {
    OWN(close, METH_NOARGS),
    OWN(begin, METH_FASTCALL),
    OWN(idle, ANY_ARGUMENTS),
    OWN(discard, METH_NOARGS),
    OWN(enter, METH_O),
    OWN(leave, METH_NOARGS),
    OWN(count_replay, ANY_ARGUMENTS),
    OWN(use_events, METH_O),
    OWN(count, METH_FASTCALL),
    OWN(send_copies, METH_FASTCALL),
    OWN(copy, METH_FASTCALL),
    OWN(fingerprint, METH_FASTCALL),
    OWN(send, METH_FASTCALL),
    OWN(flush, METH_NOARGS),
    OWN(begin_adding, METH_O),
    OWN(begin_adding_next, ANY_ARGUMENTS),
    OWN(count_added, METH_FASTCALL),
    OWN(add_if_plain, METH_FASTCALL),
    OWN(count_if_plain, METH_FASTCALL),
    {NULL},
};
static PyType_Slot slots[] = {
    {Py_tp_new, stamper_new},         {Py_tp_traverse, stamper_traverse},
    {Py_tp_dealloc, stamper_dealloc}, {Py_tp_members, members},
    {Py_tp_methods, methods},         {0},
};
PyType_Spec stamper_spec = {"specprof.Stamper", sizeof(Stamper), 0, TYPE_FLAGS, slots};
