"""Which of py-spy's stacks were taken in host time, going by the steps that the probe recorded.

A stack alone cannot tell: a phase need not be one call, idle time can wait where a step does, and
on a GPU the phases are the device's. py-spy's times are inexact, so samples that share a call path
correct each other.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from specprof.collectors.host_stacks.py_spy import PySpyProfile, Stack, StackSample
from specprof.model.tables import Columns, Rows, chosen
from specprof.records import ABSENT, TABLES, Clock, Phase, StepKind

WRAPPER = "hooked_by_specprof"
MAIN_THREAD_STARTS = ("<module>", "_run_module_as_main")
HOST_PHASES = (Phase.HOST, Phase.SAMPLE)
PAUSE_NS = 2 * 10**9  # a longer step is taken for a pause of the server
IDLE = -1  # in place of a phase
FEWEST_VOTES = 8
CLEAR_MAJORITY = 0.7
SHIFT_STEP_NS = 200_000
CONVINCING_NATS = 5.0  # of log-likelihood

Mask = NDArray[np.bool_]


class PlacedStack(NamedTuple):
    """A sample in a decode step."""

    stack: Stack
    held_ns: int  # of decode steps, until another stack was seen: it stands for the samples between
    is_host: bool


class Intervals:
    def __init__(self, starts_ns: Rows, durations_ns: Rows) -> None:
        order = np.argsort(starts_ns)
        # An empty one comes first, so that every time has one before it.
        self._starts_ns = np.append(np.iinfo(np.int64).min // 2, starts_ns[order])
        self._durations_ns = np.append(0, durations_ns[order])

    def cover(self, times_ns: Rows) -> Mask:
        last = np.searchsorted(self._starts_ns, times_ns, "right") - 1
        return np.asarray(times_ns - self._starts_ns[last] < self._durations_ns[last])

    def covered_until_ns(self, times_ns: Rows) -> Rows:
        last = np.searchsorted(self._starts_ns, times_ns, "right") - 1
        left_ns = np.maximum(self._durations_ns[last] - (times_ns - self._starts_ns[last]), 0)
        return np.asarray(np.cumsum(self._durations_ns)[last] - left_ns)


class RankTimeline:
    """One rank's steps while py-spy ran. A lane is the probe's number for a thread."""

    def __init__(self, tables: Mapping[str, Sequence[Rows]], rank: int) -> None:
        of_all_ranks = (columns_of(tables, name) for name in ("rank_steps", "spans", "collectives"))
        self._steps, spans, calls = (chosen(each, each["rank"] == rank) for each in of_all_ranks)
        counted, times = columns_of(tables, "steps"), columns_of(tables, "step_times")
        decoding = counted["step"][counted["kind"] == StepKind.DECODE]
        usable = np.intersect1d(decoding, times["step"][has_host_time(times)])
        self._decode = chosen(self._steps, np.isin(self._steps["step"], usable))
        self._not_host = (chosen(spans, ~np.isin(spans["phase"], HOST_PHASES)), calls)
        self._phases = {int(Phase.HOST): Intervals(self._steps["start_ns"], self._steps["step_ns"])}
        for phase in np.unique(spans["phase"]).tolist():
            own = chosen(spans, spans["phase"] == phase)
            self._phases[phase] = Intervals(own["start_ns"], own["duration_ns"])
        self._lanes: list[int] = np.unique(self._decode["thread"]).tolist()
        self.is_on_device = bool((self._decode["clock"] == Clock.DEVICE).any())

    def of_rank(self, profile: PySpyProfile) -> Iterator[PlacedStack]:
        """py-spy numbers threads otherwise: a lane's is the one that is in hooks in its steps."""
        threads = {each.thread for each in profile.samples if _is_in_hook(each.stack)}
        stepping = [each for each in profile.samples if each.thread in threads]
        samples = self._aligned(stepping, profile.slack_ns)
        at_ns = np.array([each.at_ns for each in samples], np.int64)
        every = np.unique(self._steps["thread"]).tolist()
        in_step = {lane: _intervals(self._steps, lane, "step_ns").cover(at_ns) for lane in every}
        # Where steps run side by side, that cannot tell their threads apart.
        is_alone = sum(in_step.values()) == 1
        for lane in self._lanes:
            during = [samples[at] for at in np.flatnonzero(in_step[lane] & is_alone).tolist()]
            hooked = Counter(each.thread for each in during if _is_in_hook(each.stack))
            for thread, _ in hooked.most_common(1):
                yield from self._place([each for each in during if each.thread == thread], lane)

    def of_scheduler(self, profile: PySpyProfile) -> Iterator[PlacedStack]:
        """Of another process, which schedules on its main thread."""
        main = [each for each in profile.samples if each.stack[0].name in MAIN_THREAD_STARTS]
        main = self._aligned(main, profile.slack_ns)
        for lane in self._lanes:
            yield from self._place(main, lane)

    def _aligned(self, samples: Sequence[StackSample], slack_ns: int) -> list[StackSample]:
        at_ns = np.array([each.at_ns for each in samples], np.int64)
        by_ns = _best_shift_ns([each.stack for each in samples], at_ns, slack_ns, self._phases_at)
        return [s._replace(at_ns=s.at_ns + by_ns, until_ns=s.until_ns + by_ns) for s in samples]

    def _phases_at(self, times_ns: Rows) -> Rows:
        phases = np.full(len(times_ns), IDLE, np.int64)
        for phase, intervals in self._phases.items():
            phases[intervals.cover(times_ns)] = phase
        return phases

    def _place(self, samples: Sequence[StackSample], lane: int) -> Iterator[PlacedStack]:
        at_ns = np.array([each.at_ns for each in samples], np.int64)
        until_ns = np.array([each.until_ns for each in samples], np.int64)
        steps = _intervals(self._decode, lane, "step_ns")
        held_ns = steps.covered_until_ns(until_ns) - steps.covered_until_ns(at_ns)
        in_model, in_collective = (_intervals(rows, lane).cover(at_ns) for rows in self._not_host)
        for at in np.flatnonzero(steps.cover(at_ns)).tolist():
            is_host = not (in_model[at] or in_collective[at])
            yield PlacedStack(samples[at].stack, int(held_ns[at]), is_host)


def has_host_time(times: Columns) -> Mask:
    """Of rows of `step_times`: whether every phase was timed, and nothing disturbed the step."""
    is_timed = [times[name] != ABSENT for name in ("draft_ns", "verify_ns", "sample_ns")]
    return np.asarray(
        np.all([*is_timed, times["profiled"] != 1, times["step_ns"] < PAUSE_NS], axis=0)
    )


def columns_of(tables: Mapping[str, Sequence[Rows]], name: str) -> Columns:
    rows = np.concatenate([np.zeros((0, len(TABLES[name])), np.int64), *tables.get(name, ())])
    return dict(zip(TABLES[name], rows.T, strict=True))


def _intervals(columns: Columns, lane: int, length: str = "duration_ns") -> Intervals:
    own = columns["thread"] == lane
    return Intervals(columns["start_ns"][own], columns[length][own])


def _is_in_hook(stack: Stack) -> bool:
    return any(frame.name.endswith(WRAPPER) for frame in stack)


def _best_shift_ns(
    stacks: Sequence[Stack], at_ns: Rows, slack_ns: int, phases_at: Callable[[Rows], Rows]
) -> int:
    """The delay, within the slack of py-spy's clock, at which call paths best predict phases."""
    paths = np.zeros(len(stacks), np.int64)
    for number, members in enumerate(_by_call_path(stacks).values()):
        paths[members] = number
    shifts_ns = range(0, slack_ns + 1, SHIFT_STEP_NS)
    fits = np.array([_information_nats(paths, phases_at(at_ns + each)) for each in shifts_ns])
    return shifts_ns[fits.argmax()] if fits.max() > fits[0] + CONVINCING_NATS else 0


def by_majority(stacks: Sequence[Stack], is_host: Sequence[bool]) -> list[bool]:
    """On the host's clock a call belongs to one phase, also if a sample's time was stamped late."""
    decided = list(is_host)
    for path, members in _by_call_path(stacks).items():
        in_host = sum(is_host[at] for at in members) / len(members)
        # In doubt it is better to miss host work than to name the forward pass.
        if path and (in_host <= 0.5 or in_host >= CLEAR_MAJORITY):
            for at in members:
                decided[at] = in_host > 0.5
    return decided


def _by_call_path(stacks: Sequence[Stack]) -> dict[Stack, list[int]]:
    """The positions of the stacks. Paths that are too rare for a vote join their caller's."""
    groups: defaultdict[Stack, list[int]] = defaultdict(list)
    for at, stack in enumerate(stacks):
        groups[stack].append(at)
    for depth in range(max(map(len, groups), default=0), 0, -1):
        for path in [path for path in groups if len(path) == depth]:
            if len(groups[path]) < FEWEST_VOTES:
                groups[path[:-1]] += groups.pop(path)
    return groups


def _information_nats(paths: Rows, phases: Rows) -> float:
    """Their mutual information over all samples, less a term that is the same at every shift."""

    def concentration(values: Rows) -> float:
        counts = np.unique(values, return_counts=True)[1]
        return float((counts * np.log(counts)).sum())

    return concentration(phases * len(paths) + paths) - concentration(phases)
