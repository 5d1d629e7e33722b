"""What the dashboard adds while it is attached: the keys that trace kernels, which ask first."""

from __future__ import annotations

from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import Static

from specprof.collectors.kernel_order import CONTINUOUS_RISKS, DEFAULT_STEPS, RISKS, KernelOrder
from specprof.redaction import plain_text
from specprof.tui.app import Dashboard
from specprof.tui.frame import ENDED
from specprof.tui.layout import Surroundings


class Ask(ModalScreen[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "dismiss(True)", "Go ahead"),
        Binding("n,escape,q", "dismiss(False)", "Cancel"),
    ]
    CSS = """
    Ask { align: center middle; background: transparent; }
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
            "k", "burst", "Kernel burst", tooltip="Time the kernels of a few steps. It asks first"
        ),
        Binding("c", "continuous", "Continuous", tooltip="Time kernels from now on. It asks first"),
    ]

    def __init__(self, order: KernelOrder, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._order, self._seen_outcome = order, ""

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("burst", "continuous"):
            is_offered = action == "burst" or self._order.may_be_continuous
            return is_offered and self._order.can_be_given and self._state() not in ENDED
        return super().check_action(action, parameters)

    def action_press(self, key: str) -> None:
        self._seen_outcome = self._outcome()
        super().action_press(key)

    def _outcome(self) -> str:
        """While a burst runs, the status tells of it."""
        return "" if self._order.steps else plain_text(self._order.status)

    def _surroundings(self) -> Surroundings:
        around, outcome = super()._surroundings(), self._outcome()
        is_new = outcome not in ("", self._seen_outcome)
        return around._replace(notices=[*around.notices, *[outcome] * is_new])

    def action_burst(self) -> None:
        def answered(is_wanted: bool | None) -> None:
            if is_wanted:
                self._order.steps = DEFAULT_STEPS

        self.push_screen(Ask(f"Profile the kernels of {DEFAULT_STEPS} steps?", RISKS), answered)

    def action_continuous(self) -> None:
        def answered(is_wanted: bool | None) -> None:
            if is_wanted:
                self._order.is_continuous = True

        self.push_screen(Ask("Trace kernels from now on?", CONTINUOUS_RISKS), answered)
