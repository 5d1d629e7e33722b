"""What "a good one" means for each part of a step, and how much data a judgement takes."""

from dataclasses import dataclass

WORTHWHILE_GAIN = 1.15
ALMOST_NOTHING = 0.05  # accepted tokens, in a draft or a step
FEWEST_STEPS = 20  # for a forecast, a verdict or a comparison


@dataclass(frozen=True)
class References:
    acceptance: float = 0.7  # at each position
    link_latency_us: float = 10.0  # NVLink
    link_gb_per_s: float = 100.0
    draft_share: float = 0.05  # of the verify phase, for each draft position
    draft_floor: float = 0.15  # of the verify phase, whatever the depth
    verify_ratio: float = 1.25  # to a plain step
    host_share: float = 0.10  # of the step
