"""Each cause is priced by one question: what if this part alone were as good as a good one?"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.measure.parallel.replicas import replica_of
from specprof.analysis.observe.timed import TimedSteps
from specprof.analysis.predict.pricing import Measurements, WhatIf, is_worthwhile
from specprof.analysis.references import ALMOST_NOTHING, References
from specprof.analysis.resampling import relative
from specprof.model.figure import Absent, Bound, Figure, Known, derived, predicted, unless_absent
from specprof.model.reasons import Why

GOOD_DRAFTER_POSITIONS = 3
MOST_TOKENS_FOR_CHEAP_VERIFY = 256  # above this, verifying costs real compute
WIDEST_TOKEN_BYTES = 32 * 1024  # a hidden size of 16,384 in 16 bits
# A generous allowance for the other work of one fused all-reduce: a small kernel's time, and some
# twenty passes over the message in the memory of the GPUs on which engines fuse.
FUSED_WORK_US, FUSED_WORK_GB_PER_S = 10.0, 100.0
MOST_ALLOWED_SLOWDOWN = 1.2  # steps that tracing slowed by more say little of the others' waiting
OPEN_RANGE = 1.02  # between the ends of a range that counts as one figure
SPECULATION_CAUSES = ("proposer", "draft-cost", "verify-cost", "draft-length")
MISTAKEN_FOR_STARVING = ("interconnect", "rank-skew", "verify-cost")
TRACED_CAUSES = ("interconnect", "rank-skew", "draft-cost", "verify-cost", "host")


def price_causes(m: Measurements) -> dict[str, WhatIf | Absent]:
    prices = {cause: _price(cause, m) for cause in CAUSES}
    ends = [replace(m, seen=replace(m.seen, timed=each)) for each in m.timed.at_other_growths()]
    for cause in TRACED_CAUSES:
        if isinstance(price := prices[cause], WhatIf):
            others = (PRICERS[cause](end) for end in ends)
            prices[cause] = price.spanning(*(each for each in others if isinstance(each, WhatIf)))
    return _despite_starving(prices, m) if m.starved_share and m.budget.steps else prices


def _despite_starving(
    prices: dict[str, WhatIf | Absent], m: Measurements
) -> dict[str, WhatIf | Absent]:
    """The wait for a core is the host's. It could be all of what looks like another cause."""
    changed: dict[str, WhatIf | Absent] = {}
    for cause in MISTAKEN_FOR_STARVING:
        if isinstance(price := prices[cause], WhatIf) and is_worthwhile(price):
            sure = m.priced(1 / (1 / price.gain.value + m.starved_share), price.gain.bound)
            sure = replace(sure, basis=price.basis).spanning(price)
            sure = sure.at_least(price.gain.bound is not Bound.AT_MOST)
            changed[cause] = sure if is_worthwhile(sure) else Absent(Why.WAITED_FOR_A_CORE())
    # A GPU can work on while its thread waits, so there the host's own price stands.
    with_cores, host = m.saving(m.starved_share * m.sampled.step_ms), prices["host"]
    is_larger = isinstance(host, Absent) or host.gain.value < with_cores.gain.value
    if is_larger and not m.timed.is_on_gpu:
        changed["host"] = replace(with_cores, is_for_want_of_cores=True)
    return prices | changed


def _price(cause: str, m: Measurements) -> WhatIf | Absent:
    untimed = m.seen.lacking("step_ms")
    if not m.budget.steps and m.seen.source.has_single_steps:
        return untimed
    if cause in SPECULATION_CAUSES and not m.acceptance.speculating:
        return Absent(Why.SPECULATION_IS_OFF())
    if cause == "proposer":  # which needs no times
        return _proposer(m.warm)
    price = PRICERS[cause](m) if m.budget.steps else untimed
    # A source that cannot time the parts has one reason for all that they would price.
    return m.seen.lacking("what_if", price) if isinstance(price, Absent) else price


def _proposer_by_counts(m: Measurements) -> WhatIf | Absent:
    """As if the step time stayed the same."""
    acceptance = m.acceptance
    today = m.warm_up.warm_tokens_per_step if m.warm_up else acceptance.tokens_per_step
    depth = m.least_depth
    if not acceptance.is_measured:
        return Absent(Why.NEEDS_COUNTS())
    if isinstance(today, Absent) and isinstance(acceptance.accept_length, Known):
        today = acceptance.accept_length.bounded(Bound.AT_MOST)  # steps without a draft lower it
    elif isinstance(today, Absent) and acceptance.drafted.value:
        return Absent(Why.NEEDS_DRAFTS_OR_STEPS())
    if isinstance(today, Absent) or not depth or today.value <= 0:
        return Absent(Why.NO_DRAFT())
    positions = min(depth, GOOD_DRAFTER_POSITIONS)
    good = sum(m.references.acceptance**position for position in range(positions + 1))
    may_be_deeper = acceptance.draft_depth is None and depth < GOOD_DRAFTER_POSITIONS
    basis = {"todays_tokens": today, "good_tokens": predicted(good)}
    price = WhatIf(predicted(max(good / today.value, 1.0)), m.budget.tokens_per_s, basis)
    return price.at_least(may_be_deeper or today.bound is Bound.AT_MOST)


def _proposer(m: Measurements) -> WhatIf | Absent:
    by_counts = _proposer_by_counts(m)
    if isinstance(by_counts, Absent) or not m.budget.steps:
        return by_counts
    gain = by_counts.gain
    if gain.value == 1:
        return m.priced(1.0, gain.bound).based_on(**by_counts.basis)

    steps, (new_step_ms, is_known) = m.timed.steps, m.drafted_step_ms
    accepted, request_steps = (
        m.timed.blocks.over(steps["step"], steps[name]) for name in ("accepted", "request_steps")
    )
    noise = relative(1 + accepted / np.maximum(request_steps, 1e-9))
    gains = gain.value / noise * m.sampled.step_ms / new_step_ms
    price = m.priced(gains, gain.bound).based_on(**by_counts.basis)
    if is_known:
        return price
    # More drafts make steps dearer, perhaps by as much as they gain.
    ends = price.gain.interval
    price = replace(price, gain=price.gain.bounded(Bound.AT_MOST).within(ends and (1.0, ends[1])))
    return price.based_on(assumed_step_ms=predicted(m.step_ms))


def _interconnect(m: Measurements) -> WhatIf | Absent:
    price = _known_collectives(m)
    if isinstance(price, Absent) or not m.budget.has_unknown_collectives:
        return price
    if price.gain.bound is Bound.AT_MOST:  # of only a part, so it bounds nothing
        return Absent(Why.UNKNOWN_COLLECTIVES())
    return price.at_least()


def _known_collectives(m: Measurements) -> WhatIf | Absent:
    transfer_ms, sums = m.budget.parts_ms["transfer"], m.timed.collective_sums
    if isinstance(transfer_ms, Absent):
        return Absent(Why.COLLECTIVES_NOT_MEASURED())
    slow_ns = np.maximum(excess_transfer_ns(m.timed, m.references), 0)
    saved_ms = m.timed.mean_ms(sums, slow_ns)
    if m.budget.ranks_are_missing or message_sizes_bytes(m.timed).hasnans:
        return m.saving(saved_ms, Bound.AT_MOST)
    if not m.budget.has_fused_kernels:
        return m.saving(saved_ms)
    fused_ms = m.timed.mean_ms(sums, np.minimum(fused_work_ns(m.timed), slow_ns))
    return m.saving_despite(saved_ms, fused_ms)


def excess_transfer_ns(timed: TimedSteps, link: References) -> pd.Series:
    """For each row of the sums, how much longer it took than it would on that link."""
    sums, sizes_bytes = timed.collective_sums, message_sizes_bytes(timed).fillna(0)
    call_ns = link.link_latency_us * 1000 + sizes_bytes / link.link_gb_per_s
    return sums["transfer_ns"] - sums["calls"] * call_ns


def fused_work_ns(timed: TimedSteps) -> pd.Series:
    """For each row of the sums, the most that can be a fused kernel's other work."""
    sums, sizes_bytes = timed.collective_sums, message_sizes_bytes(timed).fillna(0)
    call_ns = FUSED_WORK_US * 1000 + sizes_bytes / FUSED_WORK_GB_PER_S
    return (sums["calls"] * call_ns).where(sums["is_fused"] == 1, 0)


def message_sizes_bytes(timed: TimedSteps) -> pd.Series:
    """A kernel seldom says. Assuming a wide model then errs towards a smaller gain."""
    sums = timed.collective_sums
    if not sums["bytes"].hasnans:
        return sums["bytes"].astype(float)
    tokens = sums["step"].map(timed.steps.set_index("step")["tokens"].astype(float))
    return sums["bytes"].astype(float).fillna(tokens * WIDEST_TOKEN_BYTES)


def _rank_skew(m: Measurements) -> WhatIf | Absent:
    wait_ms = m.budget.parts_ms["rank_wait"]
    if m.budget.waits_for_replicas:
        return Absent(Why.WAITS_FOR_REPLICAS())
    if m.timed.is_profiled and m.budget.ranks_are_missing:
        return Absent(Why.NEEDS_EVERY_RANK())
    if isinstance(wait_ms, Absent):
        return Absent(Why.COLLECTIVES_NOT_MEASURED())
    launch_ms = m.launch_wait_ms()
    saved_ms = (m.sampled.parts_ms["rank_wait"] - launch_ms) * _lateness_per_wait(m)
    bound = Bound.AT_MOST if wait_ms.bound is Bound.AT_MOST else None
    slowdown = m.timed.tracing.slowdown if m.timed.tracing else None
    if bound is None or slowdown is None or slowdown > MOST_ALLOWED_SLOWDOWN:
        price = m.saving(saved_ms, bound)
    else:
        price = m.saving_despite(saved_ms, (slowdown - 1) * m.sampled.step_ms)
    return price.based_on(launch_wait_ms=derived(float(launch_ms[0]), *m.budget.idle_ms.values()))


def _lateness_per_wait(m: Measurements) -> float:
    """The mean wait counts a rank that is always last as 0, yet all of its lateness could go."""
    lateness_ms = {late.replica: late.wait_ms.value for late in m.ranks.waited_for}
    waits_ms = [
        (replica_of(each.rank, m.seen), each.wait_ms.value or 0)
        for each in unless_absent(m.ranks.link_use.by_rank) or ()
    ]
    saved_ms = sum(lateness_ms.get(replica, ms) for replica, ms in waits_ms)
    return max(saved_ms / sum(ms for _, ms in waits_ms), 1.0) if lateness_ms else 1.0


def _draft_cost(m: Measurements) -> WhatIf | Absent:
    draft_ms, verify_ms = m.budget.phase_ms["draft"], m.budget.phase_ms["verify"]
    lacks_verify = isinstance(verify_ms, Absent)
    if isinstance(draft_ms, Absent) or (lacks_verify and m.seen.source.has_single_steps):
        return Absent(Why.NEEDS_DRAFT_AND_VERIFY())
    if not m.acceptance.is_measured:
        return Absent(Why.NEEDS_COUNTS())
    depth = m.acceptance.draft_depth or _mean_draft_length(m.acceptance)
    share = max(m.references.draft_share * depth, m.references.draft_floor)
    # A log may time drafting alone. Verifying is then at most the rest of the step.
    drafting_ms = m.sampled.phase_ms["draft"]
    rest_ms = m.sampled.step_ms - drafting_ms
    saved_ms = drafting_ms - share * m.sampled.phase_ms.get("verify", rest_ms)
    saved_ms = saved_ms - m.sampled.idle_ms.get("draft", 0) - m.launch_wait_ms("draft")
    return m.saving(saved_ms).at_least(lacks_verify).based_on(good_share=predicted(share))


def _mean_draft_length(acceptance: Acceptance) -> int:
    return math.ceil((acceptance.drafted.value or 0) / (acceptance.drafts.value or math.inf))


def _verify_cost(m: Measurements) -> WhatIf | Absent:
    verify_ms, tokens = m.budget.parts_ms["verify"], m.timed.steps["tokens"]
    lacks_a_part = isinstance(verify_ms + m.budget.parts_ms["rank_wait"], Absent)
    if lacks_a_part or m.budget.has_unknown_collectives:
        return Absent(Why.NEEDS_VERIFY_ALONE())
    if not m.acceptance.is_measured:
        return Absent(Why.NEEDS_COUNTS())
    if isinstance(m.baseline, Absent) or m.baseline.without_collectives_ms is None:
        return Absent(Why.NEEDS_PLAIN_STEP())
    if tokens.hasnans or tokens.mean() > MOST_TOKENS_FOR_CHEAP_VERIFY:
        return Absent(Why.TOO_MANY_TOKENS(MOST_TOKENS_FOR_CHEAP_VERIFY))
    plain_ms, ratio = m.baseline.without_collectives_ms, m.references.verify_ratio
    saved_ms = m.sampled.parts_ms["verify"] - m.sampled.idle_ms.get("verify", 0) - ratio * plain_ms
    return m.saving(saved_ms).based_on(plain_ms=Known(plain_ms, m.baseline.step_ms.estimated_from))


def _host(m: Measurements) -> WhatIf | Absent:
    """Its own work, and the time that the GPU waits for its launches.

    Kernels that run between the phases are in the budget's `host`, and are left out here.
    """
    parts_ms, step_ms, share = m.sampled.parts_ms, m.sampled.step_ms, m.references.host_share
    is_whole = "host" in parts_ms and "sample" in parts_ms
    # The idle time inside sampling is counted with the whole of that.
    idle_ms = sum((ms for phase, ms in m.sampled.idle_ms.items() if phase != "sample"), 0 * step_ms)
    wait_ms = m.launch_wait_ms()
    launch_ms = idle_ms + wait_ms
    if not is_whole and launch_ms[0] <= share * step_ms[0]:
        return Absent(Why.NEEDS_HOST_TIME())
    busy_ms = 0 * step_ms if m.sampled.host_busy_ms is None else m.sampled.host_busy_ms
    work_ms = parts_ms["host"] - busy_ms + parts_ms["sample"] if is_whole else 0 * step_ms
    price = m.saving(step_ms - (step_ms - work_ms - launch_ms) / (1 - share)).based_on(
        idle_ms=derived(float(idle_ms[0]), *m.budget.idle_ms.values()),
        launch_wait_ms=derived(float(wait_ms[0]), *m.budget.idle_ms.values()),
    )
    host, sample = m.budget.parts_ms["host"], m.budget.parts_ms["sample"]
    if is_whole and isinstance(host, Known) and isinstance(sample, Known):
        price = price.based_on(work_ms=derived(float(work_ms[0]), host, sample))
    price = price.at_least(bool(m.possibly_launch_bound))
    return replace(price, is_launch_bound=bool(launch_ms[0] > work_ms[0]))


def _draft_length(m: Measurements) -> WhatIf | Absent:
    """A vague forecast gives only the low end of its range, and so outranks no other cause."""
    lengths = m.draft_lengths
    if isinstance(lengths, Absent):
        return lengths
    if lengths.today.tokens_per_step.value < 1 + ALMOST_NOTHING:
        return Absent(Why.NO_LENGTH_WOULD_PAY())
    sure = max(min(lengths.best.gain.interval or [1.0]), 1.0)
    if sure > 1 and lengths.has_plain_step:
        return WhatIf(lengths.best.gain, m.budget.tokens_per_s)
    possible = max(max(row.gain.interval or [1.0]) for row in lengths.rows)
    price = WhatIf(predicted(sure).within((sure, max(possible, sure))), m.budget.tokens_per_s)
    return price.at_least(possible > OPEN_RANGE * sure)


@dataclass(frozen=True)
class Ceilings:
    """The speed-up over today's plain decoding if one part were perfect."""

    perfect_drafter: Figure  # every step has a whole draft, and all of it is accepted
    free_link: Figure


def find_ceilings(m: Measurements) -> Ceilings:
    baseline = m.baseline if m.acceptance.speculating else Absent(Why.SPECULATION_IS_OFF())
    if isinstance(baseline, Absent):
        return Ceilings(baseline, baseline)
    return Ceilings(_perfect_drafter(m, baseline.break_even), _free_link(m, baseline.speedup))


def _perfect_drafter(m: Measurements, break_even: Figure) -> Figure:
    if isinstance(break_even, Absent):
        return break_even
    if not (m.acceptance.accept_length.value and m.acceptance.draft_depth):
        return Absent(Why.NEEDS_DRAFT_DEPTH())
    warm = m.warm
    with_drafts = break_even.value * float(warm.drafted_step_ms[0][0]) / warm.step_ms
    return predicted((m.acceptance.draft_depth + 1) / with_drafts)


def _free_link(m: Measurements, speedup: Known) -> Figure:
    transfer_ms = m.budget.parts_ms["transfer"]
    if isinstance(transfer_ms, Absent):
        return transfer_ms
    if m.budget.has_unknown_collectives:
        return Absent(Why.UNKNOWN_COLLECTIVES())
    if not transfer_ms.value:
        return Absent(Why.NO_COLLECTIVE())
    left_ms = max(m.step_ms - transfer_ms.value, m.step_ms / 1000)
    return predicted(speedup.value * m.step_ms / left_ms).bounded(transfer_ms.bound)


PRICERS: dict[str, Callable[[Measurements], WhatIf | Absent]] = {
    "proposer": _proposer,
    "interconnect": _interconnect,
    "rank-skew": _rank_skew,
    "draft-cost": _draft_cost,
    "verify-cost": _verify_cost,
    "host": _host,
    "draft-length": _draft_length,
}
CAUSES = tuple(PRICERS)
