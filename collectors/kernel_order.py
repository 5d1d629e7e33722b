"""The user's wish for a kernel burst, and the word on how it is going."""

from __future__ import annotations

from dataclasses import dataclass

DEFAULT_STEPS, MOST_STEPS = 20, 200
RISKS = (
    "A burst runs torch's profiler inside the server. It stalls every request for a moment, up "
    "to seconds, as it starts and as it stops. Steps can stay slower until the server restarts. "
    "A second burst in the same process can lose kernels."
)


@dataclass
class KernelOrder:
    """Shared by the command, which sets `steps`, and the collector, which clears it."""

    steps: int = 0
    status: str = ""
    is_spent: bool = False  # the profiler has run, which it does once an attach

    @property
    def can_be_given(self) -> bool:
        return not (self.steps or self.is_spent)
