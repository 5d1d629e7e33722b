"""What `specprof tune` says: the best lengths, the flags for them, and the next run."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from specprof.analysis.measure.against_plain.speedup import pays
from specprof.analysis.tuning.next_run import NextRun, Purpose
from specprof.analysis.tuning.table import TunedLoad, Tuning
from specprof.errors import SpecprofError
from specprof.explain.advice.case import Advice, BatchRange, Case, Setup, Situation
from specprof.explain.advice.choosing import advise
from specprof.explain.figures import in_prose
from specprof.explain.names import listed
from specprof.explain.reasons import explained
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
    for tuned in tuning.loads:
        load, where = tuned.load, named_load(tuned)
        if load.carried_from:
            yield (
                f"At {where} only plain decoding ran, so its drafts are predicted from the load "
                f"of {load.carried_from}."
            )
        if max(tuned.cells, key=lambda cell: cell.tokens_per_s.value) is not tuned.best:
            yield f"At {where}, a length that shows more tok/s than the best is a less safe choice."
        if load.has_drifted:
            yield (
                f"At {where}, a step with drafts seems cheaper than a plain one, which it cannot "
                "be. The runs drifted or had other traffic, so the speed-ups there are too high. "
                "Run them again."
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


def _left_out(tuning: Tuning) -> Iterator[str]:
    for name, reason in tuning.left_out[:MOST_NAMED]:
        yield f"{name} was left out: {explained(reason)}."
    if more := tuning.left_out[MOST_NAMED:]:
        yield f"So were {len(more)} more."


def _best(tuned: TunedLoad) -> str:
    best, where = tuned.best, named_load(tuned)
    if not best.k:
        is_sure = all(pays(cell.speedup) is False for cell in tuned.cells[1:])
        return f"Off at {where}: {'every length loses' if is_sure else 'no length surely gains'}."
    rate = f"Length {best.k} at {where}, for {in_prose(best.tokens_per_s, '.1f')} tok/s"
    if isinstance(best.speedup, Absent):
        return f"{rate}; whether that beats plain decoding is not known."
    doubt = "" if pays(best.speedup) else ", which is not a sure gain"
    return f"{rate}, {best.speedup.value:.2f}x the speed of plain decoding{doubt}."


def _flags(tuning: Tuning) -> str:
    ranges = _batch_ranges(tuning)
    longest = max(tuned.best.k for tuned in tuning.loads)
    if len(ranges) == 1:
        return flags_for(tuning, longest)
    situation = Situation(chosen_length=longest, lengths_by_batch=ranges)
    if by_load := _advice(BY_LOAD, tuning, situation):
        return " ".join(by_load)
    k = tuning.best_for_all_loads
    return (
        f"{flags_for(tuning, k)} That loses the least at any of these loads, and no setting by "
        "load is known for this server."
    )


def _batch_ranges(tuning: Tuning) -> tuple[BatchRange, ...]:
    """A batch between two loads takes the length of the nearer one."""
    batches = [tuned.load.batch for tuned in tuning.loads]
    lasts = [*(math.isqrt(low * high) for low, high in pairwise(batches)), batches[-1]]
    ranges: list[BatchRange] = []
    for k, alike in groupby(zip(tuning.loads, lasts, strict=True), lambda each: each[0].best.k):
        first = ranges[-1].last + 1 if ranges else 1
        ranges.append(BatchRange(first, max(last for _, last in alike), k))
    return tuple(ranges)


def _advice(cause: str, tuning: Tuning, situation: Situation) -> list[str]:
    return advise(cause, GENERAL[cause], Setup(tuning.facts, situation))


def _next_run(tuning: Tuning, run: NextRun | None) -> str:
    if run is None:
        return "None: every length that could be the best has run."
    tuned = next(each for each in tuning.loads if each.load.batch == run.batch)
    what = f"length {run.k} at {named_load(tuned)}"
    match run.purpose:
        case Purpose.BASELINE:
            lacking = [str(each.load.batch) for each in tuning.loads if 0 not in each.load.measured]
            loads = named_load(tuned).removesuffix(str(run.batch)) + listed(lacking)
            return f"Run the same traffic with speculation off, at {loads}."
        case Purpose.CONFIRM:
            return f"Run {what}, to confirm the prediction."
        case Purpose.FIND_FASTER:
            return f"Run {what}. Of all the runs, it would best show which length is the fastest."
    return f"No further run is likely to change this. The most telling would be {what}."
