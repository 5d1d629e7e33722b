"""What a file for `--adapter` imports. docs/reference/adapters.md is the reference.

This module travels into the server with the probe, so the server needs no specprof.
"""

from specprof.collectors.probe.declare import (
    Absent,
    Signature,
    Timed,
    Watch,
    allowed_settings,
    self_of_running,
)
from specprof.collectors.probe.user_adapter.steps import Collectives, Idle, Step
from specprof.records import Part, Phase

__all__ = [
    "Absent",
    "Collectives",
    "Idle",
    "Part",
    "Phase",
    "Signature",
    "Step",
    "Timed",
    "Watch",
    "allowed_settings",
    "self_of_running",
]
