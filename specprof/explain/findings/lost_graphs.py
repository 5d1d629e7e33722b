"""Decode steps ran without a full CUDA graph."""

from __future__ import annotations

from specprof.analysis.observe.timed import EAGER_SHARE, NS_PER_MS
from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.figures import in_prose
from specprof.explain.finding import Symptom, in_compare, in_ms
from specprof.model.figure import Known

GRAPH_LEVELS = {"full": 2, "piecewise": 1}


def _evidence(report: Report) -> str | None:
    modes, steps, known = report.graph_modes or {}, report.seen.timed.steps, report.seen.known
    lost = {mode: share for mode, share in modes.items() if mode != "full"}
    if not report.budget.steps or sum(share.value for share in lost.values()) <= EAGER_SHARE:
        return None
    plain = report.measurements.plain_seen
    plain_modes = plain.graph_modes if plain else None
    if not plain_modes:
        had_graphs = bool(_graph_level(modes))
    else:
        had_graphs = _graph_level(plain_modes) - _graph_level(modes) >= EAGER_SHARE
    # On CUDA any server could have full graphs. Elsewhere only their loss to speculation counts.
    if report.facts.device != "cuda" and not (had_graphs and steps["drafts"].sum()):
        return None
    evidence = f"decode steps ran without a full graph: {_shares(lost)}"
    is_full = steps["graph_mode"] == "full"
    if is_full.any():
        full, others = steps[is_full], steps[~is_full & steps["graph_mode"].notna()]
        if others["batch"].min() > full["batch"].max():
            least = in_prose(known("batch", others["batch"].min()), ".0f")
            evidence += f", all of them at batches of {least} or more"
        times = [known("step_ms", each["step_ns"].mean() / NS_PER_MS) for each in (others, full)]
        evidence += f"; they take {in_ms(times[0])}, and the others {in_ms(times[1])}"
    return f"{evidence}; the baseline ran {_shares(plain_modes)}" if plain_modes else evidence


def _graph_level(modes: dict[str, Known]) -> float:
    return sum(GRAPH_LEVELS.get(mode, 0) * share.value for mode, share in modes.items())


def _shares(modes: dict[str, Known]) -> str:
    return " and ".join(f"{in_prose(share, '.0%')} {mode}" for mode, share in modes.items())


LOST_GRAPHS = Symptom(
    name="lost-graphs",
    place=80,
    evidence=_evidence,
    advice={
        Case(when=lambda s: s.is_cpu): ("Look at host time instead: a CPU has no graphs to lose."),
        Case(when=lambda s: s.could_gain_graphs and s.is_eager): (
            "Start the server with CUDA graphs, which its settings turn off."
        ),
        Case(when=lambda s: s.could_gain_graphs and s.is_eager is None): (
            "If the server was started in eager mode, start it with CUDA graphs."
        ),
        Case(place=3, when=lambda s: not s.is_cpu): (
            "Look in the start-up log for why graphs are off, and for the largest batch that they "
            "cover."
        ),
    },
    confirm=in_compare("the step time should fall while tokens per step stay the same"),
)
