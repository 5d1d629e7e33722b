"""A core on a small ring, and a made-up clock. Any Python can import this, without packages."""

import ctypes
import itertools
import tempfile
from array import array
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

from specprof.collectors.probe.core import bracket, events, stamper
from specprof.collectors.probe.ring import (
    COPIES,
    COUNTS,
    RESERVED_BYTES,
    RING_OFFSET,
    TIMING,
    Ring,
)
from specprof.collectors.probe.step_records import RESULT_FIELDS, SHAPE_FIELDS, TIMING_FIELDS

ROOM_BYTES = 16 * 1024  # for the records of steps
FIELDS = {TIMING: TIMING_FIELDS, COUNTS: RESULT_FIELDS + SHAPE_FIELDS, COPIES: RESULT_FIELDS}
READ_CLOCK = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_long))


def new_ring(room_bytes=ROOM_BYTES):
    with tempfile.TemporaryFile() as file:
        file.truncate(RING_OFFSET + RESERVED_BYTES + room_bytes)
        return Ring(file.fileno())


def words(data):
    return array("q", data).tolist()


def decoded(kind, body):
    fields, numbers = FIELDS[kind], words(body)
    header = dict(zip(fields, numbers, strict=False))
    return SimpleNamespace(record=kind, rest=numbers[len(fields) :], **header)


@contextmanager
def stopped_clock(library):
    """Both cores read `now_ns` of what this gives."""
    clock = SimpleNamespace(now_ns=1000)

    def monotonic_ns():
        return clock.now_ns

    @READ_CLOCK
    def read(_, time):
        time[0], time[1] = divmod(clock.now_ns, 10**9)
        return 0

    pointer = ctypes.c_void_p.in_dll(library, "core_clock")
    real, pointer.value = pointer.value, ctypes.cast(read, ctypes.c_void_p).value
    try:
        with (
            mock.patch.object(stamper, "monotonic_ns", monotonic_ns),
            mock.patch.object(events, "monotonic_ns", monotonic_ns),
            mock.patch.object(bracket, "monotonic_ns", monotonic_ns),
        ):
            yield clock
    finally:
        pointer.value = real


class Bench:
    """It is the stamper's observer and its brackets' mishaps, and notes what it hears."""

    def __init__(self, core, room_bytes=ROOM_BYTES):
        self.core, self.ring, self.heard = core, new_ring(room_bytes), []
        self.lanes = stamper.Lanes(core.lane, itertools.count())
        self.stamper = core.stamper(self.ring, self.lanes, self)
        self.stamper.active = True

    def hooked(self, original, phase=0, before=None, after=None, reach=0):
        call = self.core.bracket(self.stamper, self, original, phase, before, after, reach).call
        return lambda *args, **kwargs: call(args, kwargs)

    def records(self):
        return [decoded(*record) for record in self.ring.read()]

    def close(self):
        self.stamper.close()
        self.ring.close()

    def before_step(self, lane):
        self.heard.append("before_step")
        lane.is_observed = True
        return False

    def at_edge(self, lane, phase):
        self.heard.append(f"edge {phase}")

    def end_step(self, lane):
        self.heard.append("end_step")

    def at_rest(self, lane):
        self.heard.append("rest")

    def events_failed(self, error):
        self.heard.append(f"events failed with {type(error).__name__}")
        if not isinstance(error, Exception):
            raise error
        self.stamper.use_events(None)

    def recover(self):
        self.heard.append("recover")
        self.stamper.discard()

    def at_nested_step(self):
        self.heard.append("nested")

    def absorbs(self, error):
        self.heard.append(f"absorbs {type(error).__name__}")
        return isinstance(error, Exception)

    def drop_step(self):
        self.heard.append("drop_step")
        self.stamper.discard()
