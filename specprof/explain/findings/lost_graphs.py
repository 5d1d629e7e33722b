"""Decode steps ran without a full CUDA graph."""

from __future__ import annotations

from specprof.analysis.observe.timed import EAGER_SHARE, graph_modes
from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.finding import Symptom, in_compare


def _evidence(report: Report) -> str | None:
    modes, steps = report.graph_modes or {}, report.seen.timed.steps
    lost = {mode: share for mode, share in modes.items() if mode != "full"}
    if not report.budget.steps or sum(lost.values()) <= EAGER_SHARE:
        return None
    plain = report.measurements.plain_steps
    plain_modes = graph_modes(plain) if plain else None
    if plain_modes is None:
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
            evidence += f", all of them at batches of {others['batch'].min():.0f} or more"
        evidence += (
            f"; they take {others['step_ns'].mean() / 1e6:.2f} ms, and the others "
            f"{full['step_ns'].mean() / 1e6:.2f} ms"
        )
    return f"{evidence}; the baseline ran {_shares(plain_modes)}" if plain_modes else evidence


def _graph_level(modes: dict[str, float]) -> float:
    return 2 * modes.get("full", 0) + modes.get("piecewise", 0)


def _shares(modes: dict[str, float]) -> str:
    return " and ".join(f"{share:.0%} {mode}" for mode, share in modes.items())


LOST_GRAPHS = Symptom(
    name="lost-graphs",
    place=80,
    evidence=_evidence,
    advice={
        Case(when=lambda s: s.is_cpu): (
            "A CPU has no CUDA graphs to lose, so look at host time instead."
        ),
        Case(when=lambda s: s.is_cuda): (
            "If the server was started in eager mode, start it with CUDA graphs."
        ),
        Case(place=3, when=lambda s: not s.is_cpu): (
            "Look in the start-up log for why graphs are off, and for the largest batch that they "
            "cover."
        ),
    },
    confirm=in_compare("the step time should fall while tokens per step stay the same"),
)
