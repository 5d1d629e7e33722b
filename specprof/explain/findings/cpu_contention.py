"""The server's threads were ready to run, and had no core."""

from __future__ import annotations

from specprof.analysis.diagnose.faults import Fault
from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.figures import by_estimate
from specprof.explain.finding import Symptom, in_compare
from specprof.model.figure import Absent


def waiting_for_a_core(report: Report) -> str:
    cpu = report.cpu
    if isinstance(cpu, Absent):
        return ""
    who = "the scheduler" if cpu.rank is None else f"rank {cpu.rank}"
    clause = (
        f"{who if (report.facts.ranks or 1) > 1 else 'the server'} ran for {cpu.ran_s.value:.1f} s "
        f"and waited {cpu.waited_s.value:.1f} s, which is {cpu.waited_share.value:.0%} of the time"
    )
    return by_estimate(clause, cpu.waited_share)


def _evidence(report: Report) -> str | None:
    return waiting_for_a_core(report) if Fault.CPU_CONTENTION in report.verdict.faults else None


CPU_CONTENTION = Symptom(
    name="cpu-contention",
    place=42,
    evidence=_evidence,
    advice={
        Case(): "Raise the container's CPU limit {cpu_limit} cores, or remove it.",
        Case(when=lambda s: s.situation.allowed_cores == 1): (
            "Give the server more cores than its present 1, and keep other work off them."
        ),
        Case(): "Keep other work off the server's {allowed_cores} cores, or give it more of them.",
        Case(): "Keep other work off the server's cores, or give it more of them.",
        Case(place=3): "A faster link would not end the wait.",
    },
    confirm=in_compare("the step time should fall"),
)
