"""What the host costs: its own work, and the time that the GPU waits for its launches."""

from __future__ import annotations

from specprof.analysis.predict.pricing import NOTICEABLE_SHARE, WhatIf
from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.figures import in_prose
from specprof.explain.finding import (
    Cause,
    PricedCause,
    WhatIfWords,
    in_compare,
    in_ms,
    of_step,
    share_of_step,
)
from specprof.explain.findings.cpu_contention import waiting_for_a_core
from specprof.model.figure import unless_absent

LARGE_FUNCTION_SHARE = 0.3  # of the host time
FAST_CORE = {Case(place=3): "Give the server's main thread a fast core that nothing else uses."}


def _words(report: Report, price: WhatIf) -> WhatIfWords:
    if price.is_for_want_of_cores:
        wait = waiting_for_a_core(report)
        return WhatIfWords("waiting for a CPU core", "a core whenever it needs one", wait, wait)
    least_ms = NOTICEABLE_SHARE * report.measurements.step_ms
    clauses, what = [_work(report, price, least_ms), _idle(report, price, least_ms)], "host work"
    if price.is_launch_bound:
        clauses, what = clauses[::-1], "idle time, host work"
    share = report.measurements.references.host_share
    assumption = f"{what} and sampling at {share:.0%} of the step"
    evidence = "; ".join(filter(None, clauses))
    if price.is_launch_bound or "work_ms" not in price.basis:
        brief = "the server is launch-bound, so its GPU idles between kernels"
        return WhatIfWords("host work", assumption, brief, evidence)
    brief = f"with sampling, it takes {share_of_step(price.basis['work_ms'], report)}"
    return WhatIfWords("host work", assumption, brief, evidence, first_advice=_function(report))


def _function(report: Report) -> str:
    functions = unless_absent(report.host_functions)
    if functions is None or (top := functions.top[0]).share.value < LARGE_FUNCTION_SHARE:
        return ""
    caller = f", called from {top.caller}" if top.caller else ""
    return (
        f"Speed up {top.name} in {top.file}{caller}: it has {in_prose(top.share, '.0%')} of the "
        "host time."
    )


def _work(report: Report, price: WhatIf, least_ms: float) -> str | None:
    if "work_ms" not in price.basis:
        return None
    clause = f"host work and sampling take {of_step(price.basis['work_ms'], report)}"
    busy_ms = report.budget.host_busy_ms
    if (busy_ms.value or 0) >= least_ms:
        clause += f", not counting {in_ms(busy_ms)} of GPU work between the phases"
    return clause


def _idle(report: Report, price: WhatIf, least_ms: float) -> str | None:
    idle_ms, wait_ms = price.basis["idle_ms"], price.basis["launch_wait_ms"]
    if idle_ms.value + wait_ms.value < least_ms:
        return None
    clause = f"inside the phases the GPU idles between kernels for {in_ms(idle_ms)}"
    if wait_ms.value >= least_ms:
        clause += f", and ranks wait {in_ms(wait_ms)} for another's launches"
    if (tracing := report.seen.timed.tracing) and not tracing.origin and tracing.may_inflate_waits:
        clause += ", which tracing may have lengthened"
    return clause


HOST = PricedCause(
    name="host",
    words=_words,
    advice={
        Case(place=2): (
            "Check requests for costly sampling options: penalties, log probabilities and grammars."
        ),
        **FAST_CORE,
    },
    confirm=in_compare("host and sample time should fall"),
)
# In place of that advice, where most of the gain is idle time.
LAUNCH_BOUND = Cause(
    name="launch-bound",
    advice={
        Case(when=lambda s: not (s.situation.has_full_graphs or s.is_cpu)): (
            "Run the phases that idle as full CUDA graphs, each of which takes one launch."
        ),
        Case(when=lambda s: s.has_model): "Shorten the draft {shorter}, for fewer launches a step.",
        Case(place=4, when=lambda s: s.situation.has_full_graphs): (
            "The phases already run as full graphs, so what is left is the host's time between "
            "their launches."
        ),
        **FAST_CORE,
    },
    confirm=in_compare("draft or verify time should fall while tokens per step stay the same"),
)
