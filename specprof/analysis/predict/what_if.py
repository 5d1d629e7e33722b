"""Each cause is priced by one question: what if this part alone were as good as a good one?"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.observe.timed import Timed
from specprof.analysis.predict.forecast import DraftLength
from specprof.analysis.predict.host_price import price_host
from specprof.analysis.predict.pricing import NOTICEABLE_SHARE, Measurements, WhatIf
from specprof.analysis.references import References
from specprof.analysis.resampling import relative

GOOD_DRAFTER_POSITIONS = 3
MOST_TOKENS_FOR_CHEAP_VERIFY = 256  # above this, verifying costs real compute
WIDEST_TOKEN_BYTES = 32 * 1024  # a hidden size of 16,384 in 16 bits
# A generous allowance for the other work of one fused all-reduce: a small kernel's time, and some
# twenty passes over the message in the memory of the GPUs on which engines fuse.
FUSED_WORK_US, FUSED_WORK_GB_PER_S = 10.0, 100.0
MOST_ALLOWED_SLOWDOWN = 1.2  # steps that tracing slowed by more say little of the others' waiting
OPEN_RANGE = 1.02  # between the ends of a range that counts as one figure
CAUSES = (
    "proposer",
    "interconnect",
    "rank-skew",
    "draft-cost",
    "verify-cost",
    "host",
    "draft-length",
)
SPECULATION_CAUSES = ("proposer", "draft-cost", "verify-cost", "draft-length")
TRACED_CAUSES = ("interconnect", "rank-skew", "draft-cost", "verify-cost", "host")


def price_causes(measurements: Measurements) -> dict[str, WhatIf | str]:
    """Each cause's price, or why it has none."""
    prices = {
        cause: "speculation is off"
        if cause in SPECULATION_CAUSES and not measurements.acceptance.speculating
        else PRICERS[cause](measurements)
        for cause in CAUSES
    }
    ends = [replace(measurements, timed=each) for each in measurements.timed.at_other_growths()]
    for cause in TRACED_CAUSES:
        if isinstance(price := prices[cause], WhatIf):
            others = (PRICERS[cause](end) for end in ends)
            prices[cause] = price.spanning(*(each for each in others if isinstance(each, WhatIf)))
    return prices


def price_proposer(acceptance: Acceptance, references: References) -> WhatIf | str:
    """From the counts alone, as if the step time stayed the same."""
    today, depth = acceptance.tokens_per_step, acceptance.draft_depth or acceptance.least_depth
    if not acceptance.is_measured:
        return "it needs the counts of drafted and accepted tokens"
    evidence = f"{today or 0:.2f} tokens a step"
    if today is None and acceptance.accept_length is not None:
        today = acceptance.accept_length  # steps without a draft can only lower it
        evidence = f"at most {today:.2f} tokens a step"
    elif today is None and acceptance.drafted:
        return "it needs the number of drafts or of steps"
    if today is None or depth is None or today <= 0:
        return "no draft was seen; record for longer"
    positions = min(depth, GOOD_DRAFTER_POSITIONS)
    good = sum(references.acceptance**position for position in range(positions + 1))
    if acceptance.coverage is not None:
        evidence += f", with a real draft in {acceptance.coverage:.0%} of steps"
    may_be_deeper = acceptance.draft_depth is None and depth < GOOD_DRAFTER_POSITIONS
    is_bound = may_be_deeper or acceptance.tokens_per_step is None
    assumption = f"a drafter at {good:.2f} tokens a step"
    return WhatIf(max(good / today, 1.0), None, assumption, evidence, is_lower_bound=is_bound)


def _proposer(m: Measurements) -> WhatIf | str:
    by_counts = price_proposer(m.acceptance, m.references)
    if isinstance(by_counts, str):
        return by_counts
    assumption, evidence = by_counts.assumption, by_counts.evidence
    if by_counts.gain == 1:
        return replace(m.priced(1.0, assumption, evidence), is_lower_bound=by_counts.is_lower_bound)
    steps, (new_step_ms, is_known) = m.timed.steps, m.drafted_step_ms
    if not is_known:
        assumption += " and today's step time"
    accepted, request_steps = (
        m.timed.blocks.over(steps["step"], steps[name]) for name in ("accepted", "request_steps")
    )
    noise = relative(1 + accepted / np.maximum(request_steps, 1e-9))
    price = m.priced(by_counts.gain / noise * m.sampled.step_ms / new_step_ms, assumption, evidence)
    return replace(price, is_lower_bound=by_counts.is_lower_bound)


def _interconnect(m: Measurements) -> WhatIf | str:
    price = _known_collectives(m)
    if isinstance(price, str) or not m.budget.has_unknown_collectives:
        return price
    if price.is_upper_bound:  # of only a part, so it bounds nothing
        return "some collectives seem to be of no known family"
    return replace(price, is_lower_bound=True)


def _known_collectives(m: Measurements) -> WhatIf | str:
    transfer_ms, sums = m.budget.parts_ms["transfer"], m.timed.collective_sums
    if transfer_ms is None:
        return "collectives are not measured"
    latency_us, gb_per_s = m.references.link_latency_us, m.references.link_gb_per_s
    sizes_bytes = message_sizes_bytes(m.timed)
    good_ns = sums["calls"] * (latency_us * 1000 + sizes_bytes.fillna(0) / gb_per_s)
    calls = float(sums["calls"].sum()) / m.budget.steps
    evidence = f"transfer takes {m.share(transfer_ms, 'transfer')}, in {calls:.0f} collectives"
    if "bytes_derived" in sums and sums["bytes_derived"].any():
        evidence += " whose sizes are derived from the tokens in a step"
    elif sums["bytes"].hasnans:
        evidence += " whose sizes are not all measured"
    assumption = f"a link of {latency_us:g} µs and {gb_per_s:g} GB/s"
    slow_ns = np.maximum(sums["transfer_ns"] - good_ns, 0)
    saved_ms = m.timed.mean_ms(sums, slow_ns)
    is_bound = m.budget.ranks_are_missing or sizes_bytes.hasnans
    if is_bound or not m.budget.has_fused_kernels:
        return m.saving(saved_ms, assumption, evidence, is_bound)
    fused_ms = m.timed.mean_ms(sums, np.minimum(fused_work_ns(m.timed), slow_ns))
    doubt = f"the gain allows {fused_ms[0]:.2f} ms for the work that is fused into them"
    return m.saving_despite(saved_ms, fused_ms, assumption, evidence, doubt)


def fused_work_ns(timed: Timed) -> pd.Series:
    """For each row of the sums, the most that can be a fused kernel's other work."""
    sums, sizes_bytes = timed.collective_sums, message_sizes_bytes(timed).fillna(0)
    call_ns = FUSED_WORK_US * 1000 + sizes_bytes / FUSED_WORK_GB_PER_S
    return (sums["calls"] * call_ns).where(sums["is_fused"] == 1, 0)


def message_sizes_bytes(timed: Timed) -> pd.Series:
    """A kernel seldom says. Assuming a wide model then errs towards a smaller gain."""
    sums = timed.collective_sums
    if not sums["bytes"].hasnans:
        return sums["bytes"].astype(float)
    tokens = sums["step"].map(timed.steps.set_index("step")["tokens"].astype(float))
    return sums["bytes"].astype(float).fillna(tokens * WIDEST_TOKEN_BYTES)


def _rank_skew(m: Measurements) -> WhatIf | str:
    wait_ms = m.budget.parts_ms["rank_wait"]
    if m.budget.waits_for_replicas:
        return "waiting for other replicas is not told from transfer"
    if m.timed.is_profiled and m.budget.ranks_are_missing:
        return "it needs the trace of every rank"
    if wait_ms is None:
        return "collectives are not measured"
    evidence = f"ranks wait for each other for {m.share(wait_ms, 'rank_wait')}"
    launch_ms = m.launch_wait_ms()
    if launch_ms[0] >= NOTICEABLE_SHARE * m.budget.step_ms:
        evidence += f"; {launch_ms[0]:.2f} ms of that is for launch gaps, and priced under host"
    saved_ms = m.sampled.parts_ms["rank_wait"] - launch_ms
    assumption, is_bound = "ranks that never wait for each other", m.budget.rank_wait_is_upper_bound
    slowdown = m.timed.tracing.slowdown if m.timed.tracing else None
    if not is_bound or slowdown is None or slowdown > MOST_ALLOWED_SLOWDOWN:
        return m.saving(saved_ms, assumption, evidence, is_bound)
    added_ms = (slowdown - 1) * m.sampled.step_ms
    doubt = f"the gain allows for the {added_ms[0]:.2f} ms that tracing added to a step"
    return m.saving_despite(saved_ms, added_ms, assumption, evidence, doubt)


def _draft_cost(m: Measurements) -> WhatIf | str:
    draft_ms, verify_ms = m.budget.phase_ms["draft"], m.budget.phase_ms["verify"]
    if draft_ms is None or (verify_ms is None and m.timed.windows is None):
        return "drafting and verifying are not both measured"
    if not m.acceptance.is_measured:
        return "it needs the counts of drafted and accepted tokens"
    depth = m.acceptance.draft_depth or _mean_draft_length(m.acceptance)
    share = max(m.references.draft_share * depth, m.references.draft_floor)
    assumption = f"drafting at {share:.0%} of the verify time"
    evidence = f"drafting takes {m.share(draft_ms)}"
    if m.budget.catch_up_ms is not None:
        evidence += f", with {m.budget.catch_up_ms:.2f} ms of catch-up"
    # A log may time drafting alone. Verifying is then at most the rest of the step.
    drafting_ms = m.sampled.phase_ms["draft"]
    saved_ms = drafting_ms - share * m.sampled.phase_ms.get(
        "verify", m.sampled.step_ms - drafting_ms
    )
    saved_ms = saved_ms - m.sampled.idle_ms.get("draft", 0) - m.launch_wait_ms("draft")
    price = m.saving(saved_ms, assumption, evidence + m.doubt("draft") + m.without_idle("draft"))
    return replace(price, is_lower_bound=verify_ms is None)


def _mean_draft_length(acceptance: Acceptance) -> int:
    return math.ceil((acceptance.drafted or 0) / (acceptance.drafts or math.inf))


def _verify_cost(m: Measurements) -> WhatIf | str:
    verify_ms = m.budget.parts_ms["verify"]
    if (
        verify_ms is None
        or m.budget.parts_ms["rank_wait"] is None
        or m.budget.has_unknown_collectives
    ):
        return "verifying is not measured apart from its collectives"
    if not m.acceptance.is_measured:
        return "it needs the counts of drafted and accepted tokens"
    if m.baseline is None or m.baseline.without_collectives_ms is None:
        return "it needs a plain step's time without its collectives; add --baseline RECORDING"
    if m.budget.tokens is None or m.budget.tokens > MOST_TOKENS_FOR_CHEAP_VERIFY:
        return f"it is not priced above {MOST_TOKENS_FOR_CHEAP_VERIFY} tokens a step"
    plain_ms, ratio = m.baseline.without_collectives_ms, m.references.verify_ratio
    return m.saving(
        m.sampled.parts_ms["verify"] - m.sampled.idle_ms.get("verify", 0) - ratio * plain_ms,
        f"verifying at {ratio:g} times a plain step",
        f"verifying takes {m.amount(verify_ms, 'verify')}, and a plain step {plain_ms:.2f} ms"
        + m.doubt("verify")
        + m.without_idle("verify"),
    )


def best_draft_length(lengths: list[DraftLength]) -> DraftLength:
    """The one that is fastest under the least favourable step cost. Today's wins a tie."""
    return max(reversed(lengths), key=lambda length: round(length.tokens_per_s_range[0], 6))


def _draft_length(m: Measurements) -> WhatIf | str:
    if m.timed.windows is not None:
        return "it needs single steps, which `specprof attach --pid` records"
    if m.acceptance.accepted is None:
        return "it needs the counts of drafted and accepted tokens"
    if not m.draft_lengths:
        return "too few steps with a draft were seen; record for longer"
    best, today = best_draft_length(m.draft_lengths), m.draft_lengths[-1]
    evidence = (
        f"a draft of {best.k} would give an estimated {best.tokens_per_step:.2f} tokens in "
        f"{best.step_ms:.2f} ms, and that of {today.k} gives {today.tokens_per_step:.2f} in "
        f"{today.step_ms:.2f} ms"
    )
    if best is today:
        evidence = f"no draft shorter than {today.k} is sure to be faster"
    sure = best.tokens_per_s_range[0] / today.tokens_per_s
    hopeful = max(m.draft_lengths, key=lambda length: length.tokens_per_s_range[1])
    possible = hopeful.tokens_per_s_range[1] / today.tokens_per_s
    intervals = [length.tokens_per_s_interval for length in m.draft_lengths]
    assumption = f"a draft length of {best.k}"
    if best is today and possible > OPEN_RANGE:
        assumption = f"today's draft length; {hopeful.k} might be better"
    price = m.priced(sure, assumption, evidence)
    if best.tokens_per_s_interval is not None:
        ends = best.tokens_per_s_interval[0], max(each[1] for each in intervals if each)
        low, high = (max(end / today.tokens_per_s, 1.0) for end in ends)
        price = replace(price, interval=(low, high))
    return replace(price, is_lower_bound=possible > OPEN_RANGE * sure)


PRICERS: dict[str, Callable[[Measurements], WhatIf | str]] = {
    "proposer": _proposer,
    "interconnect": _interconnect,
    "rank-skew": _rank_skew,
    "draft-cost": _draft_cost,
    "verify-cost": _verify_cost,
    "host": price_host,
    "draft-length": _draft_length,
}
