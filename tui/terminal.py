"""Surviving a terminal that closes, as when an ssh connection drops."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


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
