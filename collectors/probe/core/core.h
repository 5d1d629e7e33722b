/* The core in C. Each file does what the Python file of its name does, and that has the reasons.
 *
 * It keeps to Python's stable interface, so one build serves 3.10 and every later version.
 * It holds the GIL throughout. Only a call of Python code lets another thread in, or a signal. */
#define Py_LIMITED_API 0x030A0000
#include <Python.h>
#include <stddef.h>
#include <structmember.h>
#include <time.h>

#include "records.h" /* setup.py writes it, from step_records.py and the like */

#define EXPORT __attribute__((visibility("default")))
#define HOT __attribute__((hot)) /* these lie together, so that a step needs few pages of code */
#define VISIT(name) Py_VISIT(self->name);
#define RELEASE(name) Py_XDECREF(self->name);
#define METHOD(name, function, flags) {name, (PyCFunction)(void (*)(void))function, flags, NULL}
#define ANY_ARGUMENTS (METH_VARARGS | METH_KEYWORDS)
#define TYPE_FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_HAVE_GC)

typedef long word;
enum { FAILED = -1 }; /* an exception is set */

#define AS_WORD(name) word name;
typedef struct { TIMING_FIELDS(AS_WORD) } TimingHeader;
typedef struct { RESULT_FIELDS(AS_WORD) } ResultHeader;
typedef struct { SHAPE_FIELDS(AS_WORD) } Shape;
typedef struct { SPAN_FIELDS(AS_WORD) } Span;
typedef struct { REQUEST_FIELDS(AS_WORD) } Request;
#define WORDS_IN(type) ((Py_ssize_t)(sizeof(type) / sizeof(word)))

/* words.c: a list of words, which takes from the heap only once it is long. */
enum { WORDS_IN_PLACE = 96 };
typedef struct {
    Py_ssize_t count, room;
    word *at;
    word in_place[WORDS_IN_PLACE];
} Words;

void words_start(Words *);
void words_free(Words *);
word *words_add(Words *, Py_ssize_t count); /* gives their place, or NULL */
int words_add_one(Words *, word);
int words_add_all(Words *, PyObject *numbers);
int to_word(PyObject *number, word *);
PyObject *words_as_bytes(const Words *);

/* lane.c */
typedef struct {
    PyObject_HEAD
    TimingHeader step;
    word is_open, is_torn, is_observed, phase, phase_start_ns, last_result_ns, replays;
    word in_collective, is_adding, is_added_whole;
    word added_prefills, added_tokens, added_context_tokens;
    PyObject *collectives, *unawaited, *marks, *last_mark, *notes;
    Words spans, added_rows;
} Lane;

extern PyType_Spec lane_spec;
int lane_clear(Lane *);
int empty_list(PyObject *);

/* outbox.c */
typedef struct {
    PyObject *pin; /* it keeps the memory mapped. NULL once the ring is closed */
    unsigned long *header;
    char *records;
    unsigned long capacity;
    pid_t pid;
} Outbox;
typedef struct {
    const void *at;
    size_t bytes;
} Piece;

int outbox_open(Outbox *, PyObject *ring);
int outbox_send(Outbox *, word kind, const Piece *, Py_ssize_t count);

/* stamper.c */
typedef struct {
    PyObject_HEAD
    word active, measured, unhooked, passage_ns, is_observed, settled_burst_orders, steps;
    word is_on_gpu;
    uint64_t latest_thread;
    Lane *latest_lane;
    word has_counted_added;
    Outbox outbox;
    PyObject *lanes, *observer;
    PyObject *cuda, *pool, *unread; /* `cuda` is NULL unless events time the phases */
    word is_reading, passed_tap_step;
} Stamper;

extern PyType_Spec stamper_spec;
Lane *lane_of(Stamper *); /* of this thread, which keeps it alive */
int begin_step(Stamper *, Lane *, word key);
int enter_phase(Stamper *, Lane *, word phase, word *now_ns);
int leave_phase(Stamper *, Lane *, word now_ns);
int send_counts(Stamper *, Lane *, word key, const Shape *, const Words *rows);
int tell_observer(Stamper *, PyObject *method, void *first, PyObject *second);

/* adding.c: the stamper's methods for users' adapters */
PyObject *stamper_begin_adding(Stamper *, PyObject *key);
PyObject *stamper_begin_adding_next(Stamper *, PyObject *, PyObject *);
PyObject *stamper_count_added(Stamper *, PyObject *const *, Py_ssize_t);
PyObject *stamper_add_if_plain(Stamper *, PyObject *const *, Py_ssize_t);
PyObject *stamper_count_if_plain(Stamper *, PyObject *const *, Py_ssize_t);

/* events.c */
int events_mark(Stamper *, Lane *);
int events_add(Stamper *, Lane *, PyObject *record);
int events_read(Stamper *);
int send_gpu_step(Stamper *, PyObject *record, word tap_step, const Words *reading);
PyObject *stamper_use_events(Stamper *, PyObject *cuda);

/* copies.c */
int copy_columns(PyObject *const *columns, Py_ssize_t count, Words *);
PyObject *stamper_copy(Stamper *, PyObject *const *, Py_ssize_t);
PyObject *stamper_fingerprint(Stamper *, PyObject *const *, Py_ssize_t);

/* bracket.c */
extern PyType_Spec bracket_spec;

/* module.c */
#define NAMES(X) \
    X(lane) X(pinned) X(before_step) X(at_edge) X(end_step) X(at_rest) X(recover) \
    X(at_nested_step) X(absorbs) X(drop_step) X(events_failed)
#define AS_OBJECT(name) PyObject *name;
extern struct Names { NAMES(AS_OBJECT) } names;
extern PyTypeObject *lane_type, *stamper_type;

word monotonic_ns(void);
int takes(Py_ssize_t given, Py_ssize_t wanted);
PyObject *take_error(void);     /* as `except` would */
void free_object(PyObject *); /* once its references are gone */

/* Not Py_RETURN_NONE, which in some headers counts on None being immortal. */
static inline PyObject *none_unless(int status) {
    return status == FAILED ? NULL : Py_NewRef(Py_None);
}
