"""The dashboard of a recording that is being made."""

from __future__ import annotations

import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from textual.binding import Binding, BindingType

from specprof.model.state import State
from specprof.recording.latest import FIRST_GUESS_ROWS
from specprof.session.analyser import Analyser
from specprof.session.console import has_terminal
from specprof.session.dashboard.feed import RecordingFeed
from specprof.session.live.recorder import Recorder
from specprof.session.signals import Stop
from specprof.tui.live import LiveDashboard
from specprof.tui.terminal import prompt_keys

LIVE_WINDOW_STEPS = FIRST_GUESS_ROWS  # where the search for the window's first step starts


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
    analyser: Analyser,
    stop: Stop,
    may_linger: bool,
    tend_command: Callable[[], None] | None,
) -> None:
    def is_over() -> bool:
        if tend_command is not None:
            tend_command()
        # When the server has gone, its last figures stay on the screen.
        stays = may_linger and recorder.attachment.state is State.SERVER_GONE
        return stop.requested or not has_terminal() or not (recorder.is_alive() or stays)

    def state() -> State:
        return State.ARMED if recorder.status == State.ARMED.value else recorder.attachment.state

    with suppress(OSError), prompt_keys():  # from a terminal that has hung up
        (LiveDashboard if tend_command is None else RunDashboard)(
            recorder.kernels,
            RecordingFeed(path, analyser, path.stem),
            status=lambda: recorder.status,
            is_over=is_over,
            state=state,
        ).run(mouse=False)
