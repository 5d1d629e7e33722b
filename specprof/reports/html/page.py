"""Where the report's sections and charts stand on the page."""

from __future__ import annotations

from dataclasses import dataclass, replace

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from specprof.analysis.report import Report
from specprof.analysis.tuning import Tuning
from specprof.explain.sources import named_server, server_name
from specprof.reports.document import Document
from specprof.reports.html import bar_charts, markup, time_charts
from specprof.reports.html.svg import inline_svg
from specprof.reports.report import report_document
from specprof.version import __version__

# The template places these sections itself. Every other one follows, in the report's order.
PLACED = ("verdict", "budget", "what_ifs", "findings")
FOLDED = ("other_lengths", "breakdown", "drafters", "traces", "estimated")
TEMPLATES = Environment(
    loader=PackageLoader("specprof.reports.html"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Card:
    """A section, with the untitled ones that follow it."""

    key: str
    title: Markup
    body: Markup


def as_html(report: Report) -> str:
    """A whole page."""
    return _rendered("page.html", report)


def as_notebook_html(report: Report) -> str:
    """One element, with no id, whose styles reach nothing outside it."""
    return _rendered("report.html", report)


def tuning_page(tuning: Tuning, document: Document) -> str:
    answer, *others = _cards(document)
    return TEMPLATES.get_template("page.html").render(
        command="tune",
        server=named_server(tuning.facts),
        version=__version__,
        placed={answer.key: answer},
        others=others,
        folded=[],
        settings="",
        budget_chart=None,
        charts=list(map(bar_charts.by_draft_length, tuning.loads)),
        inline_svg=inline_svg,
    )


def _rendered(template: str, report: Report) -> str:
    document = report_document(report)
    cards, settings = _cards(document), document["settings"].in_brief
    charts = (
        *time_charts.over_time(report),
        bar_charts.by_position(report),
        bar_charts.rate_by_load(report),
        bar_charts.speedup_by_load(report),
    )
    return TEMPLATES.get_template(template).render(
        command="report",
        server=server_name(report),
        version=__version__,
        placed={card.key: card for card in cards if card.key in PLACED},
        others=[card for card in cards if card.key not in (*PLACED, *FOLDED)],
        folded=[card for card in cards if card.key in FOLDED],
        settings=markup.body(settings) if settings else "",
        budget_chart=bar_charts.step_budget(report),
        charts=[chart for chart in charts if chart],
        inline_svg=inline_svg,
    )


def _cards(document: Document) -> list[Card]:
    cards: list[Card] = []
    for section in document.sections:
        if not (body := markup.body(section)):
            continue
        if section.title or not cards:
            cards.append(Card(section.key, markup.inline(section.title), body))
        else:
            cards[-1] = replace(cards[-1], body=cards[-1].body + body)
    return cards
