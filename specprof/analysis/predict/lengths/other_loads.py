"""Runs with drafts at a load where only plain decoding ran, estimated from another load's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from specprof.analysis.predict.lengths.run import Run

# Standard errors. Few public sweeps have two loads, so these are on the wide side of them.
OF_MOVED_COST, OF_STEP, OF_TOKENS = 0.4, 0.05, 0.03


def carried(runs: Sequence[Run], batch: float, plain: Run, to_batch: float) -> list[Run]:
    """`runs` start with the plain one at `batch`, and the result with `plain`, at `to_batch`.

    A draft token is taken to cost what one more request does in plain decoding.
    """
    own_plain, *drafting = runs
    more_ms = plain.step_ms - own_plain.step_ms
    more_ms = max(more_ms, 0) if to_batch > batch else min(more_ms, 0)
    found = [plain]
    for run in drafting:
        extra_ms = max(run.step_ms - own_plain.step_ms, 0)
        # What drafts add cannot shrink faster than the batch does.
        new_extra_ms = max(extra_ms + more_ms * run.drafted, extra_ms * min(to_batch / batch, 1))
        step_ms = plain.step_ms + new_extra_ms
        # Up to a fully busy GPU, plain steps hardly grow, and so hide what drafts would cost.
        doubted_ms = max(
            abs(new_extra_ms - extra_ms), extra_ms * abs(math.log(to_batch / batch)) / 4
        )
        step_noise = math.hypot(run.step_noise, OF_STEP, OF_MOVED_COST * doubted_ms / step_ms)
        tokens_noise = math.hypot(run.tokens_noise, OF_TOKENS)
        found.append(
            replace(
                run,
                step_ms=step_ms,
                step_noise=step_noise,
                tokens_noise=tokens_noise,
                drafting_ms=None,
            )
        )
    return found
