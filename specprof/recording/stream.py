"""A recording of any length, read in a fixed amount of memory."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from specprof.model.tables import Columns, Rows, chosen, joined
from specprof.recording.stores import Place, snapshot_of
from specprof.records import TABLES, TRACE_TABLES

EVERY_STEP = range(2**62)
# A step's times are written once every rank has sent them, which can be this many steps later.
LATEST_STEPS = 8192

Stretches = tuple[Rows, Rows, Rows]  # step numbers, starts and ends


class Stream:
    """One snapshot of it, also while it is being written. Close it after use."""

    def __init__(self, place: Place) -> None:
        self._snapshot = snapshot = snapshot_of(place)
        self.path, self.facts = snapshot.path, snapshot.facts()
        try:
            is_empty = not any(next(self.batches(table), None) for table in ("steps", "windows"))
            if snapshot.damaged and is_empty:
                raise snapshot.unreadable("its pages are missing or corrupt")
        except BaseException:
            snapshot.close()
            raise

    @property
    def damaged(self) -> bool:
        """As far as it has been read."""
        return self._snapshot.damaged

    def close(self) -> None:
        self._snapshot.close()

    def newest_step(self) -> int:
        return self._snapshot.newest_step()

    def first_step_with_every_call(self) -> int | None:
        """None unless older `collectives` were dropped, which leaves their sums."""
        calls, sums = (next(self.batches(t), None) for t in ("collectives", "collective_sums"))
        if calls is None or sums is None or calls["step"].min() <= sums["step"].min():
            return None
        return int(calls["step"].min()) + 1

    def first_ns(self, steps: range) -> int | None:
        """Time 0, from which a range of time counts. None if nothing in `steps` has a time."""
        return min((int(starts.min()) for _, starts, _ in self._outermost(steps)), default=None)

    def last_ns(self, steps: range) -> int:
        stretches = chain(self._outermost(steps), self.step_stretches(steps))
        return max((int(ends.max()) for _, _, ends in stretches), default=0)

    def step_stretches(self, steps: range) -> Iterator[Stretches]:
        is_timed = any(self.batches("step_times", steps))
        return self.stretches("step_times" if is_timed else "rank_steps", steps)

    def stretches(self, table: str, steps: range) -> Iterator[Stretches]:
        for batch in self.batches(table, steps):
            starts_ns = batch["start_ns"]
            ends_ns = starts_ns + batch["duration_ns" if "duration_ns" in batch else "step_ns"]
            if (is_sound := (starts_ns >= 0) & (ends_ns >= starts_ns)).any():
                yield batch["step"][is_sound], starts_ns[is_sound], ends_ns[is_sound]

    def _outermost(self, steps: range) -> Iterator[Stretches]:
        """The first steps, and the kernels, some of which may lie outside every step."""
        yield from islice(self.stretches("step_times", steps), 1)
        yield from islice(self.stretches("rank_steps", steps), 1)
        yield from self.stretches("kernels", steps)

    def batches(self, table: str, steps: range = EVERY_STEP) -> Iterator[Columns]:
        """In the file's order, and never empty. A trace's rows outside every step come too."""
        steps = range(max(steps.start, self.facts.trimmed_steps), steps.stop)
        # The rows of a burst or of trace files are not in the order of their steps.
        is_traced = table in TRACE_TABLES and not self.facts.has_continuous_kernels
        extent = (0, None) if is_traced else (steps.start, steps.stop + LATEST_STEPS)
        for batch in self._snapshot.batches(table, *extent):
            step = batch[TABLES[table][0]]  # or the number of a window
            keep = ((step >= steps.start) & (step < steps.stop)) | (is_traced & (step < 0))
            if keep.any():
                yield chosen(batch, keep)

    def with_steps(self, table: str, steps: range = EVERY_STEP) -> Iterator[Columns]:
        """The same, and beside each row its step's columns of `steps`, where that can be read."""
        ahead, near = self.batches("steps", steps), joined("steps", [])
        for batch in self.batches(table, steps):
            wanted = batch["step"]
            parts = [chosen(near, near["step"] >= wanted.min() - LATEST_STEPS)]
            while not (parts[-1]["step"] >= wanted.max()).any() and (more := next(ahead, None)):
                parts.append(chosen(more, more["step"] >= wanted.min() - LATEST_STEPS))
            near = joined("steps", parts)
            if len(near["step"]):
                at = np.minimum(np.searchsorted(near["step"], wanted), len(near["step"]) - 1)
                is_known = near["step"][at] == wanted
                if is_known.any():
                    yield chosen(near, at[is_known]) | chosen(batch, is_known)
