"""Which steps the timing figures may use."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from specprof.analysis.resampling import Blocks, Sampled
from specprof.recording.reader import Recording

NS_PER_MS = 1e6
PHASES = ("draft", "verify", "sample")
# A decode step beyond both of these spans a pause of the server.
PAUSE_NS, PAUSE_MEDIANS = 2e9, 20
SHORT_CONTEXT_TOKENS = 256  # below this, attention is a small part of a step
HARMLESS_SLOWDOWN = 1.05  # tracing that slows a step no more than this leaves the waiting as it is


@dataclass(frozen=True)
class Tracing:
    """The traced steps that give the timed ones their idle time, and on a GPU their collectives."""

    origin: str | None = None  # completes "estimated from"; None where every timed step was traced
    slowdown: float | None = None  # traced over untraced step time, at like load
    waits_for_replicas: bool = False  # in its collectives, where that passes for transfer
    idle_assumption: str | None = None  # completes "estimated from", for the idle time alone

    @property
    def idle_origin(self) -> str | None:
        return " and ".join(filter(None, (self.origin, self.idle_assumption))) or None

    @property
    def may_inflate_waits(self) -> bool:
        return self.slowdown is None or self.slowdown > HARMLESS_SLOWDOWN


@dataclass(frozen=True)
class Timed:
    """Decode steps that all have the same parts measured.

    Traced kernels add `PHASE_idle_ns` and `host_busy_ns` to them, and `launch_wait_ns` to the sums.
    """

    steps: pd.DataFrame
    collective_sums: pd.DataFrame
    measured: frozenset[str]  # of PHASES and "collectives"
    prefill_share: float | None  # of the busy time, with mixed steps
    prefill_share_is_estimate: bool
    pauses_s: list[float]
    estimated_from: str | None = None  # where `collective_sums` are not all these steps' own
    why_not_estimated: str | None = None  # in spite of traced steps
    why_no_other_estimate: str | None = None  # in spite of an Estimator
    is_profiled: bool = False  # the sums come from traced kernels
    has_rank_wait: bool = True
    prefills: int = 0  # steps that took in a request
    windows: int | None = None  # where the steps only stand for this many windows
    holds_prefill: bool = False  # in those windows' times
    phases_are_estimates: bool = False
    tracing: Tracing | None = None
    # Where estimates were scaled to another load: the same, with the least and the most transfer.
    at_other_growths: Callable[[], list[Timed]] = list

    @property
    def waits_may_be_inflated(self) -> bool:
        return self.is_profiled and self.tracing is not None and self.tracing.may_inflate_waits

    @cached_property
    def blocks(self) -> Blocks:
        """Acceptance goes with the request, so a block lasts about as long as one does."""
        if self.windows is not None:
            return Blocks(self.steps["step"], self.windows, most=self.windows)
        batch = float(self.steps["batch"].mean()) if len(self.steps) else 1
        return Blocks(self.steps["step"], self.prefills / batch)

    def mean_ms(self, rows: pd.DataFrame, values_ns: pd.Series | np.ndarray) -> Sampled:
        """For a decode step, from any rows that have a `step`."""
        values = pd.Series(values_ns).to_numpy(float, na_value=0)
        return self.blocks.mean(rows["step"], values) / NS_PER_MS


def own_sums(recording: Recording) -> pd.DataFrame:
    """The collectives that were measured in every step, and not only in some traced ones."""
    is_traces = recording.facts.source == "traces"
    return recording.traced_sums if is_traces else recording.collective_sums


def steps_with_reductions(traced_sums: pd.DataFrame, has_phases: bool = True) -> pd.Series:
    """A forward pass that seems only to gather its logits reduced with kernels of unknown names."""
    only_gathers = traced_sums["op"].isin(["all_gather", "gather", "broadcast", "barrier"])
    in_model = (traced_sums["phase"] == "verify") | (not has_phases)
    return traced_sums.loc[in_model & ~only_gathers, "step"]


def timed_decode_steps(recording: Recording) -> Timed:
    busy = recording.steps.merge(recording.step_times, on="step")
    busy = busy[(busy["step_ns"] > 0) & (busy["batch"] > 0) & (busy["profiled"].fillna(0) != 1)]
    decode = busy[busy["kind"] == "decode"]
    median_ns = decode["step_ns"].median() if len(decode) else 0
    is_pause = decode["step_ns"] > max(PAUSE_NS, PAUSE_MEDIANS * median_ns)
    pauses_s = (decode.loc[is_pause, "step_ns"] / 1e9).tolist()
    decode = decode[~is_pause]
    prefill_ns = float(busy.loc[busy["kind"] != "decode", "step_ns"].sum())
    busy_ns = prefill_ns + float(decode["step_ns"].sum())

    is_late = bool((decode["clock"] == "late_results").sum() * 2 > len(decode))
    if is_late:
        # Such a period includes the launch of the next step, so it is a decode step's own only
        # if another follows it at once. What a prefill's launch added goes to prefill.
        before_prefill = (decode["step"] + 1).isin(busy.loc[busy["kind"] != "decode", "step"])
        prefill_ns += float((decode.loc[before_prefill, "step_ns"] - median_ns).clip(lower=0).sum())
        decode = decode[(decode["start_ns"] + decode["step_ns"]).isin(decode["start_ns"])]

    steps, measured = _with_same_parts(decode, recording)
    sums = own_sums(recording)
    share = prefill_ns / busy_ns if busy_ns else None
    sums, prefills = sums[sums["step"].isin(steps["step"])], int((busy["kind"] != "decode").sum())
    return Timed(steps, sums, measured, share, is_late, pauses_s, prefills=prefills)


def _with_same_parts(
    steps: pd.DataFrame, recording: Recording
) -> tuple[pd.DataFrame, frozenset[str]]:
    """The parts that most steps have, and the steps that have them all."""
    sums = own_sums(recording)
    known = {name: steps[f"{name}_ns"].notna() for name in PHASES}
    # A step of several ranks has collectives: where none was seen, they were hidden.
    known["collectives"] = steps["collectives_ns"].notna()
    if (recording.facts.ranks or 1) > 1 or len(sums):
        in_model = sums["phase"].isin(["draft", "verify"]) | (not known["verify"].any())
        is_traces = recording.facts.source == "traces"
        seen = steps_with_reductions(sums) if is_traces else sums.loc[in_model, "step"]
        known["collectives"] &= steps["step"].isin(seen)

    measured = {name for name, mask in known.items() if mask.sum() * 2 > len(steps)}
    # A phase that always took no time has a hook that the engine no longer calls.
    if steps["drafts"].sum() and not steps["draft_ns"].sum():
        measured.discard("draft")
    if not steps["sample_ns"].sum():
        measured.discard("sample")
    usable = pd.Series(True, index=steps.index)
    for name in measured:
        usable &= known[name]
    return steps[usable], frozenset(measured)


def mean_context(steps: pd.DataFrame) -> pd.Series:
    """Of each step's requests, in tokens. All short ones count as one length."""
    return (steps["context_tokens"] / steps["batch"]).astype(float).clip(lower=SHORT_CONTEXT_TOKENS)


def load_cells(steps: pd.DataFrame) -> pd.DataFrame:
    """Each step's batch size and mean context, in half octaves (batches up to 4 stand alone).

    Steps whose context was not measured share one context cell, far from every measured one.
    """
    context = mean_context(steps).fillna(1)
    return pd.DataFrame(
        {"batch": np.round(2 * np.log2(steps["batch"])), "context": np.floor(2 * np.log2(context))},
        index=steps.index,
    )
