"""The Document, and its two renderers."""

import specprof
from specprof.analysis.report import analyse
from specprof.model.figure import Absent, Bound, Known, measured
from specprof.model.reasons import Why
from specprof.reports import markdown, report, text
from specprof.reports.document import (
    Bullets,
    Document,
    Overflow,
    Paragraph,
    Section,
    Shown,
    Table,
    TableColumn,
    Verbatim,
)
from tests.support.recordings import Step, write_recording

BOUND = Known(2, Why.PREDICTED(), Bound.AT_MOST)
MARKUP = "<b>*x*|"


def as_text(*blocks):
    return text.render(Document([Section(blocks=blocks)]), 14)


def test_a_cell_gets_its_marks_when_it_is_rendered():
    cell = [
        Shown(measured(1), ".1f"),
        "; ",
        Shown(BOUND, ".1f"),
        "; ",
        Shown(Absent(Why.NO_STEPS())),
    ]
    document = Document([Section("Title", [Table([("label", cell)])])])
    shown = "1.0; at most 2.0, estimated; not measured"
    assert text.render(document) == f"Title\n  label             {shown}"
    assert markdown.render(document) == f"Title:\n- label: {shown}"


def test_the_reports_cells_hold_its_own_figures(path):
    result = analyse(specprof.load(write_recording(path, [Step()] * 30)))
    document = report.report_document(result)
    assert dict(document["headline"].rows())["tok/s"].figure is result.budget.tokens_per_s
    times = [time.figure for _, time, *_ in document["budget"].rows()]
    assert times == list(result.budget.parts_ms.values())


def test_a_section_that_holds_nothing_is_left_out():
    empty = Section("Title", [Bullets([]), Table([], [TableColumn("heading")])])
    assert text.render(Document([empty])) == markdown.render(Document([empty])) == ""


def test_text_has_every_section_and_markdown_those_of_the_summary(monkeypatch):
    def section(title):
        return lambda result: Section(title, [Bullets(["x"])])

    monkeypatch.setattr(report, "SECTIONS", {key: section(key.upper()) for key in "abc"})
    monkeypatch.setattr(report, "IN_SUMMARY", ("c", "a"))
    assert report.as_text(None, is_full=True) == "A\n  - x\n\nB\n  - x\n\nC\n  - x"
    assert report.as_markdown(None) == "C:\n- x\n\nA:\n- x"


def test_no_text_anywhere_becomes_markdown():
    blocks = [
        Bullets([MARKUP]),
        Table([(MARKUP, Shown(BOUND, "d", MARKUP, note=MARKUP))]),
        Paragraph(MARKUP),
        Table([[MARKUP]], [TableColumn(MARKUP)]),
    ]
    shown = markdown.render(Document([Section(MARKUP, blocks)]))
    assert shown.count(r"\<b\>\*x\*\|") == 8
    assert "<b>" not in shown


def test_an_address_in_two_pieces_is_no_link_and_a_name_cannot_leave_its_code_span():
    paragraph = Paragraph(["http:", "//a ", Verbatim("`b`")])
    assert markdown.render(Document([Section(blocks=[paragraph])])) == "http:\u200b//a `` `b` ``"


def test_what_becomes_of_a_long_row():
    columns = [TableColumn(width=4), TableColumn(width=6, gap=1)]

    def lines(overflow, *row):
        return as_text(Table([row], columns, overflow)).split("\n")

    assert lines(Overflow.RUNS_ON, "a", "/a/long/path x") == ["a    /a/long/path x"]
    assert lines(Overflow.WRAPS, "a", "/a/long/path x") == ["a    /a/long/p", "     ath x"]
    assert lines(Overflow.WRAPS_BETWEEN_WORDS, "a", "/a/long/path x") == [
        "a    /a/long/path",
        "     x",
    ]
    assert lines(Overflow.WRAPS_IN_COLUMNS, "one two", Shown(measured(2), "d", " per step")) == [
        "one  2 per",
        "two  step",
    ]
