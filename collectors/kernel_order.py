"""The user's wish for a burst or for continuous kernels, and the word on how it is going."""

from __future__ import annotations

from dataclasses import dataclass

DEFAULT_STEPS, MOST_STEPS = 20, 200
CONTINUOUS = "continuous"
RISKS = (
    "A burst runs torch's profiler inside the server. It stalls every request for a moment, up "
    "to seconds, as it starts and as it stops. Steps can stay slower until the server restarts. "
    "In rare set-ups it can hang or crash the server. A second burst in the same process can "
    "lose kernels."
)
CONTINUOUS_RISKS = (
    "Continuous tracing has not yet run on a GPU; try `specprof doctor --self-test` first. It "
    "switches the server's CUPTI on for a few steps at a time, to take 1% of the throughput. The "
    "first window may stall every request. A fault in CUPTI can slow, hang or crash the server."
)


@dataclass
class KernelOrder:
    """Shared by the command, which sets `steps` or `is_continuous`, and the collector.

    The collector clears them when it is over.
    """

    steps: int = 0  # of a burst
    is_continuous: bool = False
    status: str = ""
    is_spent: bool = False  # kernels have been traced, which happens once an attach
    may_be_continuous: bool = False  # the collector has probes, and has not tried yet

    @property
    def is_open(self) -> bool:
        return bool(self.steps) or self.is_continuous

    @property
    def can_be_given(self) -> bool:
        return not (self.is_open or self.is_spent)
