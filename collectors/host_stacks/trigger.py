"""Whether host work and sampling take enough of the latest decode steps to ask py-spy."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Mapping, Sequence

import numpy as np

from specprof.collectors.host_stacks.timing import HOST_PHASES, columns_of, has_host_time
from specprof.model.tables import Rows
from specprof.records import StepKind

LARGE_HOST_SHARE = 0.15
FEWEST_STEPS = 20
MOST_STEPS = 200
MOST_UNTIMED_STEPS = 4096


class Trigger:
    def __init__(self) -> None:
        self._decode_steps: deque[int] = deque(maxlen=MOST_UNTIMED_STEPS)  # times come later
        self._step_ns: deque[int] = deque(maxlen=MOST_STEPS)
        self._host_ns: deque[int] = deque(maxlen=MOST_STEPS)

    @property
    def is_host_large(self) -> bool:
        has_enough = len(self._step_ns) >= FEWEST_STEPS
        return has_enough and sum(self._host_ns) > LARGE_HOST_SHARE * sum(self._step_ns)

    @property
    def step_ns(self) -> float:
        return sum(self._step_ns) / len(self._step_ns)

    def take(self, tables: Mapping[str, Sequence[Rows]]) -> None:
        steps, times, sums = (
            columns_of(tables, name) for name in ("steps", "step_times", "collective_sums")
        )
        self._decode_steps += steps["step"][steps["kind"] == StepKind.DECODE].tolist()
        in_host = np.isin(sums["phase"], HOST_PHASES)
        collectives_ns: Counter[int] = Counter()
        for step, total_ns in zip(sums["step"][in_host], sums["total_ns"][in_host], strict=True):
            collectives_ns[step] += int(total_ns)
        host_ns = times["step_ns"] - times["draft_ns"] - times["verify_ns"]
        usable = has_host_time(times) & np.isin(times["step"], self._decode_steps)
        for at in np.flatnonzero(usable)[-MOST_STEPS:]:
            self._step_ns.append(int(times["step_ns"][at]))
            self._host_ns.append(int(host_ns[at]) - collectives_ns[times["step"][at]])

    def forget(self) -> None:
        self._step_ns.clear()
        self._host_ns.clear()
