"""What each rank did during one step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.analysis.arrays import Floats, floats
from specprof.analysis.observe.calls import matched_calls
from specprof.analysis.observe.timed import NS_PER_MS, PHASES
from specprof.recording.reader import Recording

UNMEASURED = "unmeasured"
# A later part covers an earlier one, as a collective covers its phase.
LAYERS = ("host", UNMEASURED, "draft", "verify", "sample", "rank_wait", "transfer")


@dataclass(frozen=True)
class RankLane:
    """One rank's time, cut into stretches of one part each."""

    rank: int
    edges_ms: Floats  # from the start of the first rank
    parts: NDArray[np.intp]  # of each stretch, as a position in LAYERS

    def shares(self, start_ms: float, end_ms: float, cells: int) -> Floats:
        """How much of each of some equal cells each part fills: a row for each of LAYERS."""
        bounds_ms = np.linspace(start_ms, end_ms, cells + 1)
        filled_ms = [
            np.interp(bounds_ms, self.edges_ms, np.append(0, np.cumsum(self._lengths_ms(part))))
            for part in range(len(LAYERS))
        ]
        return np.asarray(np.diff(filled_ms) / np.diff(bounds_ms))

    @property
    def totals_ms(self) -> dict[str, float]:
        """Of the parts that it has."""
        return {LAYERS[at]: float(self._lengths_ms(at).sum()) for at in np.unique(self.parts)}

    def _lengths_ms(self, part: int) -> Floats:
        return np.asarray(np.diff(self.edges_ms) * (self.parts == part))


@dataclass(frozen=True)
class Timeline:
    lanes: list[RankLane]
    has_collectives: bool = False
    is_profiled: bool = False  # its collectives are traced kernels
    has_own_clocks: bool = False  # the ranks' clocks differ, so each starts at zero
    was_traced: bool = False  # although the file may no longer have its single calls

    @property
    def length_ms(self) -> float:
        return max((float(lane.edges_ms[-1]) for lane in self.lanes), default=0.0)


def step_timeline(recording: Recording, step: int) -> Timeline:
    """It has no lanes where the ranks' own times are only those of their launches."""
    only = range(step, step + 1)
    ranks = recording.rows("rank_steps", only).sort_values("rank")
    is_timed = ranks[[f"{name}_ns" for name in PHASES]].notna().any(axis=1)
    ranks = ranks[is_timed & (ranks["step_ns"] > 0)]
    if ranks.empty:
        return Timeline([])
    spans, calls = recording.rows("spans", only), matched_calls(recording, only)
    traced = recording.traced_calls[recording.traced_calls["step"] == step]
    is_profiled = calls.empty and not traced.empty
    calls = traced if is_profiled else calls
    first_ns = ranks["start_ns"].min()
    has_own_clocks = bool(ranks["start_ns"].max() > (ranks["start_ns"] + ranks["step_ns"]).min())
    rows: list[Any] = list(ranks.itertuples())
    lanes = [
        _lane(
            row,
            spans[spans["rank"] == row.rank],
            calls[calls["rank"] == row.rank],
            row.start_ns if has_own_clocks else first_ns,
        )
        for row in rows
    ]
    was_traced = bool((recording.traced_sums["step"] == step).any())
    return Timeline(lanes, not calls.empty, is_profiled, has_own_clocks, was_traced)


def _lane(row: Any, spans: pd.DataFrame, calls: pd.DataFrame, origin_ns: int) -> RankLane:
    def stretches_ns(frame: pd.DataFrame) -> Floats:
        starts_ns = floats(frame["start_ns"] - origin_ns)
        return np.array([starts_ns, starts_ns + floats(frame["duration_ns"])])

    period_ns = np.array([[0.0], [row.step_ns]]) + (row.start_ns - origin_ns)
    has_every_phase = not any(pd.isna(getattr(row, f"{name}_ns")) for name in PHASES)
    phase = spans["phase"].astype(object).replace("catch_up", "draft")
    calls_ns = stretches_ns(calls)
    if (calls_ns < period_ns[0]).any() or (calls_ns > period_ns[1]).any():
        # A profiler has its own clock. A forward pass ends about when its last collective does.
        in_verify = calls_ns[1, (calls["phase"] == "verify").to_numpy()]
        verify_ns = stretches_ns(spans[phase == "verify"])[1]
        if len(in_verify) and len(verify_ns):
            calls_ns += verify_ns.max() - in_verify.max()
    layers = {
        "host" if has_every_phase else UNMEASURED: period_ns,
        **{name: stretches_ns(spans[phase == name]) for name in PHASES},
        # A rank first waits for the last one to arrive, and then the data move.
        "rank_wait": calls_ns,
        "transfer": np.array([calls_ns[1] - floats(calls["transfer_ns"]), calls_ns[1]]),
    }
    edges_ns = np.unique(np.hstack(list(layers.values())).clip(*period_ns))
    middles_ns = (edges_ns[1:] + edges_ns[:-1]) / 2
    parts = np.zeros(len(middles_ns), np.intp)
    for name, ends_ns in layers.items():
        begun, ended = (np.searchsorted(np.sort(each), middles_ns) for each in ends_ns)
        parts[begun > ended] = LAYERS.index(name)
    return RankLane(int(row.rank), edges_ns / NS_PER_MS, parts)
