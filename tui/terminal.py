"""Running in a terminal, whose keys must not lag."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

SWITCH_INTERVAL_S = 0.0005


@contextmanager
def prompt_keys() -> Iterator[None]:
    """A key passes through three threads, and at each step waits for the analysis to yield.

    A full collection of all that was imported would also take longer than a key press.
    """
    usual_s = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(usual_s)
