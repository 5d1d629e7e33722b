"""Progress on standard error, for work that turns out to be long."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

QUIET_S = 1.0
LINE_INTERVAL_S = 5.0  # without a terminal

Advance = Callable[[float, float | None], None]  # how much is done, of a total if that is known


@contextmanager
def progress(doing: str) -> Iterator[Advance]:
    """A bar that goes away on a terminal, and a line now and then elsewhere."""
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    next_at = time.monotonic() + (QUIET_S if is_terminal else LINE_INTERVAL_S)
    draw: Advance | None = None

    def advance(done: float, total: float | None) -> None:
        nonlocal draw, next_at
        if time.monotonic() < next_at:
            return
        if is_terminal:
            draw = draw or stack.enter_context(_bar(doing))
            draw(done, total)
        else:
            print(f"{doing}: {done / total:.0%}" if total else doing, file=sys.stderr, flush=True)
            next_at = time.monotonic() + LINE_INTERVAL_S

    with ExitStack() as stack:
        yield advance


@contextmanager
def _bar(doing: str) -> Iterator[Advance]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(doing), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
