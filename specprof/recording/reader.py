"""A recording as pandas frames."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from specprof.model.tables import Rows, joined
from specprof.model.time_range import Excerpt
from specprof.recording.limits import KEYED_TABLES
from specprof.recording.snapshot import Snapshot, unfinished_notice
from specprof.recording.stores import Place, snapshot_of
from specprof.records import (
    ABSENT,
    ENUM_COLUMNS,
    NULLABLE_COLUMNS,
    RARELY_ABSENT_COLUMNS,
    TABLES,
    TRACE_TABLES,
    WINDOW_TABLES,
)

LONG_SUMMARIES = 4
MOST_LATEST_REQUESTS = 500_000
LIVE_THRIFT = 10  # the dashboard reads its window again every second
FIRST_GUESS_ROWS, GROWTH = 2000, 8


def _read_on_first_use(table: str) -> cached_property[pd.DataFrame]:
    return cached_property(lambda recording: recording._read_later(table))


@dataclass(frozen=True)
class Selection:
    """Some steps, and the time in which they ended."""

    steps: Rows
    after_ns: float
    until_ns: float

    def of(self, table: str, frame: pd.DataFrame) -> pd.DataFrame:
        if "step" not in frame:
            return frame
        # A sample is taken beside the steps, also while there is none. A mark is its step's own.
        if "at_ns" in frame and table != "step_marks":
            is_inside = (frame["at_ns"] > self.after_ns) & (frame["at_ns"] <= self.until_ns)
        else:
            is_inside = frame["step"].isin(self.steps)
        return frame[is_inside].reset_index(drop=True)


class Recording:
    """The summaries are read at once; the large tables on first use, up to the same step.

    Where `damaged` is set, the frames hold what could still be read.
    """

    requests = _read_on_first_use("requests")
    rank_steps = _read_on_first_use("rank_steps")
    spans = _read_on_first_use("spans")
    collectives = _read_on_first_use("collectives")
    step_marks = _read_on_first_use("step_marks")
    gpu_samples = _read_on_first_use("gpu_samples")
    cpu_samples = _read_on_first_use("cpu_samples")

    def __init__(
        self,
        place: Place,
        last_steps: int | None = None,
        advance: Callable[[float, float | None], None] | None = None,
    ) -> None:
        """`advance` is told how many of the long summaries have been read."""
        self.place = place
        advance = advance or (lambda done, total: None)
        self.damaged, self._is_window = False, last_steps is not None
        self._last_step: int | None = None
        self._selection: Selection | None = None
        # Where it was cut to a range of time: which, and from what.
        self.excerpt: Excerpt | None = None
        self.uncut: Recording | None = None
        with closing(snapshot_of(self.place)) as snapshot:
            self.path, self.facts = snapshot.path, snapshot.facts()
            self.name = str(self.path)  # for messages
            self.first_step = self.facts.trimmed_steps
            if last_steps is not None:
                self.first_step = max(snapshot.newest_step() + 1 - last_steps, self.first_step)
            self.steps = self._read(snapshot, "steps")
            advance(1, LONG_SUMMARIES)
            self.windows, self.window_positions, self.window_drafters = self._read_windows(
                snapshot, last_steps
            )
            if self.damaged and self.steps.empty and self.windows.empty:
                raise snapshot.unreadable("its pages are missing or corrupt")
            self._last_step = -1 if self.steps.empty else int(self.steps["step"].max())
            # Steps are numbered without gaps.
            self.unreadable_steps = max(self._last_step + 1 - self.first_step - len(self.steps), 0)
            self.damaged |= self.unreadable_steps > 0
            self.step_times = self._read(snapshot, "step_times")
            advance(2, LONG_SUMMARIES)
            self.collective_sums = self._read(snapshot, "collective_sums")
            advance(3, LONG_SUMMARIES)
            self.acceptance = self._read(snapshot, "acceptance")
            advance(4, LONG_SUMMARIES)
            self.drafters = self._read(snapshot, "drafters")
            names = dict(enumerate(self.facts.drafters))
            self.drafters["drafter"] = self.drafters["drafter"].map(names).astype("category")
            self.trial_steps = self._read(snapshot, "trial_steps")
            self.kernel_sums = self._read(snapshot, "kernel_sums")
            self.kernel_totals = self._read(snapshot, "kernel_totals")
            self.traced_sums = self._read(snapshot, "traced_sums")
            self.traced_calls = self._with_kernel_names(self._whole_traced_calls(snapshot))
            self.traced_steps = self._traced_steps(snapshot)

    @property
    def is_unfinished(self) -> bool:
        """Its recorder was killed or failed, or it was copied in mid-recording."""
        return unfinished_notice(self.facts) is not None

    @cached_property
    def latest_requests(self) -> pd.DataFrame:
        """The end of `requests`: as much as a report can afford to read."""
        most_rows = MOST_LATEST_REQUESTS // (LIVE_THRIFT if self._is_window else 1)
        rows_after = self.steps["request_steps"].fillna(0)[::-1].cumsum()
        steps = self.steps["step"][rows_after[::-1] <= most_rows]
        first_step = int(steps.min()) if len(steps) else 0
        return self._read_later("requests", range(first_step, _count(self.steps["step"])))

    @cached_property
    def kernels(self) -> pd.DataFrame:
        return self._with_kernel_names(self._read_later("kernels"))

    def rows(self, table: str, steps: range) -> pd.DataFrame:
        """A table's rows for some steps. It reads only their blocks, and keeps nothing."""
        frame = self._read_later(table, steps)
        frame = frame[frame["step"].between(steps.start, steps.stop - 1)]
        return self._with_kernel_names(frame) if "name" in frame else frame

    def only(self, selection: Selection) -> Recording:
        """Every frame of steps is cut, whether it has been read yet or not. The facts are not."""
        cut = copy.copy(self)
        vars(cut).pop("latest_requests", None)  # the selection has its own latest
        for name, frame in list(vars(cut).items()):
            if isinstance(frame, pd.DataFrame):
                setattr(cut, name, selection.of(name, frame))
        cut._selection = selection
        return cut

    def only_steps(self, numbers: pd.Series) -> Recording:
        """The samples that were taken beside the steps all stay."""
        whole_time = Selection(np.zeros(0, np.int64), -np.inf, np.inf)
        return self.only(replace(self._selection or whole_time, steps=numbers.to_numpy(np.int64)))

    def __repr__(self) -> str:
        rows = "windows" if self.facts.has_windows else "steps"
        size = f"{len(getattr(self, rows))} {rows}" + ", never finished" * self.is_unfinished
        return f"<Recording {self.name}: {size}; frames {', '.join(TABLES)}>"

    def _with_kernel_names(self, frame: pd.DataFrame) -> pd.DataFrame:
        names = pd.Categorical(self.facts.kernels)
        positions = frame["name"].where(frame["name"].between(0, len(names) - 1), ABSENT)
        return frame.assign(name=names.take(positions.to_numpy(), allow_fill=True))

    def _whole_traced_calls(self, snapshot: Snapshot) -> pd.DataFrame:
        """Where older ones were dropped, the oldest step that is left may lack some."""
        calls = self._read(snapshot, "traced_calls")
        oldest = calls["step"].min()
        if self.facts.has_continuous_kernels and oldest > self.traced_sums["step"].min():
            calls = calls[calls["step"] > oldest].reset_index(drop=True)
        return calls

    def _traced_steps(self, snapshot: Snapshot) -> pd.DataFrame:
        """The rows of `steps` that a profiler saw, however long before the latest steps."""
        numbers = np.union1d(self.kernel_totals["step"], self.traced_sums["step"])
        numbers, steps = numbers[numbers >= 0], self.steps
        if len(numbers) and numbers[0] < self.first_step:
            steps = self._read(snapshot, "steps", range(numbers[0], numbers[-1] + 1))
        return steps[steps["step"].isin(numbers)]

    def _read_windows(self, snapshot: Snapshot, last: int | None) -> list[pd.DataFrame]:
        first = 0 if last is None else max(snapshot.newest_step("windows") + 1 - last, 0)
        return [self._read(snapshot, table, range(first, sys.maxsize)) for table in WINDOW_TABLES]

    def _read_later(self, table: str, only: range | None = None) -> pd.DataFrame:
        with closing(snapshot_of(self.place)) as snapshot:
            frame = self._read(snapshot, table, only)
        return self._selection.of(table, frame) if self._selection else frame

    def _read(self, snapshot: Snapshot, table: str, only: range | None = None) -> pd.DataFrame:
        first_step = self.first_step if only is None else only.start
        stop_step = only.stop if only else None
        if table in TRACE_TABLES:
            stop_step = None
            if not self.facts.has_continuous_kernels:  # whole, with rows outside every step
                first_step = ABSENT
        columns = joined(table, list(snapshot.batches(table, max(first_step, 0), stop_step)))
        self.damaged |= snapshot.damaged
        steps = columns[TABLES[table][0]]  # or the numbers of windows
        if table in KEYED_TABLES:  # a join would multiply rows that are there twice
            rows = np.unique(steps, return_index=True)[1]
            self.damaged |= len(rows) < len(steps)
        else:
            rows = np.argsort(steps, kind="stable")
        keep = steps >= first_step
        if self._last_step is not None and table not in WINDOW_TABLES:
            keep &= steps <= self._last_step
        rows = rows[keep[rows]]
        series = {name: _series(table, name, columns.pop(name)[rows]) for name in TABLES[table]}
        return pd.DataFrame(series, copy=False)


def length_of(recording: Recording) -> tuple[int, int]:
    """Its steps and its windows, with those before the part that was read."""
    return _count(recording.steps["step"]), _count(recording.windows["window"])


def rows_within(recording: Recording, seconds: float) -> int | None:
    """The `last_steps` that go back that far from the latest. None for all, or without a clock.

    Its cost does not depend on the length of the recording.
    """
    steps, windows = length_of(recording)
    total, guess = windows if recording.facts.has_windows else steps, FIRST_GUESS_ROWS
    while True:
        if recording.facts.has_windows:
            times_ns = Recording(recording.place, guess).windows["at_ns"]
        else:
            times_ns = recording.rows("steps", range(max(total - guess, 0), total))["result_ns"]
        is_older = (times_ns < times_ns.max() - seconds * 1e9).fillna(False).to_numpy(bool)
        if is_older.any():
            return max(int(is_older[::-1].argmax()), 1)
        if guess >= total:
            return None
        guess *= GROWTH


def _count(numbers: pd.Series) -> int:
    return int(numbers.max()) + 1 if len(numbers) else 0


def _series(table: str, name: str, values: Rows) -> Any:
    if name in ENUM_COLUMNS:
        labels = pd.Index([member.name.lower() for member in ENUM_COLUMNS[name]])
        codes: Any = np.where((values >= 0) & (values < len(labels)), values, -1)
        return pd.Categorical.from_codes(codes, labels)
    is_nullable = table in WINDOW_TABLES or not NULLABLE_COLUMNS.isdisjoint(
        (name, f"{table}.{name}")
    )
    if is_nullable or (name in RARELY_ABSENT_COLUMNS and ABSENT in values):
        return pd.arrays.IntegerArray(values, values == ABSENT)
    return values
