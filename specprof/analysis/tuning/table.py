"""Every draft length at every load, measured or predicted, and the best at each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from specprof.analysis.measure.against_plain.speedup import FEW_WINDOWS_MARGIN
from specprof.analysis.predict.lengths.forecast import Forecast, forecast, lengths_around
from specprof.analysis.predict.lengths.observed import server_of
from specprof.analysis.resampling import NORMAL_95
from specprof.analysis.tuning.loads import Load, group_by_load
from specprof.analysis.tuning.measured import LeftOut, Measured, measure_sources
from specprof.model.facts import Facts
from specprof.model.figure import Absent, Figure, Known, predicted
from specprof.model.reasons import Why
from specprof.recording.reader import Recording


@dataclass(frozen=True)
class Cell:
    k: int  # 0 is off
    source: str | None  # the kind that measured it. None where it is predicted
    tokens_per_s: Known
    speedup: Figure  # with its range as its interval
    token_ms: Known
    first_token_ms: Figure


@dataclass(frozen=True)
class TunedLoad:
    load: Load
    forecast: Forecast
    cells: list[Cell]  # by rising length. Off is among them only where it ran
    choices: list[int]  # the lengths that may be the best: not off, where that run drifted
    best: Cell

    @property
    def lengths(self) -> list[int]:
        return [cell.k for cell in self.cells]


@dataclass(frozen=True)
class Tuning:
    facts: Facts  # of the run with drafts that says most about the server
    loads: list[TunedLoad]  # by rising batch. Empty where no run with drafts could be used
    left_out: list[LeftOut]
    passed_over: Sequence[Load] = ()  # which lack either a plain run or one with drafts


def tune(recordings: Sequence[Recording]) -> Tuning:
    every, left_out = measure_sources(recordings)
    drafting = [each.facts for each in every if each.run.k]
    if not drafting:
        return Tuning(Facts(), [], left_out)
    facts = max(drafting, key=lambda each: (bool(each.method), len(each.settings)))
    lengths = lengths_around([each.run.k for each in every])
    loads, others = group_by_load(every)
    return Tuning(facts, [_tuned(load, facts, lengths) for load in loads], left_out, others)


def _tuned(load: Load, facts: Facts, lengths: list[int]) -> TunedLoad:
    found = forecast(load.runs, server_of(facts, load.batch), lengths)
    plain = load.measured.get(0)
    cells = {
        k: _measured(own, plain) if (own := load.measured.get(k)) else _predicted(k, load, found)
        for k in lengths
        if k or plain
    }
    choices = [k for k in cells if k or not load.has_drifted]
    best = cells[found.best(choices, load.measured)]
    return TunedLoad(load, found, list(cells.values()), choices, best)


def _measured(own: Measured, plain: Measured | None) -> Cell:
    k, speedup = own.run.k, _no_speedup()
    if plain is not None:
        speedup = own.tokens_per_s / plain.tokens_per_s
        noise = math.hypot(own.run.step_noise, own.run.tokens_noise, plain.run.step_noise)
        least = 1 if own.has_spread and plain.has_spread else FEW_WINDOWS_MARGIN
        margin = max(math.exp(NORMAL_95 * noise), least) if k else 1
        speedup = speedup.within((speedup.value / margin, speedup.value * margin))
    return Cell(k, own.kind, own.tokens_per_s, speedup, own.token_ms, own.first_token_ms)


def _predicted(k: int, load: Load, found: Forecast) -> Cell:
    plain = load.measured.get(0)
    nearest = min(load.measured.values(), key=lambda each: (not each.run.k, abs(each.run.k - k)))
    anchor = nearest if plain is None or load.has_drifted else plain
    rate = found.gain(k, over=anchor.run.k) * anchor.tokens_per_s.value
    speedup = _no_speedup() if plain is None else rate / plain.tokens_per_s.value
    token_ms = predicted(nearest.token_ms.value * nearest.tokens_per_s.value / rate.value)
    return Cell(k, None, rate, speedup, token_ms, Absent(Why.ONLY_TUNE_HAS_A_CLIENT()))


def _no_speedup() -> Figure:
    return Absent(Why.NO_PLAIN_RUN_AT_LOAD())
