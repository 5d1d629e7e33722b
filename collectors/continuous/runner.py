"""Ordering windows from every rank, taking in what they traced, and stopping when in doubt."""

from __future__ import annotations

import math
import time
from collections import Counter, deque
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

from specprof.collectors.channel.base import Channel, ProbeRunner
from specprof.collectors.channel.messages import Counts, Timing, TracedStep
from specprof.collectors.continuous.lasting_slowdown import LastingSlowdown
from specprof.collectors.continuous.pacing import STEPS_AHEAD, PacedStep, Pacing
from specprof.collectors.engines.registry import traits_of
from specprof.collectors.probe.declare import PIPELINED
from specprof.collectors.probe.tap.sums import TOUCHED
from specprof.model.commands import CommandStage, ContinuousKernels
from specprof.model.facts import Facts
from specprof.model.tables import Tables
from specprof.records import ABSENT, StepKind
from specprof.redaction import plain_text

if TYPE_CHECKING:
    from specprof.collectors.continuous.reading import RankProfiles

READ_INTERVAL_S = 1.0
MOST_WAITING_STEPS = 4096
JUDGED_STEPS, FEWEST_JUDGED_STEPS = 60, 15  # if most of the latest are faulty, it stops
MOST_FRUITLESS_STEPS, LONGEST_FRUITLESS_S = 100, 10.0
NO_EVENTS = "it needs a GPU whose steps CUDA events can time"
FRUITLESS = (
    "no traced step could be used. A window's first step is left out, so the server must take "
    "several in a row, on all ranks, each of under 65,000 kernels"
)
FIRST_WITH_RIGHT_GRAPH_IDS = 130101
WRONG_GRAPH_IDS = (
    "Before CUDA 13.1 Update 1, CUPTI is known to do that in a process that was profiled before"
)


class ContinuousRunner(ProbeRunner[ContinuousKernels]):
    def __init__(self) -> None:
        self._ranks: dict[int, Channel] = {}  # those that have the order
        self._pacing, self._lasting = Pacing(), LastingSlowdown()
        self._waiting: deque[TracedStep] = deque(maxlen=MOST_WAITING_STEPS)
        self._faults: deque[str] = deque(maxlen=JUDGED_STEPS)  # "" for a sound step
        self._fruitless: list[float] = []  # when each step was traced, since sums last arrived
        self._profiles: dict[int, RankProfiles] = {}
        self._read_at_s = 0.0
        self._steps = self._windows = self._untimed_steps = 0
        self._is_in_window: dict[int, bool] = {}  # by a replica's first rank
        self._has_touched = False
        self._stall_ms = 0.0
        self._last_step_ns: int | None = None  # of a decode step before any window

    def see_step(self, number: int, counts: Counts, timings: Mapping[int, Timing]) -> None:
        if not (self._ranks and self.command and timings):
            return
        ranks = list(timings.values())
        periods_ns = [timing.device_period[1] for timing in ranks if timing.device_period]
        step_ns = sum(periods_ns) // len(ranks) if len(periods_ns) == len(ranks) else 0
        self._untimed_steps = 0 if step_ns else self._untimed_steps + 1
        is_touched = any(timing.tap_step != ABSENT for timing in ranks)
        is_traced = any(timing.tap_step > TOUCHED for timing in ranks)
        has_stall = any(timing.burst_step != ABSENT for timing in ranks)
        # Without the scheduler's node, nothing tells the kinds of step apart.
        is_decode = counts.kind in (StepKind.DECODE, ABSENT)
        step = PacedStep(_load(counts, timings), is_decode, step_ns, is_touched, is_traced)
        self._has_touched |= is_touched
        if step_ns and not has_stall:
            self._pacing.add(step)
        if step_ns and counts.kind == StepKind.DECODE:
            self._see_decode_step(step, has_stall)
        if is_traced:
            self._fruitless.append(time.monotonic())

        is_shared = all(timing.tap_step > TOUCHED for timing in ranks)
        self._windows += is_shared and not self._is_in_window.get(min(timings))
        self._is_in_window[min(timings)] = is_shared
        if is_shared and step_ns and not has_stall:
            self._waiting.append(TracedStep(number, counts, timings, sums={}))

    def poll(self, ranks: Mapping[int, Channel], facts: Facts) -> tuple[Tables, Facts]:
        if self.command is None:
            return {}, facts
        if not self._ranks:
            self._ranks = dict(ranks)
            self.tell(CommandStage.RUNNING, "timing some steps first, to compare with")
        now_s = time.monotonic()
        if now_s - self._read_at_s < READ_INTERVAL_S and not self._probes_problem():
            self._order_windows(now_s)
            return {}, facts
        self._read_at_s = now_s
        tables, facts = self._read(facts)
        if problem := self._probes_problem() or self._own_problem(facts, now_s):
            self._stop(problem)
        else:
            self._order_windows(now_s)
        return tables, self._told_in(facts, problem)

    def finish(self, facts: Facts) -> tuple[Tables, Facts]:
        if self.command is None:
            return {}, facts
        tables, facts = self._read(facts)
        problem = self._probes_problem()
        if not self._steps and not problem:
            problem = self._commonest_fault() or "the recording ended before a window did"
        return tables, self._told_in(facts, problem)

    def _see_decode_step(self, step: PacedStep, has_stall: bool) -> None:
        if has_stall and self._last_step_ns is not None:
            self._stall_ms = max(self._stall_ms, (step.step_ns - self._last_step_ns) / 1e6)
        elif not self._has_touched:
            self._last_step_ns = step.step_ns
            self._lasting.add_before(step.load, step.step_ns)
        elif not step.is_touched or self._pacing.share == 1:
            self._lasting.add_after(step.load, step.step_ns)

    def _order_windows(self, now_s: float) -> None:
        chance = self._pacing.next_chance(now_s)
        for channel in self._ranks.values():
            channel.order_windows(chance)

    def _read(self, facts: Facts) -> tuple[Tables, Facts]:
        if not self._waiting:
            return {}, facts
        from specprof.collectors.continuous import reading  # it brings in pandas

        if not (steps := self._take_arrived()):
            return {}, facts
        self._fruitless.clear()
        self._profiles = self._profiles or {
            rank: reading.RankProfiles(each.inbox.names) for rank, each in self._ranks.items()
        }
        read = reading.read_steps(steps, self._profiles, facts)
        self._faults.extend(read.faults.get(step.number, "") for step in steps)
        self._steps += len(steps) - len(read.faults)
        if self._steps:
            self.tell(CommandStage.RUNNING, "tracing in windows", has_run=True)
        return read.tables, facts.updated({"kernels": read.kernel_names})

    def _take_arrived(self) -> list[TracedStep]:
        arrived = []
        for _ in range(len(self._waiting)):
            step = self._waiting.popleft()
            serials = {rank: timing.tap_step for rank, timing in step.timings.items()}
            inboxes = {rank: self._ranks[rank].inbox for rank in serials if rank in self._ranks}
            if any(inbox.last_serial < serials[rank] for rank, inbox in inboxes.items()):
                self._waiting.append(step)
                continue
            sums = {r: own for r, inbox in inboxes.items() if (own := inbox.take(serials[r]))}
            if len(sums) == len(serials):
                arrived.append(step._replace(sums=sums))
                busy_ns = min(own.header["busy_ns"] for own in sums.values())
                self._lasting.add_busy(_load(step.counts, step.timings), busy_ns)
        return arrived

    def _news(self, name: str) -> list[Any]:
        return [each.inbox.news[name] for each in self._ranks.values() if name in each.inbox.news]

    def _probes_problem(self) -> str:
        return plain_text(next(filter(None, self._news("problem")), ""))

    def _own_problem(self, facts: Facts, now_s: float) -> str:
        if traits_of(facts).parallelism.is_pipelined:
            return PIPELINED
        if self._untimed_steps >= STEPS_AHEAD or not self._ranks:
            return NO_EVENTS
        faulty = sum(map(bool, self._faults))
        if len(self._faults) >= FEWEST_JUDGED_STEPS and 2 * faulty > len(self._faults):
            return self._with_known_cause(self._commonest_fault())
        times_s = self._fruitless
        if len(times_s) > MOST_FRUITLESS_STEPS and times_s[-1] - times_s[0] > LONGEST_FRUITLESS_S:
            return FRUITLESS
        if slowdown := self._lasting.found(now_s):
            return (
                f"steps have stayed {slowdown - 1:.0%} slower than at first, and "
                "tracing may be the cause. If it is, only a restart of the server undoes that"
            )
        return ""

    def _commonest_fault(self) -> str:
        return next((fault for fault, _ in Counter(self._faults).most_common() if fault), "")

    def _with_known_cause(self, fault: str) -> str:
        from specprof.collectors.traces.rows import TORN

        is_old = min(self._news("cupti"), default=0) < FIRST_WITH_RIGHT_GRAPH_IDS
        return f"{fault}. {WRONG_GRAPH_IDS}" if is_old and fault == TORN else fault

    def _stop(self, problem: str) -> None:
        for channel in self._ranks.values():
            channel.order_windows(None)
        if self._steps:
            self.tell(CommandStage.DONE, f"stopped: {problem}", has_run=True)
        else:
            self.tell(CommandStage.REFUSED, problem)
        self._pacing.share = 0.0
        self._waiting.clear()

    def _told_in(self, facts: Facts, problem: str) -> Facts:
        stalls_ms = self._news("stall_ms")
        told = {
            "steps": self._steps,
            "windows": self._windows,
            "share": self._pacing.share,
            "slowdown": self._pacing.slowdown,
            "cost": self._pacing.cost,
            "stall_ms": max(self._stall_ms, *stalls_ms) if stalls_ms else None,
            "cupti": min(self._news("cupti"), default=None),
            "problem": problem,
        }
        return facts.updated({"continuous": told})


def _load(counts: Counts, timings: Mapping[int, Timing]) -> Hashable:
    """Sizes are in quarters of an octave. The first rank stands for the replica."""
    rank = min(timings)
    batch, tokens = (round(4 * math.log2(max(size, 1))) for size in (counts.batch, counts.tokens))
    if counts.kind != StepKind.DECODE:  # these are few, and their tokens set their time
        return rank, timings[rank].graph_mode, tokens
    return rank, timings[rank].graph_mode, tokens, batch, timings[rank].draft_replays
