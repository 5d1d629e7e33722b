/* Copying an engine's numbers in bulk. */
#include "core.h"

static int has_length(PyObject *item) {
    PyTypeObject *type = Py_TYPE(item);
    return PyType_GetSlot(type, Py_sq_length) || PyType_GetSlot(type, Py_mp_length);
}

static int copy_item(PyObject *item, Words *words) {
    word value;
    Py_INCREF(item); /* its length may be Python code, which could take it out of its column */
    if (PyList_CheckExact(item)) value = Py_SIZE(item);
    else if (item == Py_None) value = ABSENT;
    else if (PyLong_CheckExact(item) || PyBool_Check(item)) value = PyLong_AsLong(item);
    else if (PyUnicode_CheckExact(item) || PyUnicode_Check(item)) value = PyObject_Hash(item);
    else value = has_length(item) ? PyObject_Size(item) : PyLong_AsLong(item);
    Py_DECREF(item);
    return value == -1 && PyErr_Occurred() ? FAILED : words_add_one(words, value);
}

static int copy_pairs(PyObject *dict, Words *words) {
    PyObject *key, *value;
    int status = 0;
    for (Py_ssize_t at = 0; status != FAILED && PyDict_Next(dict, &at, &key, &value);) {
        Py_INCREF(value);
        status = copy_item(key, words) == FAILED ? FAILED : copy_item(value, words);
        Py_DECREF(value);
    }
    return status;
}

/* A list or a tuple is read as it is, with no iterator. */
static int copy_items(PyObject *column, Words *words) {
    int is_tuple = PyTuple_CheckExact(column);
    PyObject *items =
        is_tuple || PyList_CheckExact(column) ? Py_NewRef(column) : PySequence_List(column);
    if (!items) return FAILED;
    int status = 0;
    for (Py_ssize_t at = 0; status != FAILED && at < Py_SIZE(items); at++)
        status = copy_item((is_tuple ? PyTuple_GetItem : PyList_GetItem)(items, at), words);
    Py_DECREF(items);
    return status;
}

static int copy_column(PyObject *column, Words *words) {
    Py_ssize_t length_at = words->count;
    if (words_add_one(words, 0) == FAILED) return FAILED;
    if (column == Py_None) return 0;
    int is_dict = PyDict_CheckExact(column) || (!PyList_CheckExact(column) && PyDict_Check(column));
    if ((is_dict ? copy_pairs : copy_items)(column, words) == FAILED) return FAILED;
    words->at[length_at] = words->count - length_at - 1;
    return 0;
}

static int copy_bytes(PyObject *bytes, Words *words) {
    Py_ssize_t size = Py_SIZE(bytes), count = (size + sizeof(word) - 1) / sizeof(word);
    word *place = words_add(words, count);
    if (!place) return FAILED;
    if (count) place[count - 1] = 0;
    memcpy(place, PyBytes_AsString(bytes), size);
    return 0;
}

int copy_columns(PyObject *const *columns, Py_ssize_t count, Words *words) {
    for (Py_ssize_t at = 0; at < count; at++)
        if ((PyBytes_CheckExact(columns[at]) ? copy_bytes : copy_column)(columns[at], words))
            return FAILED;
    return 0;
}

PyObject *stamper_copy(Stamper *self, PyObject *const *columns, Py_ssize_t count) {
    Words words;
    words_start(&words);
    PyObject *bytes = copy_columns(columns, count, &words) ? NULL : words_as_bytes(&words);
    words_free(&words);
    return bytes;
}

static unsigned long mixed(unsigned long value, word number) {
    return (value + number + 1) * MIXER;
}

static int mix_first_name(PyObject *names, unsigned long *value) {
    PyObject *name;
    Py_ssize_t position = 0, size;
    if (!PyDict_Next(names, &position, &name, NULL)) return 0;
    const char *text = PyUnicode_AsUTF8AndSize(name, &size);
    if (!text) return FAILED;
    for (Py_ssize_t at = 0; at < size; at++) *value = mixed(*value, (unsigned char)text[at]);
    return 0;
}

PyObject *stamper_fingerprint(Stamper *self, PyObject *const *args, Py_ssize_t count) {
    if (takes(count, 2) == FAILED) return NULL;
    if (!PyDict_CheckExact(args[0]) && !PyDict_Check(args[0]))
        return PyErr_Format(PyExc_TypeError, "it takes a dict");
    unsigned long value = 0;
    Words numbers;
    words_start(&numbers);
    int status = mix_first_name(args[0], &value) ? FAILED : copy_items(args[1], &numbers);
    for (Py_ssize_t at = 0; at < numbers.count; at++) value = mixed(value, numbers.at[at]);
    words_free(&numbers);
    return status == FAILED ? NULL : PyLong_FromLong(mixed(value, PyDict_Size(args[0])) << 1 >> 1);
}
