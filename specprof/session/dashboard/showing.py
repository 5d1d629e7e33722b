"""Running the dashboard in this terminal, on saved data or on a recording that is being made."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from specprof.model.commands import TakesCommands
from specprof.model.state import State
from specprof.session.console import has_terminal
from specprof.session.dashboard.feed import RecordingFeed
from specprof.session.signals import stop_signals
from specprof.tui.app import Dashboard
from specprof.tui.live import LaunchDashboard, LiveDashboard
from specprof.tui.terminal import prompt_keys


def show_saved(feed: RecordingFeed, title: str) -> None:
    with stop_signals() as stop:  # a signal must not leave a temporary recording behind
        _run(Dashboard(feed, lambda: title, lambda: stop.is_requested() or not has_terminal()))


def show_live(
    collector: TakesCommands,
    feed: RecordingFeed,
    title: Callable[[], str],
    state: Callable[[], State],
    is_over: Callable[[], bool],
    is_launch: bool,
) -> None:
    kind = LaunchDashboard if is_launch else LiveDashboard
    _run(kind(collector, feed, title, lambda: is_over() or not has_terminal(), state))


def _run(dashboard: Dashboard) -> None:
    with suppress(OSError), prompt_keys():  # the error is that of a terminal that has hung up
        dashboard.run(mouse=False)
