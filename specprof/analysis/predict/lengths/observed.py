"""A source's timed steps, as the forecast takes them."""

from __future__ import annotations

from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import NS_PER_MS, TimedSteps, batch_cells
from specprof.analysis.predict.lengths.run import Run, Server
from specprof.analysis.resampling import NORMAL_95, Sampled
from specprof.model.facts import Facts
from specprof.model.figure import Absent, Figure, measured, unless_absent
from specprof.model.reasons import Why

RAREST_DRAFT = 1e-4  # as a share of the steps


def server_of(facts: Facts, batch: float) -> Server:
    traits = facts.traits
    return Server(batch, traits.only_looks_up, traits.drafts_token_by_token, facts.device == "cpu")


def plain_run(timed: TimedSteps) -> Run:
    step_ms = float(timed.steps["step_ns"].mean()) / NS_PER_MS
    return Run(0, step_ms, step_noise=_step_noise(timed))


def drafting_run(
    seen: Observations, timed: TimedSteps, acceptance: Acceptance, k: int | None
) -> Run | Absent:
    """Of some of the source's timed steps. What those do not tell is taken from all its steps."""
    steps = timed.steps
    if steps.empty:
        return seen.lacking("step_ms")
    if not k:
        return Absent(Why.LENGTH_NOT_STATED())
    requests, drafts, drafted, accepted = (
        None if steps[name].hasnans else float(steps[name].sum())
        for name in ("request_steps", "drafts", "drafted", "accepted")
    )
    if not requests or accepted is None:
        return seen.lacking("tokens_per_step", Absent(Why.NEEDS_COUNTS()))
    if drafts == 0 or drafted == 0:
        return Absent(Why.TOO_FEW_DRAFTS())
    with_draft = min(drafts / requests, 1) if drafts else 1.0
    # Padding fills the drafts that a lookup did not find.
    all_drafts = (acceptance.drafts / (acceptance.request_steps.value or 1)).value
    coverage = acceptance.coverage.value
    real_share = min(coverage / all_drafts, 1) if coverage is not None and all_drafts else 1
    tokens = 1 + accepted / requests
    is_drafting_timed = "draft" in timed.measured
    hits, chances = (
        timed.blocks.over(steps["step"], steps[n]) for n in ("accepted", "request_steps")
    )
    return Run(
        k,
        step_ms=_mean_ms(timed, "step_ns"),
        tokens_per_step=tokens,
        step_noise=_step_noise(timed),
        tokens_noise=_noise(timed, 1 + hits / chances),
        with_draft=with_draft,
        coverage=min(max(with_draft * real_share, (tokens - 1) / k, RAREST_DRAFT), 1),
        draft_tokens=drafted / (requests * with_draft) if drafted else None,
        by_position=tuple(share.value for share in unless_absent(acceptance.by_position) or ()),
        drafting_ms=_mean_ms(timed, "draft_ns") if is_drafting_timed else None,
        catch_up_ms=_mean_ms(timed, "catch_up_ns") if is_drafting_timed else 0,
    )


def _mean_ms(timed: TimedSteps, column: str) -> float:
    return float(timed.steps[column].fillna(0).mean()) / NS_PER_MS


def _step_noise(timed: TimedSteps) -> float:
    """A changing batch is no noise."""
    steps, step_ns = timed.steps, timed.steps["step_ns"].astype(float)
    usual_ns = step_ns.groupby(batch_cells(steps), dropna=False).transform("mean")
    return _noise(timed, timed.mean_ms(steps, step_ns) / timed.mean_ms(steps, usual_ns))


def _noise(timed: TimedSteps, figure: Sampled) -> float:
    return noise_of(measured(float(figure[0])).within(timed.blocks.interval(figure)))


def noise_of(figure: Figure) -> float:
    """0 where the steps or windows were too few to show any."""
    low, high = figure.interval or (0, 0)
    return (high - low) / (figure.value or 1) / 2 / NORMAL_95
