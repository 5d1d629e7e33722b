/* A list of 64-bit words. */
#include "core.h"

void words_start(Words *words) {
    words->count = 0;
    words->room = WORDS_IN_PLACE;
    words->at = words->in_place;
}

void words_free(Words *words) {
    if (words->at != words->in_place) PyMem_Free(words->at);
    words_start(words);
}

HOT word *words_add(Words *words, Py_ssize_t count) {
    if (words->count + count > words->room) {
        Py_ssize_t room = 4 * (words->count + count);
        word *larger = PyMem_Malloc(room * sizeof(word));
        if (!larger) return (word *)PyErr_NoMemory();
        memcpy(larger, words->at, words->count * sizeof(word));
        if (words->at != words->in_place) PyMem_Free(words->at);
        words->at = larger;
        words->room = room;
    }
    words->count += count;
    return words->at + words->count - count;
}

int words_add_one(Words *words, word value) {
    word *place = words_add(words, 1);
    if (!place) return FAILED;
    *place = value;
    return 0;
}

int to_word(PyObject *number, word *value) {
    *value = PyLong_AsLong(number);
    return *value == -1 && PyErr_Occurred() ? FAILED : 0;
}

int words_add_all(Words *words, PyObject *numbers) {
    PyObject *each = PyObject_GetIter(numbers), *number;
    if (!each) return FAILED;
    int status = 0;
    while (status != FAILED && (number = PyIter_Next(each))) {
        word value;
        status = to_word(number, &value) == FAILED ? FAILED : words_add_one(words, value);
        Py_DECREF(number);
    }
    Py_DECREF(each);
    return PyErr_Occurred() ? FAILED : 0;
}

PyObject *words_as_bytes(const Words *words) {
    return PyBytes_FromStringAndSize((const char *)words->at, words->count * sizeof(word));
}
