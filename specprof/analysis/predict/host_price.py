"""What the host costs: its own work, and the time that the GPU waits for its launches."""

from __future__ import annotations

from dataclasses import replace

from specprof.analysis.predict.pricing import NOTICEABLE_SHARE, Measurements, WhatIf
from specprof.analysis.resampling import Sampled


def price_host(m: Measurements) -> WhatIf | str:
    """Kernels that run between the phases are in the budget's `host`, and are left out here."""
    parts_ms, idle_ms, step_ms = m.sampled.parts_ms, m.sampled.idle_ms, m.sampled.step_ms
    is_whole = "host" in parts_ms and "sample" in parts_ms
    # The idle time inside sampling is counted with the whole of that.
    inside_ms = sum((ms for phase, ms in idle_ms.items() if phase != "sample"), 0 * step_ms)
    launch_ms = inside_ms + m.launch_wait_ms()
    if not is_whole and launch_ms[0] <= m.references.host_share * step_ms[0]:
        return "host work and sampling are not measured"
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
    is_bound = bool(m.possibly_launch_bound)
    return replace(price, is_lower_bound=is_bound, is_launch_bound=is_launch_bound)


def _evidence(
    m: Measurements, outside_ms: float | None, inside_ms: Sampled, is_launch_bound: bool
) -> str:
    least_ms, wait_ms = NOTICEABLE_SHARE * m.budget.step_ms, float(m.launch_wait_ms()[0])
    clauses = [] if outside_ms is None else [f"host work and sampling take {m.share(outside_ms)}"]
    if (busy_ms := m.budget.host_busy_ms or 0) >= least_ms:
        estimated = "an estimated " if m.budget.host_busy_estimated_from else ""
        clauses[0] += f", not counting {estimated}{busy_ms:.2f} ms of GPU work between the phases"
    if inside_ms[0] + wait_ms >= least_ms:
        idle = f"inside the phases the GPU idles between kernels for {m.idle_amount(inside_ms[0])}"
        if wait_ms >= least_ms:
            idle += f", and ranks wait {m.idle_amount(wait_ms)} for another's launches"
        if (tracing := m.timed.tracing) and not tracing.origin and tracing.may_inflate_waits:
            idle += ", which tracing may have lengthened"
        clauses.insert(0 if is_launch_bound else 1, idle)
    return "; ".join(clauses)
