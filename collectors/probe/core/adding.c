/* The stamper's methods for users' adapters.
 *
 * The two that end in `if_plain` take only what user_adapter/checks.py would surely pass. For all
 * else they give False, and those checks decide, and say what is wrong. */
#include "core.h"

static PyObject *begin_adding(Stamper *self, word key) {
    Lane *lane = lane_of(self);
    if (!lane || begin_step(self, lane, key) == FAILED) return NULL;
    lane->added_rows.count = 0;
    lane->added_prefills = lane->added_tokens = lane->added_context_tokens = 0;
    lane->is_adding = lane->is_added_whole = 1;
    return none_unless(0);
}

PyObject *stamper_begin_adding(Stamper *self, PyObject *number) {
    word key;
    return to_word(number, &key) == FAILED ? NULL : begin_adding(self, key);
}

PyObject *stamper_begin_adding_next(Stamper *self, PyObject *args, PyObject *kwargs) {
    return begin_adding(self, self->steps + 1);
}

PyObject *stamper_count_added(Stamper *self, PyObject *const *args, Py_ssize_t count) {
    Lane *lane = lane_of(self);
    if (!lane) return NULL;
    if (!lane->is_adding) return none_unless(tell_observer(self, names.at_nested_step, NULL, NULL));
    lane->is_adding = 0;
    self->has_counted_added = 1;
    word decoding = lane->added_rows.count / WORDS_IN(Request), prefills = lane->added_prefills;
    if (!(lane->is_added_whole && (decoding || prefills))) {
        lane->last_result_ns = ABSENT;
        return none_unless(0);
    }
    Shape shape = {
        .kind = !prefills ? STEPKIND_DECODE : decoding ? STEPKIND_MIXED : STEPKIND_PREFILL,
        .batch = decoding + prefills,
        .tokens = lane->added_tokens,
        .context_tokens = lane->added_context_tokens,
    };
    return none_unless(send_counts(self, lane, lane->step.key, &shape, &lane->added_rows));
}

/* An int that fits a word. Reading it runs no Python. */
static int is_plain(PyObject *number, word *value) {
    int overflows = 1;
    *value = PyLong_Check(number) ? PyLong_AsLongAndOverflow(number, &overflows) : 0;
    return !overflows;
}

static int is_within(word value, word least, word most) { return least <= value && value <= most; }

static int is_possible(const Request *row) {
    return is_within(row->context_tokens, 0, LARGEST_COUNT) &&
           is_within(row->generated_tokens, ABSENT, LARGEST_COUNT) &&
           is_within(row->drafted, 0, LARGEST_COUNT - 1) &&
           is_within(row->real_drafted, ABSENT, row->drafted) &&
           is_within(row->accepted, 0, row->drafted) &&
           is_within(row->delivered, 0, row->accepted + 1);
}

/* It takes the request, context_tokens, drafted, padding, accepted, and delivered or None. */
PyObject *stamper_add_if_plain(Stamper *self, PyObject *const *args, Py_ssize_t count) {
    Lane *lane = takes(count, 6) == FAILED ? NULL : lane_of(self);
    if (!lane) return NULL;
    Request row = {.generated_tokens = ABSENT};
    word padding;
    if (!(lane->is_adding && (PyLong_CheckExact(args[0]) || PyUnicode_CheckExact(args[0])) &&
          is_plain(args[1], &row.context_tokens) && is_plain(args[2], &row.drafted) &&
          is_plain(args[3], &padding) && is_within(padding, 0, row.drafted) &&
          is_plain(args[4], &row.accepted) && row.accepted < LARGEST_COUNT))
        return PyBool_FromLong(0);
    row.real_drafted = row.drafted - padding;
    row.delivered = row.accepted + 1;
    if (!((args[5] == Py_None || is_plain(args[5], &row.delivered)) && is_possible(&row)))
        return PyBool_FromLong(0);

    PyObject *identity = PyTuple_Pack(1, args[0]);
    if (!identity) return NULL;
    row.request = PyObject_Hash(identity);
    Py_DECREF(identity);
    word *place = row.request == FAILED ? NULL : words_add(&lane->added_rows, WORDS_IN(Request));
    if (!place) return NULL;
    memcpy(place, &row, sizeof row);
    lane->added_tokens += row.drafted + 1;
    lane->added_context_tokens += row.context_tokens;
    return PyBool_FromLong(1);
}

/* Gives whether they are all plain and possible. */
static int read_plain_rows(PyObject *numbers, word most_rows, Words *rows) {
    int is_list = PyList_CheckExact(numbers);
    if (!is_list && !PyTuple_CheckExact(numbers)) return 0;
    Py_ssize_t count = Py_SIZE(numbers);
    if (count % WORDS_IN(Request) || count / WORDS_IN(Request) > most_rows) return 0;
    if (!words_add(rows, count)) return FAILED;
    for (Py_ssize_t at = 0; at < count; at++)
        if (!is_plain((is_list ? PyList_GetItem : PyTuple_GetItem)(numbers, at), &rows->at[at]))
            return 0;
    for (Py_ssize_t at = 0; at < count; at += WORDS_IN(Request))
        if (!is_possible((const Request *)&rows->at[at])) return 0;
    return 1;
}

/* It takes what `count` does. */
PyObject *stamper_count_if_plain(Stamper *self, PyObject *const *args, Py_ssize_t count) {
    Lane *lane = takes(count, 6) == FAILED ? NULL : lane_of(self);
    if (!lane) return NULL;
    word key;
    Shape shape;
    if (!(is_plain(args[0], &key) && is_plain(args[1], &shape.kind) &&
          is_within(shape.kind, STEPKIND_DECODE, STEPKIND_MIXED) &&
          is_plain(args[2], &shape.batch) && is_within(shape.batch, 0, LARGEST_COUNT) &&
          is_plain(args[3], &shape.tokens) && is_within(shape.tokens, ABSENT, LARGEST_COUNT) &&
          is_plain(args[4], &shape.context_tokens) &&
          is_within(shape.context_tokens, 0, LARGEST_COUNT)))
        return PyBool_FromLong(0);
    Words rows;
    words_start(&rows);
    int status = read_plain_rows(args[5], shape.batch, &rows);
    if (status == 1 && send_counts(self, lane, key, &shape, &rows) == FAILED) status = FAILED;
    words_free(&rows);
    return status == FAILED ? NULL : PyBool_FromLong(status);
}
