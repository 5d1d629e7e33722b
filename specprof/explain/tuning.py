"""What `specprof tune` says: the best lengths, the flags for them, and the next run."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from specprof.analysis.measure.against_plain.speedup import pays
from specprof.analysis.references import ALMOST_NOTHING
from specprof.analysis.tuning.next_run import NextRun, Purpose
from specprof.analysis.tuning.schedule import length_for_all_loads, lengths_by_load
from specprof.analysis.tuning.table import TunedLoad, Tuning
from specprof.errors import SpecprofError
from specprof.explain.advice.case import Advice, BatchRange, Case, Setup, Situation
from specprof.explain.advice.choosing import advise
from specprof.explain.figures import in_prose
from specprof.explain.names import listed
from specprof.explain.reasons import counted, explained
from specprof.model.figure import Absent

OFF, BY_LOAD = "best-off", "length-by-load"
# For any engine. Each engine's table of advice has its own flags under the same causes.
GENERAL: dict[str, Advice] = {
    "draft-length": {Case(): "Set the draft length to {length}."},
    OFF: {Case(): "Run without speculation."},
    BY_LOAD: {},
}
MOST_NAMED = 5  # of the sources that were left out


class TuningAnswer(NamedTuple):
    best: list[str]  # for each load
    flags: str
    next_run: str


def check_usable(tuning: Tuning) -> None:
    if tuning.loads:
        return
    reasons = list(_left_out(tuning))
    raise SpecprofError(
        "\n".join(
            [
                "no run with speculation on could be used, and the forecast starts from one. "
                "Give a recording, log or benchmark result of the server at any draft length.",
                *reasons,
            ]
        )
    )


def answer(tuning: Tuning, next_run: NextRun | None) -> TuningAnswer:
    return TuningAnswer(list(map(_best, tuning.loads)), _flags(tuning), _next_run(tuning, next_run))


def named_load(tuned: TunedLoad) -> str:
    return f"{'a concurrency' if tuned.load.is_concurrency else 'a batch'} of {tuned.load.batch}"


def flags_for(tuning: Tuning, k: int) -> str:
    return " ".join(_advice("draft-length" if k else OFF, tuning, Situation(chosen_length=k)))


def notes(tuning: Tuning) -> Iterator[str]:
    runs = [own.run for tuned in tuning.loads for own in tuned.load.measured.values()]
    if max(run.tokens_per_step for run in runs) < 1 + ALMOST_NOTHING:
        yield "Hardly any draft token is accepted, at any length. `specprof report` says why."
    if any(_has_faster_row(tuned) for tuned in tuning.loads):
        yield (
            "The best length is not always the row with the most tok/s. A length that ran, or "
            "whose range is narrower, is chosen over one that is only slightly faster."
        )
    for tuned in tuning.loads:
        load, where = tuned.load, named_load(tuned)
        if load.carried_from:
            yield (
                f"At {where} only plain decoding ran, so its drafts are predicted from the load "
                f"of {load.carried_from}."
            )
        if load.unsteady:
            yield (
                f"At {where}, the repeated runs of {_named_lengths(load.unsteady)} differ by over "
                "20%. The table has their mean."
            )
        if load.has_drifted:
            yield (
                f"At {where}, a step with drafts seems cheaper than a plain one, which it cannot "
                "be. The runs drifted or had other traffic, so the speed-ups there are too high."
            )
        if {each.is_concurrency for each in load.measured.values()} == {True, False}:
            yield (
                f"At {where}, the figures of benchmarks and of `tune`'s own runs hold the time for "
                "prompts, and the others do not. Compare those with care."
            )
    cells = (cell for tuned in tuning.loads for cell in tuned.cells if cell.source)
    for origin in dict.fromkeys(filter(None, (c.tokens_per_s.estimated_from for c in cells))):
        yield f"A run's tok/s with a ~ is estimated from {explained(origin)}."
    yield from _left_out(tuning)


def _has_faster_row(tuned: TunedLoad) -> bool:
    return any(cell.tokens_per_s.value > tuned.best.tokens_per_s.value for cell in tuned.cells)


def _named_lengths(lengths: Collection[int]) -> str:
    return listed([f"length {k}" if k else "plain decoding" for k in lengths])


def _left_out(tuning: Tuning) -> Iterator[str]:
    if tuning.passed_over:
        runs = (f"{_named_lengths(e.measured)} at {e.batch}" for e in tuning.passed_over)
        yield (
            "These batch sizes were left out, since they lack either a plain run or one with "
            f"drafts: {'; '.join(runs)}. A fixed concurrency gives every run the same batch."
        )
    for name, reason in tuning.left_out[:MOST_NAMED]:
        yield f"{name} was left out: {explained(reason)}."
    if more := tuning.left_out[MOST_NAMED:]:
        yield f"Also left out: {counted(len(more), 'other run')}."


def _best(tuned: TunedLoad) -> str:
    best, where = tuned.best, named_load(tuned)
    if not best.k:
        is_sure = all(pays(cell.speedup) is False for cell in tuned.cells[1:])
        return f"Off at {where}: {'every length loses' if is_sure else 'no length surely gains'}."
    rate = f"Length {best.k} at {where}, for {in_prose(best.tokens_per_s, '.1f')} tok/s"
    if isinstance(best.speedup, Absent):
        return f"{rate}; whether that beats plain decoding is not known."
    if tuned.load.has_drifted:
        return f"{rate}; its speed-up cannot be trusted, because the runs drifted."
    doubt = "" if pays(best.speedup) else ", which is not a sure gain"
    return f"{rate}, {best.speedup.value:.2f}x the speed of plain decoding{doubt}."


def _flags(tuning: Tuning) -> str:
    lengths = lengths_by_load(tuning)
    k, are_the_best = max(lengths), lengths == [tuned.best.k for tuned in tuning.loads]
    if len({*lengths}) == 1:
        why = "" if are_the_best else f" {_subject(k)} is within 3% of the best at every load."
        return flags_for(tuning, k) + why
    situation = Situation(chosen_length=k, lengths_by_batch=_batch_ranges(tuning, lengths))
    if by_load := _advice(BY_LOAD, tuning, situation):
        return " ".join(by_load)
    k = length_for_all_loads(tuning)
    return (
        f"{flags_for(tuning, k)} {_subject(k)} loses the least over these loads, and no setting "
        "by load is known for this server."
    )


def _subject(k: int) -> str:
    return _named_lengths([k]).capitalize()


def _batch_ranges(tuning: Tuning, lengths: list[int]) -> tuple[BatchRange, ...]:
    """A batch between two loads takes the length of the nearer one."""
    batches = [tuned.load.batch for tuned in tuning.loads]
    lasts = [*(math.isqrt(low * high) for low, high in pairwise(batches)), batches[-1]]
    ranges: list[BatchRange] = []
    for k, alike in groupby(zip(lengths, lasts, strict=True), lambda each: each[0]):
        first = ranges[-1].last + 1 if ranges else 1
        ranges.append(BatchRange(first, max(first, *(last for _, last in alike)), k))
    return tuple(ranges)


def _advice(cause: str, tuning: Tuning, situation: Situation) -> list[str]:
    """A tree's width is that of the run at this length, if there is one."""
    ran = (tuned.load.measured.get(situation.chosen_length or 0) for tuned in tuning.loads)
    facts = next((own.facts for own in ran if own and own.facts.method), tuning.facts)
    return advise(cause, GENERAL[cause], Setup(facts, situation))


def _next_run(tuning: Tuning, run: NextRun | None) -> str:
    if run is None:
        return "None: every length that could be the best has run."
    tuned = next(each for each in tuning.loads if each.load.batch == run.batch)
    what = f"length {run.k} at {named_load(tuned)}"
    match run.purpose:
        case Purpose.REPEAT:
            return f"Measure plain decoding again at {named_load(tuned)}, with the same traffic."
        case Purpose.BASELINE:
            lacking = [str(each.load.batch) for each in tuning.loads if 0 not in each.load.measured]
            loads = named_load(tuned).removesuffix(str(run.batch)) + listed(lacking)
            return f"Measure the same traffic with speculation off, at {loads}."
        case Purpose.CONFIRM:
            return f"Measure {what}, to confirm the prediction."
        case Purpose.FIND_FASTER:
            return f"Measure {what}. That would tell the most about which length is the fastest."
    return "No further run is likely to change this."
