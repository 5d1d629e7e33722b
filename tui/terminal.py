"""Running in a terminal: one that may close, as when ssh drops, and whose keys must not lag."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

SWITCH_INTERVAL_S = 0.0005


class _Forgiving:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._stream.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()


@contextmanager
def forgiving_terminal() -> Iterator[None]:
    """A failed write ends Textual's writer thread, and the app then waits on its queue for ever."""
    screen = sys.__stderr__  # where Textual draws
    vars(sys)["__stderr__"] = _Forgiving(screen)
    try:
        with suppress(OSError):
            yield
    finally:
        vars(sys)["__stderr__"] = screen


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
