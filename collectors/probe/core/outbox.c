/* The way of every record into the ring. It runs no Python, so the GIL is lock enough. */
#include "core.h"

#include <sys/mman.h>

typedef struct {
    uint32_t bytes, kind;
} Frame;

enum { WIPE_ON_FORK = 18 }; /* the advice's number, which older headers lack */

/* A system call would cost more than a record. So the id is kept on a page that a fork clears. */
static pid_t *kept_pid;

static void map_kept_pid(void) {
    int access = PROT_READ | PROT_WRITE;
    void *page = mmap(NULL, sizeof(pid_t), access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) return;
    if (madvise(page, sizeof(pid_t), WIPE_ON_FORK) == 0) kept_pid = page;
    else munmap(page, sizeof(pid_t));
}

static pid_t current_pid(void) {
    if (!kept_pid) return getpid();
    if (!*kept_pid) *kept_pid = getpid();
    return *kept_pid;
}

int outbox_open(Outbox *outbox, PyObject *ring) {
    if (!kept_pid) map_kept_pid();
    PyObject *pinned = PyObject_CallMethodObjArgs(ring, names.pinned, NULL), *pin;
    unsigned long address, bytes;
    int is_parsed = pinned && PyArg_ParseTuple(pinned, "Okk", &pin, &address, &bytes);
    if (is_parsed && bytes <= RING_OFFSET + RESERVED_BYTES) {
        PyErr_SetString(PyExc_ValueError, "the ring is too small");
    } else if (is_parsed) {
        *outbox = (Outbox){
            .pin = Py_NewRef(pin),
            .header = (unsigned long *)address,
            .records = (char *)address + RING_OFFSET,
            .capacity = bytes - RING_OFFSET,
            .pid = current_pid(),
        };
    }
    Py_XDECREF(pinned);
    return outbox->pin ? 0 : FAILED;
}

/* Gives the place after it. A piece is never larger than the ring. */
static unsigned long put(Outbox *outbox, unsigned long place, Piece piece) {
    unsigned long room = outbox->capacity - place;
    if (piece.bytes < room) {
        memcpy(outbox->records + place, piece.at, piece.bytes);
        return place + piece.bytes;
    }
    memcpy(outbox->records + place, piece.at, room);
    memcpy(outbox->records, (const char *)piece.at + room, piece.bytes - room);
    return piece.bytes - room;
}

HOT int outbox_send(Outbox *outbox, word kind, const Piece *pieces, Py_ssize_t count) {
    if (!outbox->pin) {
        PyErr_SetString(PyExc_ValueError, "the ring is closed");
        return FAILED;
    }
    if (current_pid() != outbox->pid) {
        const char *text = "a fork of the server must not write to its parent's ring";
        PyErr_SetString(PyExc_ChildProcessError, text);
        return FAILED;
    }
    unsigned long *header = outbox->header, bytes = sizeof(Frame);
    for (Py_ssize_t at = 0; at < count; at++) bytes += pieces[at].bytes;
    unsigned long written = header[WRITTEN];
    unsigned long unread = written - __atomic_load_n(&header[READ], __ATOMIC_ACQUIRE);
    unsigned long most = outbox->capacity - (kind == FACTS ? 0 : RESERVED_BYTES);
    if (unread > most || bytes > most - unread) {
        if (kind == TIMING) header[DROPPED_TIMINGS]++;
        if (kind == COUNTS || kind == COPIES) header[DROPPED_COUNTS]++;
        return 0;
    }
    Frame frame = {bytes - sizeof(Frame), kind};
    unsigned long place = put(outbox, written % outbox->capacity, (Piece){&frame, sizeof frame});
    for (Py_ssize_t at = 0; at < count; at++) place = put(outbox, place, pieces[at]);
    __atomic_store_n(&header[WRITTEN], written + bytes, __ATOMIC_RELEASE);
    return 0;
}
