"""What the host costs: its own work, and the time that the GPU waits for its launches."""

from __future__ import annotations

from dataclasses import replace

from specprof.analysis.predict.pricing import NOTICEABLE_SHARE, Measurements, WhatIf, amount
from specprof.analysis.resampling import Sampled
from specprof.model.figure import Absent, Known, derived
from specprof.model.reasons import Why


def price_host(m: Measurements) -> WhatIf | Absent:
    """Kernels that run between the phases are in the budget's `host`, and are left out here."""
    parts_ms, idle_ms, step_ms = m.sampled.parts_ms, m.sampled.idle_ms, m.sampled.step_ms
    is_whole = "host" in parts_ms and "sample" in parts_ms
    # The idle time inside sampling is counted with the whole of that.
    inside_ms = sum((ms for phase, ms in idle_ms.items() if phase != "sample"), 0 * step_ms)
    launch_ms = inside_ms + m.launch_wait_ms()
    if not is_whole and launch_ms[0] <= m.references.host_share * step_ms[0]:
        return Absent(Why.NEEDS_HOST_TIME())
    busy_ms = 0 * step_ms if m.sampled.host_busy_ms is None else m.sampled.host_busy_ms
    outside_ms = parts_ms["host"] - busy_ms + parts_ms["sample"] if is_whole else 0 * step_ms
    share, is_launch_bound = m.references.host_share, bool(launch_ms[0] > outside_ms[0])
    good_step_ms = (step_ms - outside_ms - launch_ms) / (1 - share)
    what = "idle time, host work and sampling" if is_launch_bound else "host work and sampling"
    price = m.saving(
        step_ms - good_step_ms,
        f"{what} at {share:.0%} of the step",
        _evidence(m, float(outside_ms[0]) if is_whole else None, inside_ms, is_launch_bound),
    )
    return replace(price.at_least(bool(m.possibly_launch_bound)), is_launch_bound=is_launch_bound)


def _evidence(
    m: Measurements, outside_ms: float | None, inside_ms: Sampled, is_launch_bound: bool
) -> str:
    budget, least_ms, clauses = m.budget, NOTICEABLE_SHARE * m.step_ms, []
    host_ms, sample_ms = budget.parts_ms["host"], budget.parts_ms["sample"]
    if outside_ms is not None and isinstance(host_ms, Known) and isinstance(sample_ms, Known):
        share = m.share(derived(outside_ms, host_ms, sample_ms))
        clauses.append(f"host work and sampling take {share}")
    if (budget.host_busy_ms.value or 0) >= least_ms:
        clauses[0] += f", not counting {amount(budget.host_busy_ms)} of GPU work between the phases"
    idle_ms, wait_ms = (
        derived(float(ms[0]), *budget.idle_ms.values()) for ms in (inside_ms, m.launch_wait_ms())
    )
    if idle_ms.value + wait_ms.value >= least_ms:
        idle = f"inside the phases the GPU idles between kernels for {amount(idle_ms)}"
        if wait_ms.value >= least_ms:
            idle += f", and ranks wait {amount(wait_ms)} for another's launches"
        if (tracing := m.timed.tracing) and not tracing.origin and tracing.may_inflate_waits:
            idle += ", which tracing may have lengthened"
        clauses.insert(0 if is_launch_bound else 1, idle)
    return "; ".join(clauses)
