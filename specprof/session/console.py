"""What the user is told meanwhile: lines, and the progress of work that turns out to be long."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

QUIET_S, REDRAW_S = 1.0, 0.1
LINE_INTERVAL_S = 5.0  # without a terminal

Advance = Callable[[float, float | None], None]  # how much is done, of a total if that is known

_is_silent = ContextVar("is_silent", default=False)


@contextmanager
def silence() -> Iterator[None]:
    """No line and no bar from this thread, as inside someone else's program."""
    token = _is_silent.set(True)
    try:
        yield
    finally:
        _is_silent.reset(token)


def say(line: str, to_stdout: bool = False) -> None:
    if _is_silent.get():
        return
    stream = sys.stdout if to_stdout else sys.stderr
    stream.write(f"{line}\n")  # in one piece, so that no other thread's line comes between
    stream.flush()


def has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1) and os.isatty(2)


@contextmanager
def progress(doing: str) -> Iterator[Advance]:
    """On a terminal, a bar that goes away. Elsewhere, a line now and then as the work advances."""
    if _is_silent.get() or not sys.stderr.isatty():
        yield _Lines(doing).advance
        return
    bar = _Bar(doing)
    bar.start()
    try:
        yield bar.advance
    finally:
        bar.is_done.set()
        bar.join()


class _Lines:
    def __init__(self, doing: str) -> None:
        self._doing, self._next_at = doing, time.monotonic() + LINE_INTERVAL_S

    def advance(self, done: float, total: float | None) -> None:
        if time.monotonic() >= self._next_at:
            share = f": {done / total:.0%}" if total else ""
            say(self._doing + share)
            self._next_at = time.monotonic() + LINE_INTERVAL_S


class _Bar(threading.Thread):
    """It moves also while the work cannot say how far it is."""

    def __init__(self, doing: str) -> None:
        super().__init__(daemon=True)
        self.is_done, self._doing = threading.Event(), doing
        self._state: tuple[float, float | None] = (0, None)

    def advance(self, done: float, total: float | None) -> None:
        self._state = (done, total)

    def run(self) -> None:
        if self.is_done.wait(QUIET_S):
            return
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(escape(self._doing), total=None)
            while not self.is_done.wait(REDRAW_S):
                bar.update(task, completed=self._state[0], total=self._state[1])
