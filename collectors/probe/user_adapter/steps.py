"""The steps of a user's adapter: easy words for reporting them, and checks on what is reported."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from specprof.collectors.probe.burst.support import Idling
from specprof.collectors.probe.core.lane import Lane
from specprof.collectors.probe.core.loading import Core
from specprof.collectors.probe.declare import Watch
from specprof.collectors.probe.mistakes import Mistake
from specprof.collectors.probe.ring import Ring
from specprof.collectors.probe.tracker import Tracker
from specprof.collectors.probe.user_adapter.checks import as_count, as_int, check_row
from specprof.records import ABSENT, ALL_PARTS, REQUEST_FIELDS, Part, Phase, StepKind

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


class CheckedTracker(Tracker):
    def __init__(self, ring: Ring, core: Core) -> None:
        super().__init__(ring, core)
        self.begin, self.count, self.enter = self._begin, self._count, self._enter
        self.bursts.idling = Idling.UNSEEN
        self.stamper.unhooked = ALL_PARTS
        self._step_names: set[str] = set()
        self._has_named_unhooked = False
        self._observes_steps = self.stamper.is_observed = True  # until the first has ended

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
        if self.stamper.add_if_plain(
            request, context_tokens, drafted, padding, accepted, delivered
        ):
            return
        drafted, accepted = as_count("drafted", drafted), as_count("accepted", accepted)
        delivered = accepted + 1 if delivered is None else delivered
        if as_count("padding", padding) > drafted:
            raise Mistake("`padding` is above `drafted`, which includes it")
        # In a tuple, since the hash of a number is that number.
        identity = hash((request if type(request) in (int, str) else ascii(request),))
        row = (identity, context_tokens, ABSENT, drafted, drafted - padding, accepted, delivered)
        check_row(row)
        if lane := self._adding_lane():
            lane.add_row(tuple(map(int, row)))
            lane.added_tokens += drafted + 1
            lane.added_context_tokens += int(context_tokens)

    def add_prefill(self, *, tokens: int) -> None:
        """Count one request whose prompt is read in the step that is running."""
        tokens = as_count("tokens", tokens)
        if lane := self._adding_lane():
            lane.added_prefills += 1
            lane.added_tokens += tokens
            lane.added_context_tokens += tokens

    def watch_for(self, word: Step | Idle) -> Watch:
        stamper = self.stamper
        if isinstance(word, Idle):
            self.bursts.idling = Idling.MAY_BLOCK
            return Watch(word.owner, word.name, stamper.idle, stamper.idle)
        self._step_names.add(word.name)
        if (key := word.key) is None:
            self.at_next_step(self._expect_one_rank)
            return Watch(word.owner, word.name, stamper.begin_adding_next, stamper.count_added)

        def before(*args: Any, **kwargs: Any) -> None:
            stamper.begin_adding(as_int("a step's key", key(*args, **kwargs)))

        return Watch(word.owner, word.name, before, stamper.count_added)

    def end_step(self, lane: Lane) -> None:
        if not self._has_named_unhooked:
            if parts := self.stamper.unhooked & self.stamper.measured:
                self._send_notice("the adapter has no hook for it", parts)
            self._has_named_unhooked, self._observes_steps = True, False
        super().end_step(lane)

    def _expect_one_rank(self) -> None:
        if self.facts["ranks"] > 1:
            raise Mistake("on several ranks, Step needs a `key` that is the same on each")

    def _begin(self, key: int = 0) -> None:
        self.stamper.begin(key if type(key) is int else as_int("a step's key", key))

    def _enter(self, phase: int) -> bool:
        self.stamper.unhooked &= ~Part[Phase(phase).name]
        return self.stamper.enter(phase)

    def _count(
        self, key: int, kind: int, batch: int, tokens: int, context_tokens: int, rows: Sequence[int]
    ) -> None:
        if self.stamper.count_if_plain(key, kind, batch, tokens, context_tokens, rows):
            return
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
        self.stamper.count(as_int("a step's key", key), kind, batch, tokens, context_tokens, rows)

    def _adding_lane(self) -> Lane | None:
        if self.lane.is_adding:
            return self.lane
        if not self._step_names:
            raise Mistake("a request can be added only where a Step hook says what a step is")
        # Only the step that was under way when the hooks went in has no start.
        if self.stamper.has_counted_added and not _is_in_call(self._step_names):
            raise Mistake("a request was added outside the call that Step names")
        return None


def _is_in_call(names: set[str]) -> bool:
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name not in names:
        frame = frame.f_back
    return frame is not None
