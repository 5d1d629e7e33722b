"""The dashboard of a recording that is being made."""

from __future__ import annotations

import signal
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from textual.binding import Binding, BindingType

from specprof.collectors.collector import State
from specprof.commands.live import Stop
from specprof.commands.options import Judge
from specprof.commands.recorder import Recorder
from specprof.recording.reader import Recording
from specprof.tui.live import LiveDashboard
from specprof.tui.terminal import forgiving_terminal

LIVE_WINDOW_STEPS = 2000  # so that a refresh costs the same after an hour as after a minute


class RunDashboard(LiveDashboard):
    """The terminal sends no signal for Ctrl-C while the dashboard reads its keys."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "quit", "Quit, and leave the server running"),
        Binding("ctrl+c", "interrupt", "Stop the server too", priority=True),
    ]

    def action_interrupt(self) -> None:
        signal.raise_signal(signal.SIGINT)


def show(
    recorder: Recorder,
    path: Path,
    judge: Judge,
    stop: Stop,
    may_linger: bool,
    tend_command: Callable[[], None] | None,
) -> None:
    def is_over() -> bool:
        if tend_command is not None:
            tend_command()
        # When the server has gone, its last figures stay on the screen.
        stays = may_linger and recorder.attachment.state is State.SERVER_GONE
        return stop.requested or not (recorder.is_alive() or stays)

    with forgiving_terminal():
        (LiveDashboard if tend_command is None else RunDashboard)(
            recorder.burst,
            lambda: judge.leniently(Recording(path, LIVE_WINDOW_STEPS)),
            status=lambda: recorder.status,
            is_over=is_over,
        ).run()
