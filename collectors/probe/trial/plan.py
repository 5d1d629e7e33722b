"""Which draft length each step of a trial gets. Only the scheduler's thread advances it."""

from __future__ import annotations

from time import monotonic

BLOCK_STEPS = 8
LEAD_IN_STEPS = 48  # left alone, so that even a short recording has ordinary steps
SETTLING_STEPS = 2  # the first verifies the old length's drafts, and the second may overlap it

Label = tuple[int, int, int, int, int]  # a step's TRIAL_FIELDS


def arm_lengths(longest: int) -> list[int]:
    return sorted({0, 1, (longest + 1) // 2, longest})


class Plan:
    """Rounds of one block at each length, in shuffled order. Round 0 is a warm-up."""

    def __init__(self, longest: int, rounds: int, seed: int) -> None:
        from random import Random  # an ordinary attach should not bring it into the server

        self.lengths = arm_lengths(longest)
        shuffler, count = Random(seed), len(self.lengths)
        self._blocks = [k for _ in range(1 + rounds) for k in shuffler.sample(self.lengths, count)]
        self._step = -LEAD_IN_STEPS
        self._last_changed = -LEAD_IN_STEPS - SETTLING_STEPS - 1
        self._drafted = [longest] * SETTLING_STEPS  # in the latest steps
        self._is_stopped = False
        self._stepped_at_s = monotonic()

    @property
    def is_complete(self) -> bool:
        return self._step >= len(self._blocks) * BLOCK_STEPS

    @property
    def idle_s(self) -> float:
        """Since its latest step. A trial that has not begun may wait for any length of time."""
        return monotonic() - self._stepped_at_s if self._step > 0 else 0

    def stop(self) -> None:
        self._is_stopped = True

    def next_length(self) -> int | None:
        """None leaves the coming step to the server."""
        if self._is_stopped or self._step < 0 or self.is_complete:
            return None
        return self._blocks[self._step // BLOCK_STEPS]

    def took_step(
        self, was_changed: bool, drafted: int, own_length: int, lacks_graph: bool
    ) -> Label | None:
        """`drafted` is the length that the next step verifies. None for an ordinary step."""
        step, earlier = self._step, self._drafted
        self._step, self._stepped_at_s = step + 1, monotonic()
        self._drafted = [*earlier[1:], drafted]
        if was_changed:
            self._last_changed = step
        elif step > self._last_changed + SETTLING_STEPS:
            return None
        is_settled = was_changed and earlier == [drafted] * SETTLING_STEPS
        round_number = self._last_changed // (BLOCK_STEPS * len(self.lengths))
        return round_number, earlier[-1], own_length, is_settled, is_settled and lacks_graph
