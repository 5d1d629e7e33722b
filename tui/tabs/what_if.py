"""The what-if tab: turn the draft length, the acceptance or the link, and see tok/s."""

from __future__ import annotations

from rich.text import Text

from specprof.analysis.series.dashboard_data import DashboardData
from specprof.analysis.series.scenario import (
    ACCEPTANCE,
    DRAFT_LENGTH,
    KNOBS,
    LINK_LATENCY,
    Knob,
    Prediction,
    Scenarios,
)
from specprof.explain.captions import scenario_captions
from specprof.explain.figures import SIGNS, shown
from specprof.explain.reasons import explained
from specprof.model.figure import Absent, Figure, Known
from specprof.reports.document import Document, joined, plain
from specprof.tui.drawing import charts, marks
from specprof.tui.drawing.area import GREY, Area, Lines, paragraphs, wrapped
from specprof.tui.drawing.charts import Bar
from specprof.tui.drawing.marks import ACCEPTED_COLOUR
from specprof.tui.tabs.tab import Tab

FORMATS = {DRAFT_LENGTH: (".0f", ""), ACCEPTANCE: (".0%", ""), LINK_LATENCY: (",.0f", " µs")}
MEANINGS = {
    DRAFT_LENGTH: "tokens drafted for a request",
    ACCEPTANCE: "a position, with a draft in every step",
    LINK_LATENCY: "of a collective, besides moving its bytes",
}
KEYS = (("↑↓", "choose"), ("←→", "change"), ("g", "the report's good one"), ("t", "today's"))
FEWEST_CURVE_ROWS = 3
NAME_COLUMNS, VALUE_COLUMNS = 16, 20


class WhatIfTab(Tab):
    title = "What if"

    def __init__(self) -> None:
        self._knob, self._was_used = KNOBS[0], False
        self._usable: dict[str, Knob] = {}
        self._wanted: dict[str, float] = {}

    @property
    def _settings(self) -> dict[str, float]:
        """Those that are still on offer: a live server's draft depth can change."""
        offered = {name: knob.values for name, knob in self._usable.items()}
        return {name: v for name, v in self._wanted.items() if v in offered.get(name, ())}

    def follow(self, data: DashboardData) -> None:
        knobs = data.scenarios.knobs
        self._usable = {name: knob for name, knob in knobs.items() if isinstance(knob, Knob)}
        if self._usable and not self._was_used:
            self._knob = next(iter(self._usable))

    def press(self, key: str) -> bool:
        knob = self._usable.get(self._knob)
        if key in ("up", "down"):
            at = KNOBS.index(self._knob) + (1 if key == "down" else -1)
            self._knob = KNOBS[at % len(KNOBS)]
        elif key in ("left", "right"):
            stops = self._stops()
            at = stops.index(self._settings.get(self._knob)) + (1 if key == "right" else -1)
            self._wanted = self._with(stops[min(max(at, 0), len(stops) - 1)])
        elif key in ("g", "t"):
            good = knob.good if knob and knob.good in self._stops() else None
            self._wanted = self._with(good if key == "g" else None)
        else:
            return False
        self._was_used = True
        return True

    def draw(self, data: DashboardData, document: Document, area: Area) -> Lines:
        width = area.inner_width
        top = [
            *area.box("settings", [*self._knobs(data.scenarios, width), marks.hints(*KEYS)]),
            *area.box("tok/s", self._result(data, width)),
        ]
        doubts = document["other_lengths"].rows("doubt") if self._knob == DRAFT_LENGTH else []
        notes = paragraphs((Text(plain(joined(": ", row))) for row in doubts), width)
        room = area.height - len(top) - len(notes) - area.border_rows
        curve = self._curve(data.scenarios, width, max(room, FEWEST_CURVE_ROWS))
        return top + area.box(f"by {self._knob}, with the others as set", curve + notes)

    def _stops(self) -> list[float | None]:
        """The chosen knob's values in order, with None for today's."""
        if (knob := self._usable.get(self._knob)) is None:
            return [None]
        today = knob.today.value
        below = [value for value in knob.values if value < today]
        # At today's acceptance or latency, the model's assumptions still differ from today.
        is_same = self._knob == DRAFT_LENGTH
        above = [v for v in knob.values if v > today or (v == today and not is_same)]
        return [*below, None, *above]

    def _with(self, value: float | None) -> dict[str, float]:
        settings = {name: kept for name, kept in self._settings.items() if name != self._knob}
        return settings if value is None else settings | {self._knob: value}

    def _name(self, name: str, value: float | None) -> str:
        if value is not None and name == ACCEPTANCE:
            return f"{100 * value:.3g}%"  # the good one can lie close to another
        style, unit = FORMATS[name]
        if value is not None:
            return f"{value:{style}}{unit}"
        return f"today's {shown(self._usable[name].today, style, unit, SIGNS)}"

    def _knobs(self, scenarios: Scenarios, width: int) -> Lines:
        lines = []
        for name, knob in scenarios.knobs.items():
            is_chosen = name == self._knob
            label = Text(f"{'▸' if is_chosen else '·'} {name}".ljust(NAME_COLUMNS))
            label.stylize("bold" if is_chosen else "")
            if isinstance(knob, Absent):
                lines += wrapped(label + marks.absent(explained(knob.reason)), width, NAME_COLUMNS)
                continue
            value = f" {self._name(name, self._settings.get(name))} ".center(VALUE_COLUMNS)
            setting = (value, "bold reverse" if is_chosen else "bold")
            lines.append(Text.assemble(label, setting, " ", MEANINGS[name]))
        return lines

    def _result(self, data: DashboardData, width: int) -> Lines:
        scenarios, plain_rate = data.scenarios, data.plain_tokens_per_s
        if isinstance(scenarios.tokens_per_s, Absent) and not self._usable:
            return []
        then = scenarios.predict(self._settings)
        rows = [_bar("today", scenarios.predict({}), ACCEPTED_COLOUR)]
        if self._settings:
            rows.append(_bar("what if", then, ACCEPTED_COLOUR))
        if plain_rate.value:
            cells: list[Text | str] = ["plain today", marks.number(plain_rate, ".1f"), "", "", ""]
            rows.append(Bar(cells, plain_rate / scenarios.tokens_per_s, GREY))
        return charts.bars(rows, width) + marks.captions(scenario_captions(scenarios, then), width)

    def _curve(self, scenarios: Scenarios, width: int, most_rows: int) -> Lines:
        if self._knob not in self._usable:
            return []
        stops, chosen = self._stops(), self._settings.get(self._knob)
        first = min(max(stops.index(chosen) - most_rows // 2, 0), max(len(stops) - most_rows, 0))
        rows, good = [], self._usable[self._knob].good
        for value in stops[first : first + most_rows]:
            then = scenarios.predict(self._with(value))
            name = f"{'▸' if value == chosen else ' '} {self._name(self._knob, value)}"
            bar = _bar(name, then, ACCEPTED_COLOUR if value == chosen else GREY)
            is_good = value is not None and value == good
            alone = scenarios.predict({} if value is None else {self._knob: value})
            note = "extrapolated" if alone.extrapolations else "good" if is_good else ""
            rows.append(bar._replace(cells=[*bar.cells[:3], note]))
        return charts.bars(rows, width)


def _bar(name: str, then: Prediction, colour: str) -> Bar:
    def cell(lead: str, figure: Figure, style: str, unit: str = "") -> Text:
        is_known = isinstance(figure, Known)
        return Text.assemble(lead, marks.number(figure, style, unit)) if is_known else Text()

    cells = [
        Text(name),
        marks.bold(cell("", then.tokens_per_s, ".1f")),
        cell("", then.gain, ".2f", "x"),
        cell("", then.tokens_per_step, ".2f", " tokens"),
        cell("in ", then.step_ms, ".2f", " ms"),
    ]
    return Bar(cells, then.gain, colour)
