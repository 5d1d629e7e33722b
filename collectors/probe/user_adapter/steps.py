"""The steps of a user's adapter: easy words for reporting them, and checks on what is reported."""

from __future__ import annotations

import itertools
import json
import sys
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from specprof.collectors.probe.burst.support import Idling
from specprof.collectors.probe.declare import Watch
from specprof.collectors.probe.lane import Lane
from specprof.collectors.probe.mistakes import Mistake
from specprof.collectors.probe.ring import FACTS, Ring
from specprof.collectors.probe.tracker import Tracker
from specprof.collectors.probe.user_adapter.checks import as_count, as_int, check_row
from specprof.records import ABSENT, ALL_PARTS, REQUEST_FIELDS, Part, Phase, StepKind

ADDED = "specprof.added"  # in a lane's notes
ROW_WORDS = len(REQUEST_FIELDS)


class Step(NamedTuple):
    """Each call is one step. `key(*args, **kwargs)` numbers it, alike on every rank."""

    owner: Any
    name: str
    key: Callable[..., int] | None = None


class Idle(NamedTuple):
    """A step that is open ends when this call starts, and when it returns."""

    owner: Any
    name: str


class Collectives:
    """Time the collectives of `torch.distributed`."""


class Added:
    """The requests of the step that is running."""

    def __init__(self) -> None:
        self.rows: list[int] = []
        self.prefills = self.tokens = self.context_tokens = 0
        self.is_whole = True


class CheckedTracker(Tracker):
    def __init__(self, ring: Ring) -> None:
        super().__init__(ring)
        self.bursts.idling = Idling.UNSEEN
        self.unhooked = ALL_PARTS  # parts that nothing times, which must not be shown as 0
        self._step_names: set[str] = set()
        self._has_stepped = False
        self.before_first_step: list[Callable[[], None]] = []
        self._keys = itertools.count(1)
        self._has_named_unhooked = False

    def add_request(
        self,
        *,
        drafted: int,
        accepted: int,
        context_tokens: int,
        delivered: int | None = None,
        padding: int = 0,
        request: int | str = 0,
    ) -> None:
        """Count one request that decoded in the step that is running."""
        drafted, accepted = as_count("drafted", drafted), as_count("accepted", accepted)
        delivered = accepted + 1 if delivered is None else delivered
        if as_count("padding", padding) > drafted:
            raise Mistake("`padding` is above `drafted`, which includes it")
        identity = zlib.crc32(ascii(request).encode())
        row = (identity, context_tokens, ABSENT, drafted, drafted - padding, accepted, delivered)
        check_row(row)
        if added := self._added():
            added.rows += map(int, row)
            added.tokens += drafted + 1
            added.context_tokens += int(context_tokens)

    def add_prefill(self, *, tokens: int) -> None:
        """Count one request whose prompt is read in the step that is running."""
        tokens = as_count("tokens", tokens)
        if added := self._added():
            added.prefills += 1
            added.tokens += tokens
            added.context_tokens += tokens

    def watch_for(self, word: Step | Idle) -> Watch:
        if isinstance(word, Idle):
            self.bursts.idling = Idling.MAY_BLOCK
            return Watch(word.owner, word.name, lambda *_, **__: self.idle(), self._after_idle)
        self._step_names.add(word.name)

        def before(*args: Any, **kwargs: Any) -> None:
            self.begin(next(self._keys) if word.key is None else word.key(*args, **kwargs))
            if word.key is None and self.facts["ranks"] > 1:
                raise Mistake("on several ranks, Step needs a `key` that is the same on each")
            self.lane.notes[ADDED] = Added()

        return Watch(word.owner, word.name, before, self._after_step)

    def begin(self, key: int = 0) -> None:
        while self.before_first_step:
            self.before_first_step[-1]()
            del self.before_first_step[-1:]  # only now, in case a signal interrupts it
        super().begin(as_int("a step's key", key))

    def recover(self) -> None:
        if added := self.lane.notes.get(ADDED):
            added.is_whole = False
        super().recover()

    def enter(self, phase: int) -> bool:
        self.unhooked &= ~Part[Phase(phase).name]
        return super().enter(phase)

    def count(
        self, key: int, kind: int, batch: int, tokens: int, context_tokens: int, rows: Sequence[int]
    ) -> None:
        if as_int("kind", kind) not in tuple(StepKind):
            raise Mistake("`kind` is not a StepKind")
        if len(rows) % ROW_WORDS:
            raise Mistake(f"{len(rows)} numbers do not make rows of {', '.join(REQUEST_FIELDS)}")
        if len(rows) > as_count("batch", batch) * ROW_WORDS:
            raise Mistake("there are more rows than requests in `batch`")
        as_count("tokens", tokens, may_be_absent=True)
        as_count("context_tokens", context_tokens)
        for start in range(0, len(rows), ROW_WORDS):
            check_row(rows[start : start + ROW_WORDS])
        super().count(as_int("a step's key", key), kind, batch, tokens, context_tokens, rows)

    def _added(self) -> Added | None:
        added: Added | None = self.lane.notes.get(ADDED)
        if added is None and not self._step_names:
            raise Mistake("a request can be added only where a Step hook says what a step is")
        # Only the step that was under way when the hooks went in has no start.
        if added is None and self._has_stepped and not _is_in_call(self._step_names):
            raise Mistake("a request was added outside the call that Step names")
        return added

    def _after_idle(self, *_: object) -> None:
        self.idle()

    def _after_step(self, *_: object) -> None:
        lane = self.lane
        added = lane.notes.pop(ADDED, None)
        if added is None:
            raise Mistake("one Step ran inside another")
        self._has_stepped = True
        decoding = len(added.rows) // ROW_WORDS
        if not (added.is_whole and (decoding or added.prefills)):
            lane.last_result_ns = ABSENT  # a turn of the loop with nothing to do, or to trust
            return
        kind = StepKind.DECODE
        if added.prefills:
            kind = StepKind.MIXED if decoding else StepKind.PREFILL
        batch = decoding + added.prefills
        super().count(lane.key, kind, batch, added.tokens, added.context_tokens, added.rows)

    def _end(self, lane: Lane, now: int) -> None:
        if not self._has_named_unhooked:
            parts = [part.name.lower() for part in Part if part & self.unhooked & self.measured]
            if parts:
                notice = {"notice": "the adapter has no hook for it", "absent": parts}
                self._send(FACTS, json.dumps(notice).encode())
            self._has_named_unhooked = True
        lane.measured &= ~self.unhooked
        super()._end(lane, now)


def _is_in_call(names: set[str]) -> bool:
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name not in names:
        frame = frame.f_back
    return frame is not None
