"""What the dashboard adds while it is attached: the keys that give commands, which ask first."""

from __future__ import annotations

import signal
from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import Static

from specprof.model.commands import (
    DEFAULT_BURST_STEPS,
    Command,
    ContinuousKernels,
    KernelBurst,
    TakesCommands,
)
from specprof.redaction import plain_text
from specprof.tui.app import Dashboard
from specprof.tui.tabbed_view import ENDED, Surroundings

# What a key gives, and the question that it asks first.
COMMANDS: dict[str, tuple[Command, str]] = {
    "burst": (KernelBurst(), f"Profile the kernels of {DEFAULT_BURST_STEPS} steps?"),
    "continuous": (ContinuousKernels(), "Trace kernels from now on?"),
}


class Question(ModalScreen[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "dismiss(True)", "Go ahead"),
        Binding("n,escape,q", "dismiss(False)", "Cancel"),
    ]
    CSS = """
    Question { align: center middle; background: transparent; }
    #question { width: 68; max-width: 100%; padding: 1 2; border: double ansi_default;
                background: ansi_default; color: ansi_default; }
    """

    def __init__(self, question: str, risks: str) -> None:
        super().__init__()
        self._text = f"{question}\n\n{risks}\n\ny: yes    n: no"

    def compose(self) -> ComposeResult:
        yield Static(self._text, id="question", markup=False)


class LiveDashboard(Dashboard):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(
            "k",
            "give('burst')",
            "Kernel burst",
            tooltip="Time the kernels of a few steps. It asks first",
        ),
        Binding(
            "c",
            "give('continuous')",
            "Continuous",
            tooltip="Time kernels from now on. It asks first",
        ),
    ]

    def __init__(self, collector: TakesCommands, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._collector, self._seen_outcome = collector, ""

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "give":
            command, _ = COMMANDS[str(parameters[0])]
            return self._collector.can_take(command) and self._state() not in ENDED
        return super().check_action(action, parameters)

    def action_give(self, name: str) -> None:
        command, question = COMMANDS[name]

        def answered(is_wanted: bool | None) -> None:
            if is_wanted:
                self._collector.give(command)

        self.push_screen(Question(question, command.risks), answered)

    def action_press(self, key: str) -> None:
        self._seen_outcome = self._outcome()
        super().action_press(key)

    def _outcome(self) -> str:
        """Of the latest command. While a brief one is open, the status line tells of it."""
        latest = next(reversed(self._collector.statuses), None)
        if latest is None or (latest.is_open and latest.command.is_brief):
            return ""
        return plain_text(latest.line)

    def _surroundings(self) -> Surroundings:
        around, outcome = super()._surroundings(), self._outcome()
        if outcome in ("", self._seen_outcome):
            return around
        return around._replace(notices=[*around.notices, outcome])


class LaunchDashboard(LiveDashboard):
    """For `specprof run`. The terminal sends no signal for Ctrl-C while its keys are read."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "quit", "Quit, and leave the server running"),
        Binding("ctrl+c", "interrupt", "Stop the server too", priority=True),
    ]

    def action_interrupt(self) -> None:
        signal.raise_signal(signal.SIGINT)
