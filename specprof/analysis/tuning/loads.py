"""The measurements of like loads together, with one for each draft length."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean, mean, stdev

from specprof.analysis.measure.against_plain.baseline import DRIFTED_BELOW
from specprof.analysis.predict.lengths.other_loads import carried
from specprof.analysis.predict.lengths.run import Run
from specprof.analysis.tuning.measured import Measured
from specprof.model.figure import Known, derived
from specprof.model.reasons import Why

BEST_KINDS_FIRST = ("run", "trial", "recording", "benchmark", "url", "metrics", "log", "traces")
ALIKE, NEAR = 1.3, 2  # times another batch
UNSTEADY = 1.2  # from the slowest run of one length to the fastest
SAME_BATCH = 0.02  # a mean batch this near to the load's needs no scaling


@dataclass(frozen=True, eq=False)
class Load:
    batch: int
    is_concurrency: bool
    measured: dict[int, Measured]  # by length
    runs: list[Run]  # for the forecast
    carried_from: int | None = None  # the batch whose drafts stand in, where only plain ran here
    unsteady: Sequence[int] = ()  # the lengths whose runs differ much

    @property
    def has_drifted(self) -> bool:
        """A step with drafts seems cheaper than a plain one."""
        step_ms = {k: each.run.step_ms for k, each in self.measured.items()}
        return min(step_ms.values()) < DRIFTED_BELOW * step_ms.get(0, 0)


def group_by_load(every: Sequence[Measured]) -> tuple[list[Load], list[Load]]:
    """The loads that can be tuned, and the others. Both are by rising batch."""
    loads = sorted((_load(own) for own in _alike(every)), key=lambda load: load.batch)
    whole = [load for load in loads if 0 in load.measured and any(load.measured)]
    sound = [load for load in whole if not load.has_drifted]
    tuned, others = [], []
    for load in loads:
        if (load not in whole and _is_in_passing(load, whole)) or not (any(load.measured) or sound):
            others.append(load)
        else:
            tuned.append(load if any(load.measured) else _carried(load, sound))
    return tuned, others


def _alike(every: Sequence[Measured]) -> list[list[Measured]]:
    """Each concurrency is a load. A batch joins the nearest load that is alike, or begins one."""
    groups: dict[float, list[Measured]] = defaultdict(list)
    for each in sorted(every, key=lambda each: (not each.is_concurrency, each.batch)):
        alike = (batch for batch in groups if batch / ALIKE <= each.batch <= batch * ALIKE)
        nearest = min(alike, key=lambda batch: abs(batch - each.batch), default=each.batch)
        groups[each.batch if each.is_concurrency else nearest].append(each)
    return list(groups.values())


def _is_in_passing(load: Load, whole: list[Load]) -> bool:
    """Under the same traffic, a slower server runs somewhat larger batches than a faster one."""
    is_near = (other.batch / NEAR < load.batch < other.batch * NEAR for other in whole)
    return not load.is_concurrency and any(is_near)


def _load(own: list[Measured]) -> Load:
    """Kinds of source differ in what their time holds, so a load mixes as few as it can."""
    is_concurrency = own[0].is_concurrency
    batch = max(round(own[0].batch if is_concurrency else mean(each.batch for each in own)), 1)
    by_kind: dict[str, dict[int, list[Measured]]] = defaultdict(lambda: defaultdict(list))
    for each in own:
        by_kind[each.kind][each.run.k].append(_scaled(each, batch))
    repeats: dict[int, list[Measured]] = {}
    for kind in sorted(by_kind, key=lambda k: (-len(by_kind[k]), BEST_KINDS_FIRST.index(k))):
        repeats = by_kind[kind] | repeats
    measured = {k: _pooled(repeats[k]) for k in sorted(repeats)}
    load = Load(batch, is_concurrency, measured, [each.run for each in measured.values()])
    if load.has_drifted:
        load = replace(load, runs=load.runs[1:])
    elif 0 not in measured:
        load = replace(load, runs=[*_draft_free(list(measured.values())), *load.runs])
    return replace(load, unsteady=[k for k in measured if _is_unsteady(repeats[k])])


def _draft_free(drafting: list[Measured]) -> list[Run]:
    """As in a report, a run's own steps without a draft show what a draft token costs."""
    for each in drafting:
        if each.draft_free:
            share, noise = each.draft_free
            return [Run(0, share * each.run.step_ms, step_noise=noise)]
    return []


def _is_unsteady(repeats: list[Measured]) -> bool:
    rates = [each.tokens_per_s.value for each in repeats]
    return max(rates) > UNSTEADY * min(rates)


def _scaled(found: Measured, batch: int) -> Measured:
    """Or a run with one more request in its steps would pass for a faster one."""
    rate = found.tokens_per_s * (batch / found.batch)
    if abs(batch / found.batch - 1) > SAME_BATCH and not rate.is_estimate:
        rate = replace(rate, estimated_from=Why.SCALED_TO_BATCH())
    step_ms = 1000 * batch * found.run.tokens_per_step / rate.value
    return replace(found, run=replace(found.run, step_ms=step_ms), batch=batch, tokens_per_s=rate)


def _pooled(repeats: list[Measured]) -> Measured:
    """Their mean. How far they differ is noise."""
    last, runs = repeats[-1], [each.run for each in repeats]
    if len(repeats) == 1:
        return last
    apart = stdev(math.log(each.tokens_per_s.value) for each in repeats) / math.sqrt(len(runs))
    run = replace(
        last.run,
        step_ms=geometric_mean(run.step_ms for run in runs),
        tokens_per_step=geometric_mean(run.tokens_per_step for run in runs),
        step_noise=max(apart, mean(run.step_noise for run in runs)),
    )
    rate, token_ms = (
        _mean([getattr(each, name) for each in repeats]) for name in ("tokens_per_s", "token_ms")
    )
    return replace(last, run=run, tokens_per_s=rate, token_ms=token_ms)


def _mean(figures: list[Known]) -> Known:
    return derived(geometric_mean(each.value for each in figures), *figures)


def _carried(plain: Load, others: list[Load]) -> Load:
    source = min(others, key=lambda other: abs(math.log(other.batch / plain.batch)))
    runs = carried(source.runs, source.batch, plain.runs[0], plain.batch)
    return replace(plain, runs=runs, carried_from=source.batch)
