"""A user's prompts and completions as tokens, for `specprof replay`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int32]


@dataclass(frozen=True)
class Traffic:
    """Sequences of tokens, end to end. A conversation is one sequence with several completions."""

    tokens: Ints
    sequence_ends: Ints
    completion_starts: Ints
    completion_ends: Ints

    @property
    def requests(self) -> int:
        return len(self.completion_starts)

    @property
    def completion_tokens(self) -> int:
        return int((self.completion_ends - self.completion_starts).sum())
