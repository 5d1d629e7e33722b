/* Reading an engine's numbers a column at a time. copying.py describes the columns. */
#include "core.h"

enum { START = -1, END = -2 }; /* kinds of move, which begin and end each column's */

typedef struct {
    int kind;
    int root;         /* of a START */
    int has_each;     /* from here on: then None gives no numbers, and otherwise ABSENT */
    PyObject *what;   /* `routes` keeps it alive */
} Move;

typedef struct {
    PyObject_HEAD
    Move *moves, *end;
    PyObject *routes;
} Copier;

static int follow(PyObject *value, const Move *, Words *);

static int follow_and_release(PyObject *value, const Move *move, Words *words) {
    if (!value) return FAILED;
    int status = follow(value, move, words);
    Py_DECREF(value);
    return status;
}

static int follow_each(PyObject *items, const Move *move, Words *words) {
    PyObject *each = PyObject_GetIter(items), *item;
    if (!each) return FAILED;
    while ((item = PyIter_Next(each)) && follow_and_release(item, move, words) != FAILED) continue;
    Py_DECREF(each);
    return PyErr_Occurred() ? FAILED : 0;
}

static int follow(PyObject *value, const Move *move, Words *words) {
    if (value == Py_None) return move->has_each ? 0 : words_add_one(words, ABSENT);
    PyObject *next;
    word number;
    switch (move->kind) {
    case END:
        return to_word(value, &number) == FAILED ? FAILED : words_add_one(words, number);
    case LENGTH_OF:
    case HASH_OF:
        number = move->kind == LENGTH_OF ? PyObject_Size(value) : PyObject_Hash(value);
        return number == FAILED ? FAILED : words_add_one(words, number);
    case EACH_ITEM:
        return follow_each(value, move + 1, words);
    case PLAIN_ATTRIBUTE:
        next = PyObject_GetAttr(value, move->what);
        break;
    case OPTIONAL_ATTRIBUTE: /* the builtin makes no exception only to clear it */
        next = PyObject_CallFunctionObjArgs(builtin_getattr, value, move->what, Py_None, NULL);
        break;
    default:
        next = PyObject_CallFunctionObjArgs(move->what, value, NULL);
    }
    return follow_and_release(next, move + 1, words);
}

static int copy_column(PyObject *root, const Move *first, Words *words) {
    Py_ssize_t length_at = words->count;
    if (words_add_one(words, 0) == FAILED || follow(root, first, words) == FAILED) return FAILED;
    words->at[length_at] = words->count - length_at - 1;
    return 0;
}

static PyObject *copier_copy(Copier *self, PyObject *const *roots, Py_ssize_t count) {
    Words words;
    words_start(&words);
    int status = 0;
    for (const Move *move = self->moves; move < self->end && status != FAILED; move++) {
        if (move->kind != START) continue;
        status = move->root < count ? copy_column(roots[move->root], move + 1, &words)
                                    : takes(count, move->root + 1);
    }
    PyObject *bytes = status == FAILED ? NULL : words_as_bytes(&words);
    words_free(&words);
    return bytes;
}

static int add_route(Copier *self, PyObject *route) {
    PyObject *moves;
    int root;
    if (!PyArg_ParseTuple(route, "iO!", &root, &PyTuple_Type, &moves)) return FAILED;
    Py_ssize_t before = self->end - self->moves, count = PyTuple_Size(moves);
    Move *all = PyMem_Realloc(self->moves, (before + count + 2) * sizeof(Move));
    if (!all) return PyErr_NoMemory(), FAILED;
    self->moves = all;
    self->end = all + before + count + 2;
    Move *own = all + before + 1;
    own[-1] = (Move){.kind = START, .root = root};
    own[count] = (Move){.kind = END};
    int is_valid = root >= 0;
    for (Py_ssize_t at = count - 1; at >= 0; at--) {
        if (!PyArg_ParseTuple(PyTuple_GetItem(moves, at), "iO", &own[at].kind, &own[at].what))
            return FAILED;
        own[at].has_each = own[at].kind == EACH_ITEM || own[at + 1].has_each;
        is_valid &= own[at].kind >= 0;
    }
    return is_valid ? 0 : (PyErr_SetString(PyExc_ValueError, "that is no route"), FAILED);
}

static PyObject *copier_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *routes;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &routes)) return NULL;
    Copier *self = (Copier *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->routes = Py_NewRef(routes);
    for (Py_ssize_t at = 0; self && at < PyTuple_Size(routes); at++)
        if (add_route(self, PyTuple_GetItem(routes, at)) == FAILED) Py_CLEAR(self);
    return (PyObject *)self;
}

static int copier_traverse(Copier *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE((PyObject *)self));
    Py_VISIT(self->routes);
    return 0;
}

static void copier_dealloc(Copier *self) {
    PyObject_GC_UnTrack(self);
    PyMem_Free(self->moves);
    Py_XDECREF(self->routes);
    free_object((PyObject *)self);
}

static PyMethodDef methods[] = {METHOD("copy", copier_copy, METH_FASTCALL), {NULL}};
static PyType_Slot slots[] = {
    {Py_tp_new, copier_new},
    {Py_tp_traverse, copier_traverse},
    {Py_tp_dealloc, copier_dealloc},
    {Py_tp_methods, methods},
    {0},
};
PyType_Spec copier_spec = {"specprof.Copier", sizeof(Copier), 0, TYPE_FLAGS, slots};
