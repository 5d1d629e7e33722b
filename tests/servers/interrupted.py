"""Interrupts a hooked step with a signal, again and again, and prints each different outcome.

The signal comes at each point in turn where CPython handles one, or from a timer at random moments.
The probe is loaded from its source, so this runs on any Python. The packed core is its input.
usage: interrupted.py points|timer cpu|cuda HANDLER...
"""

import _thread
import collections
import ctypes
import functools
import inspect
import itertools
import json
import os
import random
import signal
import struct
import sys
import tempfile
import time
import types
from pathlib import Path

ROOT = Path(__file__).parents[2]
for package, folder in (("specprof", "specprof"), ("specprof.collectors", "collectors")):
    sys.modules[package] = types.ModuleType(package)
    sys.modules[package].__path__ = [str(ROOT / folder)]

from specprof.collectors.probe import ring, step_records  # noqa: E402
from specprof.collectors.probe.core.loading import best_core  # noqa: E402
from specprof.collectors.probe.declare import Timed, Watch  # noqa: E402
from specprof.collectors.probe.tracker import kv_permille  # noqa: E402
from specprof.collectors.probe.user_adapter import running as own_adapter  # noqa: E402
from specprof.collectors.probe.user_adapter import steps as own_steps  # noqa: E402
from specprof.records import Phase  # noqa: E402

NUMBER, REQUESTS = signal.SIGALRM, 3
TIMER_TURNS = 40
CORE = best_core(sys.stdin.read())


class Overdue(Exception):
    def __init__(self, message="the deadline has passed"):
        super().__init__(message)


class Expired(TimeoutError):
    pass


def function(number, frame):
    raise Expired("now")


def resets_itself(*_):
    signal.signal(NUMBER, signal.SIG_IGN)
    raise Expired("now")


def forgets_its_arguments_and_resets_itself(signum, frame):
    del signum, frame
    signal.signal(NUMBER, signal.SIG_IGN)
    raise Expired("now")


class Watchdog:
    def walk_stack(self, reason, number, frame):
        while frame:
            frame = frame.f_back
        raise Expired(reason)

    def __call__(self, *_):
        sys.exit(3)


HANDLERS = {
    "function": (function, Expired),
    "resets itself": (resets_itself, Expired),
    "forgets and resets": (forgets_its_arguments_and_resets_itself, Expired),
    "partial of a method": (functools.partial(Watchdog().walk_stack, "now"), Expired),
    "object that exits": (Watchdog(), SystemExit),
    "Ctrl-C": (signal.default_int_handler, KeyboardInterrupt),
    "C function": (divmod, TypeError),
    "asynchronous": (None, Expired),
    "asynchronous, with a message": (None, Overdue),
}


class Event:
    """Each takes a millisecond more than the one that was recorded before it."""

    ticks = itertools.count()

    def __init__(self, **_):
        self.at_ms = None

    def record(self, _):
        self.at_ms = next(self.ticks)

    def query(self):
        return True

    def elapsed_time(self, later):
        return later.at_ms - self.at_ms


class Engine:
    def step(self):
        self.draft()
        try:
            self.verify()
        except BaseException as error:  # the step goes on, with what its hooks have left
            caught.append(error)

    def draft(self):
        pass

    def verify(self):
        pass


def hooked(device):
    with tempfile.TemporaryFile() as file:
        file.truncate(ring.RING_OFFSET + 2**20)
        memory = ring.Ring(file.fileno())
    tracker = own_steps.CheckedTracker(memory, CORE)
    hooks, engine = own_adapter.CheckedHooks(tracker, __file__), Engine()

    def count(*_):
        kv_permille(lambda: 0.5)
        for _ in range(REQUESTS):
            tracker.add_request(drafted=3, accepted=2, context_tokens=10)

    def begin(*_):
        hooks.install_once("model", lambda: [Timed(engine, "draft", Phase.DRAFT)])

    first = [
        own_steps.Step(engine, "step"),
        Watch(engine, "step", begin),
        Timed(engine, "verify", Phase.VERIFY),
        Watch(engine, "verify", after=count),
    ]
    adapter = types.SimpleNamespace(describe=lambda _: {"device": device}, hooks=lambda *_: first)
    hooks.hook(adapter, engine)
    tracker.stamper.active = True
    return engine, hooks, memory


def step_until_timer(engine, turn):
    if turn == TIMER_TURNS:
        return False

    def serve():
        signal.setitimer(signal.ITIMER_REAL, random.Random(turn).uniform(1e-5, 3e-4))
        while not caught and signal.getitimer(signal.ITIMER_REAL)[0]:
            engine.step()
        if not caught:
            time.sleep(1)  # for a signal that is on its way

    signal.signal(NUMBER, handler)
    try:
        serve()
    except expected as error:
        caught.append(error)
    return True


def step_with_signal(engine, point):
    """False if the step has fewer points: the starts of functions, and the returns from C."""
    points, has_fired = itertools.count(), []

    def at_event(frame, event, _):
        # Closing a generator counts as a call, but handles no signal.
        is_start = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if (is_start or event == "c_return") and next(points) == point:
            has_fired.append(True)
            if handler is not None:
                signal.raise_signal(NUMBER)
            thread, kind = ctypes.c_ulong(_thread.get_ident()), ctypes.py_object(expected)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, kind)
            os.getpid()

    if handler is not None:
        signal.signal(NUMBER, handler)
    try:
        sys.setprofile(at_event)
        engine.step()
        sys.setprofile(None)
    except BaseException as error:
        caught.append(error)
    return bool(has_fired)


def split(body, fields):
    header = dict(zip(fields, struct.unpack_from(f"{len(fields)}q", body), strict=True))
    return types.SimpleNamespace(**header), body[8 * len(fields) :]


def counts_of(records):
    fields = step_records.RESULT_FIELDS + step_records.SHAPE_FIELDS
    return [split(body, fields)[0] for kind, body in records if kind == ring.COUNTS]


def timings_of(records):
    return [timing_of(body) for kind, body in records if kind == ring.TIMING]


def timing_of(body):
    """specprof's own decoder needs numpy, which other Pythons lack."""
    step, rest = split(body, step_records.TIMING_FIELDS)
    spans = struct.unpack_from(f"{step.span_words}q", rest)
    gaps = rest[8 * (step.span_words + len(step_records.READING_FIELDS)) :]
    step.phases = spans[::3] if step.measured and (gaps or not step.is_on_gpu) else ()
    step.lengths_ns = [round(ms * 1e6) for ms in memoryview(gaps).cast("d")[1::2]]
    return step


def outcome(steps_before, point):
    engine, hooks, memory = hooked(sys.argv[2])
    for _ in range(steps_before):
        engine.step()
    caught.clear()
    if not (step_with_signal if sys.argv[1] == "points" else step_until_timer)(engine, point):
        return None
    early = memory.read()
    for _ in range(5):
        engine.step()
    late = memory.read()
    facts = [json.loads(body) for kind, body in early + late if kind == ring.FACTS]
    timings, counts = timings_of(early + late), counts_of(early + late)
    counted = [step for step in timings if step.key in {each.key for each in counts}]
    result = {
        "reached the server": [type(error) for error in caught] == [expected],
        "core": CORE.notice,
        "stop note": hooks.stop_note,
        "absent": sorted({part for each in facts for part in each.get("absent", ())}),
        "batches": sorted({each.batch for each in counts}),
        "later counts": len(counts_of(late)),
        "has later timings": len(timings_of(late)) >= 2,
        "phases": sorted({step.phases for step in counted}),
        "has no step twice": len({step.key for step in timings}) == len(timings),
        "is hooked once": inspect.ismethod(engine.draft.__wrapped__),
    }
    if sys.argv[2] == "cuda":
        result["lengths in ns"] = sorted({length for step in counted for length in step.lengths_ns})
    hooks.stop("")
    return json.dumps(result | {"left hooked": list(vars(engine))})


if sys.argv[2] == "cuda":
    sys.modules["torch.cuda"] = types.SimpleNamespace(
        Event=Event,
        is_initialized=lambda: True,
        is_current_stream_capturing=lambda: False,
        current_device=lambda: 0,
        current_stream=lambda _: 0,
        device_count=lambda: 1,
        memory_reserved=lambda _: 1,
        get_device_properties=lambda _: None,
    )
caught = []
outcomes = collections.Counter()
earlier_steps = range(4) if sys.argv[1] == "points" else (0, 3)
for name, steps_before in itertools.product(sys.argv[3:], earlier_steps):
    handler, expected = HANDLERS[name]
    if expected is TypeError and not steps_before:
        continue  # the first step checks hooks with `inspect`, which catches that class itself
    for point in itertools.count():
        if (text := outcome(steps_before, point)) is None:
            break
        outcomes[text] += 1
print(json.dumps([[json.loads(text), times] for text, times in outcomes.items()]))
