"""The help, which `?` opens."""

from __future__ import annotations

from collections.abc import Iterable

from rich.text import Text

from specprof.analysis.series.step_timeline import UNMEASURED
from specprof.tui.drawing import marks
from specprof.tui.drawing.area import Area, Lines, fitted, paragraphs

LABEL_COLUMNS = 16
MOVING = (("1-6, tab", "Choose a tab"), ("↑↓ pgup pgdn", "Scroll"))
PARTS = {
    "draft": "Proposing tokens",
    "verify": "The target's forward pass",
    "transfer": "Collectives, as long as the last rank to arrive needs for them",
    "rank_wait": "Waiting for that rank, which a faster link would not cure",
    "sample": "Sampling and rejection",
    "host": "The rest of the step: scheduling and Python",
    UNMEASURED: "Time that is not split, because a part is not measured",
}
WORDS = {
    "tokens per step": "What a request gets from a step, with a draft or without",
    "break-even": "The tokens per step at which speculation is as fast as plain decoding",
    "accept length": "What engines print: it counts only the steps that had a draft",
    "coverage": "The share of a request's steps that had a real draft",
}


def draw(keys: Iterable[tuple[str, str]], area: Area) -> Lines:
    def listed(title: str, rows: Iterable[tuple[Text, str]]) -> Lines:
        texts = (fitted(label, LABEL_COLUMNS) + meaning for label, meaning in rows)
        return area.box(title, paragraphs(texts, area.inner_width, LABEL_COLUMNS))

    figures = [
        (Text("12.3", "bold"), "Measured"),
        (marks.estimate("12.3"), "Estimated. Tab 6 says from what"),
        (Text("≤12.3 ≥12.3"), "Only a bound"),
        (Text("at most ~12.3", marks.ESTIMATE_STYLE), "A bound that is itself an estimate"),
        (marks.absent(), "Absent. Tab 6 says how to get it"),
    ]
    return [
        *listed("keys", ((Text(key, "bold"), does) for key, does in (*MOVING, *keys))),
        *listed("figures", figures),
        *listed("a step", ((marks.legend([p], area.has_colour), t) for p, t in PARTS.items())),
        *listed("words", ((Text(word, "bold"), meaning) for word, meaning in WORDS.items())),
    ]
