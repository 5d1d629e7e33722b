"""What the dashboard adds while it is attached: the key for a kernel burst, which asks first."""

from __future__ import annotations

from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import Footer, Static

from specprof.collectors.burst_order import DEFAULT_STEPS, RISKS, BurstOrder
from specprof.tui.app import Dashboard


class AskBeforeBurst(ModalScreen[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "dismiss(True)", "Take the burst"),
        Binding("n,escape,q", "dismiss(False)", "Cancel"),
    ]
    CSS = """
    AskBeforeBurst { align: center middle; }
    #question { width: 68; max-width: 100%; padding: 1 2; border: round $warning; }
    """

    def compose(self) -> ComposeResult:
        text = f"Profile the kernels of {DEFAULT_STEPS} steps?\n\n{RISKS}\n\ny: yes    n: no"
        yield Static(text, id="question", markup=False)
        yield Footer()


class LiveDashboard(Dashboard):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("k", "burst", "Kernel burst")]

    def __init__(self, order: BurstOrder, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._order, self._offers_burst = order, order.can_be_given

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "burst" or self._order.can_be_given

    def on_mount(self) -> None:
        self.set_interval(1, self._follow_order)

    def _follow_order(self) -> None:
        if self._offers_burst != self._order.can_be_given:
            self._offers_burst = self._order.can_be_given
            self.refresh_bindings()

    def action_burst(self) -> None:
        def answered(is_wanted: bool | None) -> None:
            if is_wanted:
                self._order.steps = DEFAULT_STEPS
                self._follow_order()

        self.push_screen(AskBeforeBurst(), answered)
