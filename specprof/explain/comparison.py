"""What `compare` concludes: how much changed, whether that is noise, and where it came from."""

from __future__ import annotations

from specprof.analysis.comparison import Comparison
from specprof.analysis.comparison.gate import Gate
from specprof.analysis.comparison.like_load import LikeLoad, SharedLoad, direction, ends
from specprof.analysis.comparison.prediction import (
    DRAFT_LENGTH,
    SPECULATION_OFF,
    SPECULATION_ON,
    Prediction,
)
from specprof.explain.explanation import explain
from specprof.explain.figures import IN_TABLE, PROSE, in_prose, shown
from specprof.explain.names import listed
from specprof.explain.reasons import as_sentence
from specprof.model.figure import Absent, Known
from specprof.model.reasons import Why


def comparison_summary(comparison: Comparison) -> str:
    like_load = comparison.like_load
    if isinstance(comparison.step_ms, Absent):
        return _of_counts(comparison)
    if isinstance(like_load, Absent) and like_load.reason.code is Why.EITHER_LACKS_BATCH:
        a, b = (in_prose(each) for each in (comparison.step_ms.a, comparison.step_ms.b))
        return f"A step takes {a} ms in A and {b} ms in B. {as_sentence(like_load.reason)}"
    if isinstance(like_load, Absent):
        sides = " and ".join(
            f"{side.upper()} ran at {_batches(batches)}"
            for side, batches in comparison.unshared_batches.items()
            if batches
        )
        why = "A and B have too few steps at the same load, so their speeds cannot be compared"
        fix = "Send both the same traffic, or record for longer."
        return f"{why}: {sides}. {fix}" if sides else f"{why}. {fix}"
    sentences = (_overall(comparison, like_load), _by_load(like_load), _room(comparison, like_load))
    return " ".join(filter(None, [*sentences, _source(comparison, like_load)]))


def named_load(load: SharedLoad) -> str:
    """It names a load, and so has no mark."""
    a, b = (f"{side.batch.value:.0f}" for side in (load.a, load.b))
    return a if a == b else f"{a} vs {b}"


def unshared_loads(comparison: Comparison) -> list[str]:
    if isinstance(comparison.like_load, Absent):  # and the summary names them
        return []
    return [
        f"Not judged, since only {side.upper()} has enough steps there: {_batches(batches)}."
        for side, batches in comparison.unshared_batches.items()
        if batches
    ]


def assumption_of(prediction: Prediction, comparison: Comparison) -> str:
    own = {
        SPECULATION_OFF: "speculation off",
        SPECULATION_ON: "speculation on",
        DRAFT_LENGTH: f"a draft length of {comparison.b.facts.draft_depth}",
    }
    return own.get(prediction.change) or explain(comparison.a).what_if[prediction.change].assumption


def predicted_and_got(comparison: Comparison) -> str:
    prediction, like_load = comparison.prediction, comparison.like_load
    if prediction is None or isinstance(like_load, Absent):
        return ""
    who = "B's steps without a draft" if prediction.change == SPECULATION_ON else "A's report"
    return (
        f"For {assumption_of(prediction, comparison)}, {who} predicted "
        f"{_times(prediction.ratio)}. B got {_times(like_load.ratio)}."
    )


def gate_line(gate: Gate) -> str:
    where = f"at {_batch_of(gate.load)}" if gate.load else "over the shared loads"
    found = f"{where}, B's tok/s is {_times(gate.ratio)} of A's"
    least = f"{gate.least_ratio:g}"
    if gate.fails:
        return f"failed: {found}, which is surely under {least}."
    if ends(gate.ratio)[0] < gate.least_ratio:
        return f"passed: {found}, which may be under {least}, but not surely."
    return f"passed: {found}, which is not under {least}."


def _times(ratio: Known) -> str:
    return shown(ratio, ".2f", "x", PROSE._replace(estimate="{} (estimated)"), with_interval=True)


def _batches(batches: list[Known]) -> str:
    sizes = list(dict.fromkeys(f"{batch.value:.0f}" for batch in batches))
    return f"batches of {listed(sizes)}" if len(sizes) > 1 else f"a batch of {sizes[0]}"


def _batch_of(load: SharedLoad) -> str:
    return _batches([load.a.batch, load.b.batch])


def _overall(comparison: Comparison, like_load: LikeLoad) -> str:
    where = "Under like demand" if any(x.by_demand for x in like_load.by_load) else "At like load"
    times = _times(like_load.ratio)
    found = f"B's tok/s is {times} of A's"
    if isinstance(comparison.tokens_per_s, Absent):
        found = f"B's steps are {times} as fast as A's"
    if like_load.ratio.interval is None:
        return f"{where}, {found}, but a single step cannot be told from noise."
    return (
        f"{where}, {found}, which is {'beyond' if direction(like_load.ratio) else 'within'} noise."
    )


def _by_load(like_load: LikeLoad) -> str:
    if like_load.extremes is None:
        return ""
    worst, best = (
        f"{shown(load.ratio, '.2f', 'x', PROSE)} at {_batch_of(load)}"
        for load in like_load.extremes
    )
    return f"It differs by load, from {worst} to {best}."


def _room(comparison: Comparison, like_load: LikeLoad) -> str:
    loads = [load for load in like_load.by_load if load.by_demand]
    if not loads or comparison.a.facts.asked_load:  # a client cannot see why its requests waited
        return ""
    load = max(loads, key=lambda each: each.weight)
    a, b = (shown(side.batch, ".0f", notation=PROSE) for side in (load.a, load.b))
    room = "less" if load.b.batch.value < load.a.batch.value else "more"
    return f"B has {room} room for requests: it ran {b} at once where A ran {a}."


def _source(comparison: Comparison, like_load: LikeLoad) -> str:
    if direction(like_load.ratio):
        name = like_load.largest_part
        estimated = ", by estimate," if comparison.parts[name].effect.is_estimate else ""
        return f"The largest share{estimated} is from {name.replace('_', ' ')}."
    moved = ", ".join(name for name, part in comparison.parts.items() if part.is_beyond_noise)
    return f"These changed beyond noise: {moved.replace('_', ' ')}." if moved else ""


def _of_counts(comparison: Comparison) -> str:
    ((name, change),) = comparison.parts.items()
    what = "tokens a step" if name == "acceptance" else "in accept length"
    a, b = (shown(each, ".2f", notation=IN_TABLE) for each in (change.a, change.b))
    return (
        f"From {a} to {b} {what} ({shown(change.b / change.a - 1, '+.1%')}), which is from too few "
        "windows to tell from noise."
    )
