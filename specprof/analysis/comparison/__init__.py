"""What changed from run A to run B.

`matching` pairs their loads, and `like_load` gives the ratio at those. `shares` splits the change
over all steps, by the `factors` that both have. `prediction` finds what A had forecast, and `gate`
decides `--fail-below`.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from specprof.analysis.comparison.factors import Factors, common_factors
from specprof.analysis.comparison.like_load import LikeLoad, at_like_load
from specprof.analysis.comparison.matching import Matching, lacks_batch, match_loads
from specprof.analysis.comparison.prediction import Prediction, find_prediction
from specprof.analysis.comparison.shares import Change, of_counts, split_change
from specprof.analysis.measure.against_plain.likeness import (
    Difference,
    setting_differences,
    states_everything,
)
from specprof.analysis.measure.against_plain.speedup import LEAST_COVER
from specprof.analysis.measure.machine.cpu import unlike_waits
from specprof.analysis.observe.observations import Observations
from specprof.analysis.references import FEWEST_STEPS
from specprof.analysis.report import Report, analyse
from specprof.errors import SpecprofError
from specprof.model.figure import Absent, Known
from specprof.model.reasons import Reason, Why
from specprof.recording.reader import Recording

OTHER_LOAD = 1.25  # a ratio of batches or contexts from which step times are not alike


@dataclass(frozen=True)
class Comparison:
    a: Report
    b: Report
    like_load: LikeLoad | Absent
    # These three are over all steps, whatever their load.
    tokens_per_s: Change | Absent
    step_ms: Change | Absent  # whose effect is in ms
    parts: dict[str, Change]  # "acceptance", "batch", and the parts of the step
    differences: list[Difference]
    notices: list[Reason]
    unshared_batches: dict[str, list[Known]] = field(default_factory=lambda: {"a": [], "b": []})
    prediction: Prediction | None = None


def compare(first: Recording, second: Recording) -> Comparison:
    a, b = analyse(first), analyse(second)
    differences = _differences(a.seen, b.seen)
    if any(not side.budget.steps and not side.source.has_single_steps for side in (a, b)):
        untimed = Absent(Why.EITHER_LACKS_TIMES())
        parts = of_counts(a, b)
        return Comparison(a, b, untimed, untimed, untimed, parts, differences, [untimed.reason])
    for name, side in (("A", a), ("B", b)):
        if side.seen.timed.may_be_few and not side.budget.steps:
            raise SpecprofError(f"{name} has no step to compare: {side.facts.absent['step_ms']}.")
        is_short = side.budget.steps < FEWEST_STEPS and not side.seen.timed.may_be_few
        if side.source.has_single_steps and is_short:
            raise SpecprofError(
                f"{name} has {side.budget.steps} timed decode steps, and a comparison takes "
                f"{FEWEST_STEPS}. Record it for longer while the server has traffic."
            )
    factors = common_factors(a, b)
    matching = match_loads(a, b, factors.has_tokens)
    like_load = at_like_load(a, b, matching.pairs, factors)
    if lacks_batch(a, b):
        like_load = Absent(Why.EITHER_LACKS_BATCH())
    tokens_per_s, step_ms, parts = split_change(a, b, factors, like_load)
    return Comparison(
        a,
        b,
        like_load,
        tokens_per_s,
        step_ms,
        parts,
        differences,
        _notices(a, b, factors, matching),
        matching.unshared_batches,
        find_prediction(a, b, like_load),
    )


def _notices(a: Report, b: Report, factors: Factors, matching: Matching) -> list[Reason]:
    """What limits the comparison, and how the runs' conditions differ."""
    met = {
        Why.EITHER_HOLDS_PREFILL(): any(side.seen.timed.holds_prefill for side in (a, b)),
        Why.EITHER_LACKS_TOKENS(): not factors.has_tokens,
        Why.EITHER_IS_SHORT(a.budget.steps, b.budget.steps): any(
            side.seen.timed.are_few for side in (a, b)
        ),
        Why.ONE_IS_PROFILED(): a.source.traces_every_step != b.source.traces_every_step,
        Why.EITHER_WARMS_UP(): any(side.warm_up for side in (a, b)),
        Why.LOADS_OF_ONE_REPLICA(): any(side.budget.busy_replicas > 1 for side in (a, b)),
        Why.NEARLY_LIKE_BATCHES(): any(pair.has_unlike_batches for pair in matching.pairs),
    }
    waits = unlike_waits(a.cpu, b.cpu)
    is_narrow = matching.pairs and min(matching.time_shares) < LEAST_COVER
    return [
        *factors.notices,
        *(why for why, is_met in met.items() if is_met),
        *([] if lacks_batch(a, b) else _unlike_loads(a, b)),
        *([Why.UNLIKE_WAITS_FOR_A_CORE(waits[0], waits[1])] if waits else []),
        *([Why.FEW_SHARED_LOADS()] if is_narrow else []),
    ]


def _unlike_loads(a: Report, b: Report) -> list[Reason]:
    loads = {
        "batch": [side.budget.batch.value or 0 for side in (a, b)],
        "context": [
            (steps["context_tokens"].astype(float) / steps["batch"]).mean()
            for steps in (a.seen.timed.steps, b.seen.timed.steps)
        ],
    }
    return [
        Why.UNLIKE_LOADS(name, one, other)
        for name, (one, other) in loads.items()
        if max(one, other) > OTHER_LOAD * min(one, other)
    ]


def _differences(a: Observations, b: Observations) -> list[Difference]:
    names = ("engine", "model", "device", "ranks", "replicas", "method", "draft_depth")
    pairs = {name: [getattr(side.facts, name) or "none" for side in (a, b)] for name in names}
    if not states_everything(a, b):
        pairs = {name: pair for name, pair in pairs.items() if "none" not in pair}
    own = [Difference(name, one, other) for name, (one, other) in pairs.items() if one != other]
    return own + setting_differences(a, b)
