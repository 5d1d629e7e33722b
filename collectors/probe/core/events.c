/* Phase times on a GPU. torch lets other threads in during its calls, so each call holds its own
 * references, and a list may have changed when it returns. */
#include "core.h"

#define AS_POSITION(name) CUDA_##name,
enum { CUDA_CALL_FIELDS(AS_POSITION) CUDA_CALLS };
enum { EVENTS, FOLLOWS_LAST, RECORD, TAP_STEP }; /* of an unread step, which is a tuple */
typedef struct { READING_FIELDS(AS_WORD) } ReadingHeader;

static PyObject *call(PyObject *cuda, int which, PyObject *first, PyObject *second) {
    return PyObject_CallFunctionObjArgs(PyTuple_GetItem(cuda, which), first, second, NULL);
}

static int ask(PyObject *cuda, int which, PyObject *about) {
    PyObject *answer = call(cuda, which, about, NULL);
    int status = answer ? PyObject_IsTrue(answer) : FAILED;
    Py_XDECREF(answer);
    return status;
}

/* The observer raises it again, unless it is a failure of the events. */
static int tell_of_failure(Stamper *self) {
    PyObject *error = take_error();
    int status = tell_observer(self, names.events_failed, error, NULL);
    Py_DECREF(error);
    return status == FAILED ? FAILED : 0;
}

static PyObject *free_event(Stamper *self, PyObject *cuda) {
    Py_ssize_t count = Py_SIZE(self->pool);
    if (!count) return call(cuda, CUDA_new_event, NULL, NULL);
    PyObject *event = Py_NewRef(PyList_GetItem(self->pool, count - 1));
    if (PyList_SetSlice(self->pool, count - 1, count, NULL) == FAILED) Py_CLEAR(event);
    return event;
}

static int record_mark(Stamper *self, PyObject *cuda, Lane *lane) {
    int is_barred = Py_SIZE(lane->marks) >= MOST_MARKS_A_STEP;
    if (!is_barred) is_barred = ask(cuda, CUDA_is_capturing, NULL);
    if (is_barred == 1) lane->step.measured = 0;
    if (is_barred) return is_barred;
    PyObject *handle = call(cuda, CUDA_stream_handle, NULL, NULL);
    PyObject *stream = handle ? call(cuda, CUDA_stream_with, handle, NULL) : NULL;
    PyObject *event = stream ? free_event(self, cuda) : NULL;
    PyObject *done = event ? call(cuda, CUDA_record, event, stream) : NULL;
    int status = done ? PyList_Append(lane->marks, event) : FAILED;
    Py_XDECREF(handle);
    Py_XDECREF(stream);
    Py_XDECREF(event);
    Py_XDECREF(done);
    return status;
}

int events_mark(Stamper *self, Lane *lane) {
    if (!self->cuda || !lane->step.measured) return 0;
    PyObject *cuda = Py_NewRef(self->cuda);
    int status = record_mark(self, cuda, lane) == FAILED ? tell_of_failure(self) : 0;
    Py_DECREF(cuda);
    return status;
}

static int extend(PyObject *list, PyObject *items) {
    return PyList_SetSlice(list, Py_SIZE(list), Py_SIZE(list), items);
}

int events_add(Stamper *self, Lane *lane, PyObject *record) {
    PyObject *marks = lane->marks, *last = lane->last_mark;
    int is_timed = record != Py_None && lane->step.measured &&
                   Py_SIZE(marks) * WORDS_IN(Span) == 2 * lane->spans.count;
    if (!is_timed && (extend(self->pool, marks) == FAILED || empty_list(marks) == FAILED))
        return FAILED;
    Py_ssize_t follows_last = Py_SIZE(last), own = Py_SIZE(marks);
    if (extend(last, marks) == FAILED) return FAILED;
    PyObject *step =
        Py_BuildValue("NnOl", PyList_AsTuple(last), follows_last, record, lane->step.tap_step);
    int status = step ? PyList_Append(self->unread, step) : FAILED;
    Py_XDECREF(step);
    return status == FAILED ? FAILED : PyList_SetSlice(last, 0, Py_SIZE(last) - (own > 0), NULL);
}

static int are_past(PyObject *cuda, PyObject *events) {
    int is_past = 1;
    for (Py_ssize_t at = Py_SIZE(events) - 1; is_past == 1 && at >= 0; at--)
        is_past = ask(cuda, CUDA_query, PyTuple_GetItem(events, at));
    return is_past;
}

static int write_reading(PyObject *cuda, PyObject *events, word follows_last, Words *reading) {
    if (!words_add(reading, WORDS_IN(ReadingHeader))) return FAILED;
    if (!follows_last && words_add_one(reading, 0) == FAILED) return FAILED; /* 0.0 as well */
    for (Py_ssize_t at = 1; at < Py_SIZE(events); at++) {
        PyObject *earlier = PyTuple_GetItem(events, at - 1);
        PyObject *gap = call(cuda, CUDA_elapsed_ms, earlier, PyTuple_GetItem(events, at));
        double gap_ms = gap ? PyFloat_AsDouble(gap) : 0;
        Py_XDECREF(gap);
        word *place = PyErr_Occurred() ? NULL : words_add(reading, 1);
        if (!place) return FAILED;
        memcpy(place, &gap_ms, sizeof gap_ms);
    }
    *(ReadingHeader *)reading->at =
        (ReadingHeader){.read_ns = monotonic_ns(), .follows_last = follows_last};
    return 0;
}

int send_gpu_step(Stamper *self, PyObject *record, word tap_step, const Words *reading) {
    if (tap_step > 0) self->passed_tap_step = tap_step;
    Piece pieces[2] = {{PyBytes_AsString(record), Py_SIZE(record)}};
    if (reading) pieces[1] = (Piece){reading->at, reading->count * sizeof(word)};
    return outbox_send(&self->outbox, TIMING, pieces, reading ? 2 : 1);
}

/* Gives whether it has taken the step off the list. */
static int read_step(Stamper *self, PyObject *cuda, PyObject *step) {
    PyObject *events = PyTuple_GetItem(step, EVENTS), *record = PyTuple_GetItem(step, RECORD);
    word follows_last = PyLong_AsLong(PyTuple_GetItem(step, FOLLOWS_LAST));
    int has_marks = Py_SIZE(events) > follows_last;
    int is_past = has_marks ? are_past(cuda, events) : 1;
    if (is_past == FAILED) return FAILED;
    Py_ssize_t unread = Py_SIZE(self->unread);
    if (!unread || PyList_GetItem(self->unread, 0) != step) return 0; /* they were all forgotten */
    if (!is_past && unread <= MOST_STEPS_UNREAD) return 0;
    if (PyList_SetSlice(self->unread, 0, 1, NULL) == FAILED) return FAILED;

    Words reading;
    words_start(&reading);
    int status = has_marks && is_past ? write_reading(cuda, events, follows_last, &reading) : 0;
    for (Py_ssize_t at = 0; status != FAILED && at < Py_SIZE(events) - has_marks; at++)
        status = PyList_Append(self->pool, PyTuple_GetItem(events, at));
    word tap_step = PyLong_AsLong(PyTuple_GetItem(step, TAP_STEP));
    if (status != FAILED && record != Py_None)
        status = send_gpu_step(self, record, tap_step, &reading);
    words_free(&reading);
    return status == FAILED ? FAILED : 1;
}

int events_read(Stamper *self) {
    if (!self->cuda || !Py_SIZE(self->unread) || self->is_reading) return 0;
    PyObject *cuda = Py_NewRef(self->cuda);
    self->is_reading = 1;
    int is_capturing = ask(cuda, CUDA_is_capturing, NULL);
    int status = is_capturing == FAILED ? FAILED : !is_capturing;
    while (status == 1 && Py_SIZE(self->unread)) {
        PyObject *step = Py_NewRef(PyList_GetItem(self->unread, 0));
        status = read_step(self, cuda, step);
        Py_DECREF(step);
    }
    self->is_reading = 0;
    status = status == FAILED ? tell_of_failure(self) : 0;
    Py_DECREF(cuda);
    return status;
}

static int forget_events(Stamper *self) {
    Py_CLEAR(self->cuda);
    return empty_list(self->unread) == FAILED ? FAILED : empty_list(self->pool);
}

PyObject *stamper_use_events(Stamper *self, PyObject *cuda) {
    if (cuda != Py_None && !(PyTuple_Check(cuda) && Py_SIZE(cuda) == CUDA_CALLS))
        return PyErr_Format(PyExc_TypeError, "it takes CudaCalls or None");
    Lane *lane = lane_of(self);
    if (!lane || forget_events(self) == FAILED || empty_list(lane->marks) == FAILED ||
        empty_list(lane->last_mark) == FAILED)
        return NULL;
    PyObject *earlier = self->cuda; /* freeing an event may have let another thread set it */
    self->cuda = cuda == Py_None ? NULL : Py_NewRef(cuda);
    Py_XDECREF(earlier);
    return none_unless(0);
}
