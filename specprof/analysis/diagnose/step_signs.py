"""Patterns in the steps that say why they are slow or few. Each gives its evidence."""

from __future__ import annotations

from specprof.analysis.diagnose.draft_signs import Signs
from specprof.analysis.diagnose.verdict import steps_with_tokens, too_few
from specprof.analysis.measure.breakdown import Breakdown
from specprof.analysis.measure.budget import Budget
from specprof.analysis.observe.graphs import EAGER_SHARE, graph_modes
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import TimedSteps
from specprof.analysis.predict.forecast import FEWEST_STEPS
from specprof.explain.figures import PROSE, shown
from specprof.model.facts import Facts
from specprof.model.figure import Absent, derived

DRAFTER_COLLECTIVES_SHARE = 0.05  # of the step
FULL_CACHE_PERMILLE = 800  # schedulers keep some room for the running requests to grow
PRESSED_SHARE = 0.2  # of the decode steps
FEWEST_REQUESTS = 3
WIDE_INTERVAL = 0.3  # of tok/s, from end to end
STEADY_BATCH = 0.25  # its standard deviation, as a share of its mean


def step_signs(timed: TimedSteps, budget: Budget, plain: TimedSteps | None, facts: Facts) -> Signs:
    """`plain` is the baseline recording's steps."""
    yield from _lost_graphs(timed, plain, facts)
    yield from _drafter_collectives(timed, budget)
    yield from _kv_pressure(timed, plain)


def too_little_data(
    seen: Observations, budget: Budget, breakdown: Breakdown | None, drafts: bool
) -> Signs:
    steps, batches, rate = steps_with_tokens(budget), seen.timed.steps["batch"], budget.tokens_per_s
    evidence = []
    if steps < FEWEST_STEPS and seen.source.has_single_steps:
        evidence.append(too_few(steps))
    elif steps < FEWEST_STEPS and budget.steps:  # the counts of other windows may give a verdict
        evidence.append(f"the step time rests on fewer than {FEWEST_STEPS} decode steps")
    elif rate.value and (ends := rate.interval):
        # tok/s follows a changing load, however long the recording is.
        is_steady = batches.std() < STEADY_BATCH * batches.mean()
        if is_steady and ends[1] - ends[0] > WIDE_INTERVAL * rate.value:
            evidence.append(f"tok/s is only known to lie between {ends[0]:.1f} and {ends[1]:.1f}")
        if drafts and breakdown is not None and breakdown.requests < FEWEST_REQUESTS:
            requests = "one request" if breakdown.requests == 1 else "two requests"
            evidence.append(f"acceptance varies with the prompt, and this is that of {requests}")
    if evidence:
        yield "too-little-data", "; ".join(evidence)


def _lost_graphs(timed: TimedSteps, plain: TimedSteps | None, facts: Facts) -> Signs:
    modes, steps = graph_modes(timed), timed.steps
    plain_modes = graph_modes(plain) if plain else None
    lost = {mode: share for mode, share in (modes or {}).items() if mode != "full"}
    if modes is None or sum(lost.values()) <= EAGER_SHARE:
        return
    if plain_modes is None:
        had_graphs = bool(_graph_level(modes))
    else:
        had_graphs = _graph_level(plain_modes) - _graph_level(modes) >= EAGER_SHARE
    # On CUDA any server could have full graphs. Elsewhere only their loss to speculation counts.
    if facts.device != "cuda" and not (had_graphs and steps["drafts"].sum()):
        return
    shares = " and ".join(f"{share:.0%} {mode}" for mode, share in lost.items())
    evidence = f"decode steps ran without a full graph: {shares}"
    is_full = steps["graph_mode"] == "full"
    others = steps[~is_full & steps["graph_mode"].notna()]
    if is_full.any():
        full = steps[is_full]
        if others["batch"].min() > full["batch"].max():
            evidence += f", all of them at batches of {others['batch'].min():.0f} or more"
        evidence += (
            f"; they take {others['step_ns'].mean() / 1e6:.2f} ms, and the others "
            f"{full['step_ns'].mean() / 1e6:.2f} ms"
        )
    if plain_modes is not None:
        shares = " and ".join(f"{share:.0%} {mode}" for mode, share in plain_modes.items())
        evidence += f"; the baseline ran {shares}"
    yield "lost-graphs", evidence


def _graph_level(modes: dict[str, float]) -> float:
    return 2 * modes.get("full", 0) + modes.get("piecewise", 0)


def _drafter_collectives(timed: TimedSteps, budget: Budget) -> Signs:
    all_ms, step_ms = budget.parts_ms["transfer"], budget.step_ms.value
    if isinstance(all_ms, Absent) or step_ms is None:
        return
    sums = timed.collective_sums[timed.collective_sums["phase"].isin(["draft", "catch_up"])]
    # Waiting there may be for a rank that verified late.
    transfer_ms = float(sums["transfer_ns"].sum()) / budget.steps / 1e6
    if transfer_ms >= DRAFTER_COLLECTIVES_SHARE * step_ms:
        transfer = shown(derived(transfer_ms, all_ms), ".2f", " ms", PROSE)
        yield (
            "drafter-collectives",
            (
                f"drafting makes {sums['calls'].sum() / budget.steps:.0f} collectives a step, "
                f"whose transfer takes {transfer} of {step_ms:.2f} ms"
            ),
        )


def _kv_pressure(timed: TimedSteps, plain: TimedSteps | None) -> Signs:
    steps = timed.steps
    pressed = steps[
        ((steps["kv_permille"] >= FULL_CACHE_PERMILLE) & (steps["waiting"] > 0)).fillna(False)
    ]
    if len(pressed) < PRESSED_SHARE * len(steps):
        return
    evidence = (
        f"in {len(pressed) / len(steps):.0%} of decode steps the KV cache was "
        f"{pressed['kv_permille'].mean() / 1000:.0%} full, with {pressed['batch'].mean():.1f} "
        f"requests running and {pressed['waiting'].mean():.1f} waiting"
    )
    if plain is not None and plain.steps["waiting"].notna().any():
        running, waiting = (plain.steps[name].mean() for name in ("batch", "waiting"))
        evidence += f"; the baseline had {running:.1f} running and {waiting:.1f} waiting"
    yield "kv-pressure", evidence
