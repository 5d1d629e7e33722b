"""Stamping the start and the phases of each step, and sending its times and its result."""

from __future__ import annotations

import _thread
import itertools
from collections.abc import Callable, Sequence
from operator import attrgetter
from time import monotonic_ns
from typing import Any, Protocol

from specprof.collectors.probe.core.copies import copy, fingerprint, packer
from specprof.collectors.probe.core.cuda_calls import CudaCalls
from specprof.collectors.probe.core.events import Events
from specprof.collectors.probe.core.lane import DRAFT, HOST, VERIFY, Lane
from specprof.collectors.probe.core.outbox import Outbox
from specprof.collectors.probe.ring import BURST_ORDERS, COPIES, COUNTS, TIMING, Ring
from specprof.collectors.probe.step_records import (
    MOST_WORDS_A_STEP,
    RESULT_FIELDS,
    SHAPE_FIELDS,
    TIMING_FIELDS,
)
from specprof.records import ABSENT, ALL_PARTS, REQUEST_FIELDS, StepKind

timing_header = attrgetter(*TIMING_FIELDS)


class Lanes(_thread._local):
    def __init__(self, new_lane: Callable[[int], Lane], threads: itertools.count[int]) -> None:
        self.lane = new_lane(next(threads))


class Observer(Protocol):
    """Does all that an ordinary step has no need of."""

    def before_step(self, lane: Lane, /) -> bool:
        """It may set `lane.is_observed`. True if the time that it took belongs to no step."""

    def at_edge(self, lane: Lane, phase: int, /) -> None:
        """Just outside the start of a phase, or its end, where `phase` is HOST."""

    def end_step(self, lane: Lane, /) -> None:
        """Before its record is made."""

    def at_rest(self, lane: Lane, /) -> None: ...

    def events_failed(self, error: BaseException, /) -> None:
        """It raises the error again if that is the server's."""

    def recover(self) -> None: ...

    def at_nested_step(self) -> None: ...


class Stamper:
    def __init__(self, ring: Ring, lanes: Lanes, observer: Observer, /) -> None:
        self.active = False
        self.measured = ALL_PARTS
        self.unhooked = 0  # parts that nothing times yet, which must not be shown as 0
        self.passage_ns = 0  # what a wrapper takes, outside its bracket
        # The observer is called while this is set, and while specprof has a new order for a burst.
        self.is_observed = False
        self.settled_burst_orders = 0
        self.is_on_gpu = False
        self.passed_tap_step = 0  # the latest traced step that the device has ended
        self._events: Events | None = None
        self.steps = 0  # that have begun
        self.has_counted_added = False
        self._words, self.lanes, self._observer = ring.words, lanes, observer
        outbox = Outbox(ring)
        self.send, self.flush = outbox.send, outbox.flush
        self.copy, self.fingerprint = copy, fingerprint

    def close(self) -> None:
        """Before the ring closes. The events stay, since a fork must not destroy them."""
        self.active, self._closed_events, self._events = False, self._events, None
        vars(self).pop("_observer", None)  # a cycle would wait for a full collection

    def begin(self, key: int = 0, /) -> None:
        """Start a step, which ends the one before. `key` must be the same on every rank."""
        lane, now = self.lanes.lane, monotonic_ns()
        self.steps += 1
        if was_open := lane.is_open:
            self._end(lane, now)
        else:
            lane.probe_ns = 0
        self._read_events()
        if self._wants_observer() and (self._observer.before_step(lane) or not was_open):
            now = monotonic_ns()
        lane.is_open, lane.key, lane.start_ns, lane.measured = True, key, now, self.measured

    def idle(self, *_: object, **__: object) -> None:
        """The server has nothing to do: the time from here on belongs to no step."""
        lane = self.lanes.lane
        if was_open := lane.is_open:
            self._end(lane, monotonic_ns())
        self._rest(lane, was_open)

    def discard(self) -> None:
        """Forget the open step, which did not run to its end."""
        lane = self.lanes.lane
        self._rest(lane, lane.is_open)
        lane.clear()

    def enter(self, phase: int, /) -> bool:
        """Start a phase. One that starts inside another belongs to the outer: that gives False."""
        lane = self.lanes.lane
        if lane.phase != HOST or not lane.is_open:
            return False
        if lane.is_observed:
            self._observer.at_edge(lane, phase)
        if self._events is not None:
            self._mark(self._events, lane)
        lane.phase, lane.phase_start_ns = phase, monotonic_ns()
        return True

    def leave(self) -> None:
        self._leave(self.lanes.lane, monotonic_ns())

    def count_replay(self, *_: object, **__: object) -> None:
        lane = self.lanes.lane
        if lane.is_open:
            lane.replays += 1
            lane.verify_replays += lane.phase == VERIFY
            lane.draft_replays += lane.phase == DRAFT

    def use_events(self, cuda: CudaCalls | None, /) -> None:
        """It forgets every earlier event, and the steps that are unread."""
        lane, self._events = self.lanes.lane, None if cuda is None else Events(cuda)
        lane.marks.clear()
        lane.last_mark.clear()

    def count(
        self, key: int, kind: int, batch: int, tokens: int, context: int, rows: Sequence[int], /
    ) -> None:
        """Report a step's result. `rows` has REQUEST_FIELDS for each request that decoded."""
        body = packer(len(SHAPE_FIELDS) + len(rows))(kind, batch, tokens, context, *rows)
        self.send(COUNTS, self._result(key) + body)

    def send_copies(self, key: int, /, *columns: Any) -> None:
        """Report a step's result as the engine has it, for specprof to count."""
        body = copy(*columns)
        self.send(COPIES, self._result(key) + body)

    # The rest serves the Step hook of a user's adapter.

    def begin_adding(self, key: int, /) -> None:
        self.begin(key)
        lane = self.lanes.lane
        lane.added_rows = []
        lane.added_prefills = lane.added_tokens = lane.added_context_tokens = 0
        lane.is_adding = lane.is_added_whole = True

    def begin_adding_next(self, *_: object, **__: object) -> None:
        self.begin_adding(self.steps + 1)

    def count_added(self, *_: object) -> None:
        lane = self.lanes.lane
        if not lane.is_adding:
            self._observer.at_nested_step()
            return
        lane.is_adding, self.has_counted_added = False, True
        decoding, prefills = len(lane.added_rows) // len(REQUEST_FIELDS), lane.added_prefills
        if not (lane.is_added_whole and (decoding or prefills)):
            lane.last_result_ns = ABSENT  # a turn of the loop with nothing to do, or to trust
            return
        kind = (StepKind.MIXED if decoding else StepKind.PREFILL) if prefills else StepKind.DECODE
        tokens, context = lane.added_tokens, lane.added_context_tokens
        self.count(lane.key, kind, decoding + prefills, tokens, context, lane.added_rows)

    def add_if_plain(self, *_: object) -> bool:
        """In C, a shortcut past the checks, for values that are plainly right. Python has none."""
        return False

    count_if_plain = add_if_plain

    def _wants_observer(self) -> bool:
        return self.is_observed or self._words[BURST_ORDERS] != self.settled_burst_orders

    def _leave(self, lane: Lane, now: int) -> None:
        if lane.phase != HOST:
            if len(lane.spans) < MOST_WORDS_A_STEP:
                lane.spans += (lane.phase, lane.phase_start_ns, now - lane.phase_start_ns)
            else:
                lane.measured = 0
            lane.phase = HOST
            if self._events is not None:
                self._mark(self._events, lane)
            if lane.is_observed:
                self._observer.at_edge(lane, HOST)

    def _end(self, lane: Lane, now: int) -> None:
        if lane.is_torn:
            self._observer.recover()
            return
        self._leave(lane, now)
        lane.end_ns = now
        lane.measured &= self.measured & ~self.unhooked
        if lane.is_observed:
            self._observer.end_step(lane)
        lane.is_on_gpu = self.is_on_gpu
        words = (*timing_header(lane), *lane.spans, *lane.collectives)
        timing, lane.probe_ns = packer(len(words))(*words), 0
        if (events := self._events) is not None:
            events.add(lane, timing)
        else:
            self._send_timing(timing, lane.tap_step)
        lane.clear()

    def _send_timing(self, timing: bytes, tap_step: int) -> None:
        if tap_step > 0 and self.is_on_gpu:
            self.passed_tap_step = tap_step
        self.send(TIMING, timing)

    def _mark(self, events: Events, lane: Lane) -> None:
        try:
            if lane.measured:
                events.mark(lane)
        except BaseException as error:
            self._observer.events_failed(error)

    def _read_events(self) -> None:
        if (events := self._events) is None:
            return
        try:
            events.read(self._send_timing)
        except BaseException as error:
            self._observer.events_failed(error)

    def _rest(self, lane: Lane, was_open: bool) -> None:
        lane.last_result_ns, lane.probe_ns = ABSENT, 0
        if was_open and (events := self._events) is not None:
            events.add(lane, None)  # the gap before the next step is idle time
        self._read_events()
        if self._wants_observer():
            self._observer.at_rest(lane)

    def _result(self, key: int) -> bytes:
        lane, now = self.lanes.lane, monotonic_ns()
        previous_ns, lane.last_result_ns = lane.last_result_ns, now
        probe_ns, lane.probe_ns = lane.probe_ns, 0
        return packer(len(RESULT_FIELDS))(key, now, previous_ns, probe_ns)
