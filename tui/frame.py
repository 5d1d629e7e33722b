"""What surrounds every tab: the status, the tabs' names, the state of things, and the keys."""

from __future__ import annotations

from collections.abc import Sequence

from rich.text import Text

from specprof.analysis.report import Report
from specprof.errors import SpecprofError
from specprof.explain.explanation import explain
from specprof.explain.notes import lost_nodes
from specprof.explain.reasons import counted
from specprof.model.state import State
from specprof.recording.snapshot import unfinished_notice
from specprof.redaction import plain_text
from specprof.reports import wording
from specprof.tui.widgets import marks
from specprof.tui.widgets.page import Lines, Page, fitted, paragraphs, wrapped

ENDED = (State.SERVER_GONE, State.FAILED)
SYMBOLS = {State.RECORDING: "●", **dict.fromkeys(ENDED, "■")}
WAITING = {
    State.UNREACHABLE: "The server does not answer. specprof keeps asking.",
    State.LOADING: "The server is still loading. specprof hooks nothing until it is ready.",
    State.SERVER_GONE: "The server has gone, and no step was recorded. Press q.",
    State.FAILED: "The recording failed before its first step.",
}
NO_TRAFFIC = "Waiting for traffic. Send the server requests, and the figures appear here."


def status_line(status: str, state: State | None, report: Report | None, width: int) -> Text:
    """`state` is None for saved data."""
    symbol = f" {SYMBOLS.get(state, '○')}" if state else ""
    line = Text.assemble((f"{symbol} {status} ", "bold reverse"))
    if report is not None:
        about = (wording.extent(report) * has_figures(report), wording.server_line(report))
        line.append(" " + " · ".join(filter(None, about)))
    return fitted(line, width)


def tab_line(titles: Sequence[str], chosen: int | None, width: int) -> Text:
    is_tight = sum(len(title) + 4 for title in titles) > width
    line = Text()
    for at, title in enumerate(titles):
        if at == chosen:
            line.append(f"[{at + 1} {title}]", "bold underline")
        else:
            line.append(
                Text.assemble(" ", (str(at + 1), "bold"), f" {title}" * (not is_tight), " ")
            )
    return line


def has_figures(report: Report) -> bool:
    return bool(report.steps or report.seen.rows)


def conditions(state: State | None, report: Report | None, is_paused: bool) -> list[str]:
    """What a reader must know before trusting the figures."""
    found = []
    if is_paused:
        found.append("Paused: the screen is frozen, and the recording goes on. p resumes.")
    if report is None:
        return found
    if state is State.SERVER_GONE and has_figures(report):
        found.append("The server has gone. These are its last figures; q prints the report.")
    if state is State.UNREACHABLE and has_figures(report):
        found.append("The server does not answer. These are its last figures.")
    if state is State.ARMED and has_figures(report) and not is_paused:
        found.append("Idle: the server takes no step. These figures end at its last one.")
    found += lost_nodes(report.facts)
    if report.lost_steps:
        found.append(f"Dropped: {counted(report.lost_steps, 'step')}, left out of totals.")
    if report.damaged:
        found.append("The file is damaged; the figures cover what could be read.")
    if unfinished_notice(report.facts):
        found.append("This recording was never finished, so its last steps may be missing.")
    return found


def cause(error: Exception) -> str:
    """Whatever it is, it is shown and not raised: the recording matters more than its figures."""
    is_explained = isinstance(error, SpecprofError)
    return plain_text(str(error) if is_explained else f"it failed with {error!r}")


def problem(error: Exception) -> str:
    return f"Cannot show the figures: {cause(error)}"


def banners(texts: Sequence[str], width: int) -> Lines:
    lines = paragraphs((Text(f"! {text}") for text in texts), max(width - 2, 1))
    return [Text.assemble(" ", fitted(line, width - 1), style="reverse") for line in lines]


def waiting(state: State | None, report: Report | None, page: Page) -> Lines:
    text = "Reading…" if report is None or state is None else WAITING.get(state, NO_TRAFFIC)
    lines = wrapped(Text(text, "bold"), page.inner_width)
    if report is not None:
        lines += [Text(), *paragraphs(map(Text, explain(report).notes), page.inner_width)]
    return [*[Text()] * (page.height // 3), *page.loose(lines)]


def key_lines(keys: Sequence[tuple[str, str]], width: int) -> Lines:
    lines = [Text()]
    for key in keys:
        hint = Text.assemble(" ", marks.hints(key), " ")
        if lines[-1].cell_len and lines[-1].cell_len + hint.cell_len > width:
            lines.append(Text())
        lines[-1].append(hint)
    return lines


def footer(keys: Lines, lines_below: int, width: int) -> Lines:
    *first, last = keys
    more = f"↓ {lines_below} more " if lines_below > 0 else ""
    last = Text.assemble(fitted(last, max(width - len(more), 1)), (more, "bold"))
    return [Text.assemble(fitted(line, width), style="reverse") for line in (*first, last)]
