"""What the author of a new line can count on, shown with an engine that does not exist."""

import pytest
from pytest import approx  # noqa: PT013

from specprof.collectors.engines.registry import ENGINES
from specprof.collectors.logs.log_format import LogFormat
from specprof.collectors.logs.patterns import SHARES, Line, key, numbers_in
from specprof.collectors.logs.scanning import scan
from specprof.collectors.windows import Window
from tests.support.logs import DAMAGE, figures, report

START = "12:00:00 Toy V2 serves fp8 model 'm1'\n"


@pytest.fixture(autouse=True)
def toy(monkeypatch):
    log = LogFormat("toy", "Toy (`Draft totals`)")
    monkeypatch.setattr(ENGINES["transformers"], "log_formats", lambda: [log])
    totals = Line(
        r"Draft totals of (?P<drafter>\w+) :",
        r"drafts (?P<drafts>INT) ,",
        r"kept (?P<kept>INT) tok",
        r"step (?P<ms>NUM) ms",
        rf"shares (?P<shares>{SHARES}) ;",
        needs="drafts kept",
    )

    @log.statistics(totals)
    def _totals(values, notes):
        notes.facts["method"] = values["drafter"]
        return Window(
            running=1,
            request_steps=values["drafts"],
            drafts=values["drafts"],
            accepted=values["kept"],
            step_ns=values["ms"] and values["ms"] * 1e6,
            by_position=numbers_in(values["shares"]),
        )

    @log.start(Line(r"Toy V2 serves fp8 model '(?P<model>\w+)'"))
    def _start(values, notes):
        notes.facts["model"] = values["model"]

    @log.setting(Line(r"Toy batches up to (?P<batch>INT) req"))
    def _batch(values, notes):
        notes.settings["max_batch"] = values["batch"]

    @log.summary(key("toy_drafts"), key("toy_kept"))
    def _summary(values, notes):
        return Window(drafts=values["toy_drafts"], accepted=values["toy_kept"])


def lines(kept, drafter="eagle3", prefix="", more=", step 12.5 ms, shares 0.900, 0.600;"):
    text = f"Draft totals of {drafter}: drafts 100, kept {kept} tokens{more}\n"
    return "".join(f"{prefix}12:00:0{second} {text}" for second in range(1, 5))


def test_patterns_and_plain_functions_make_a_report():
    result = report(START + "Toy batches up to 8 requests\n" + lines(150))
    described = [result["engine"][name] for name in ("name", "model", "method", "settings")]
    assert described == ["toy", "m1", "eagle3", {"max_batch": 8}]
    assert (result["counts"]["drafts"], result["counts"]["accepted"]) == (400, 600)
    assert (result["step_ms"], *result["accepted_by_position"]) == approx((12.5, 0.9, 0.6))


@pytest.mark.parametrize("damage", ["journald", "colour", "folded-61", "newlines-as-spaces"])
def test_a_new_line_survives_a_paste(damage):
    assert figures(report(DAMAGE[damage](lines(150)))) == figures(report(lines(150)))


def test_a_new_line_is_found_in_a_long_log(monkeypatch):
    pasted = report(START + lines(150))
    monkeypatch.setattr(scan, "PASTE_CHARACTERS", 0)
    assert report(START + lines(150)) == pasted


@pytest.mark.parametrize(
    "log",
    [
        lines(150) + lines(50, "eagle2").replace("12:00", "11:00"),
        lines(150) + START + lines(50, "eagle2"),
        lines(150, prefix="llm-1 | ") + lines(50, "eagle2", "llm-2 | "),
    ],
    ids=["time", "start-up", "containers"],
)
def test_runs_of_a_new_line_are_told_apart(log):
    result = report(log)
    assert [run["accept_length"] for run in result["runs"]] == approx([2.5, 1.5])
    assert result["engine"]["method"] == "eagle2"
    assert report(log, "--run", 1)["engine"]["method"] == "eagle3"


def test_a_cut_line_is_left_out_and_what_the_lines_lack_has_a_reason():
    result = report(lines(150, more="") + "12:00:05 Draft totals of eagle3: drafts 100, kept 1")
    assert (result["counts"]["drafts"], result["step_ms"]) == (400, None)
    assert "these lines do not have it" in result["not_measured"]["step_ms"]


def test_each_summary_is_a_run():
    result = report("toy_drafts = 10\ntoy_kept = 20\ntoy_drafts = 10\ntoy_kept = 5\n")
    assert [run["accept_length"] for run in result["runs"]] == approx([3, 1.5])


def test_a_line_that_begins_with_no_plain_words_must_name_its_keywords():
    for start in (r"(?:A|B) totals", r"Some totals|Other totals"):
        with pytest.raises(ValueError, match="give keywords"):
            Line(start)
