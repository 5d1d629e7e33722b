"""The dashboard at 80x24 agrees with the text report, on every sample and every kept case."""

import re
from pathlib import Path

import pytest

from specprof.reports.report import as_text
from specprof.reports.sections.forecasts import SIDE_BY_SIDE
from specprof.reports.sections.verdict import LABELS
from specprof.tui.drawing.area import Area
from specprof.tui.tabs.findings import gains
from tests.support.dashboard import data_of_source, screen_of, words_of

ROOT = Path(__file__).parents[2]
FILES = [*ROOT.glob("samples/*.specprof"), *ROOT.glob("tests/cases/*/*")]
FOR_REPLAY = {"sharegpt_array", "mtbench_answer", "replay_text_pair"}
SOURCES = {path.stem: path for path in sorted(FILES) if path.stem not in FOR_REPLAY}
COMPARED = [
    ("starved_ngram", "starved_plain"),
    ("three_loads_k1", "three_loads_plain"),
    ("sglang_slots_spec", "sglang_slots_plain"),
    ("sglang_slots_spec", 1000.0),
    ("vllm_loses_at_load_spec", "vllm_loses_at_load_plain"),
]
SMALL, LARGE = Area(80, 24, has_colour=False), Area(140, 44, has_colour=False)
TALL = Area(140, 200, has_colour=False)


def case(name, baseline=None):
    return data_of_source(SOURCES[name], SOURCES.get(baseline, baseline))


def shown(data, keys, area=SMALL):
    return words_of(screen_of(data, keys, area))


@pytest.mark.lengthy
@pytest.mark.parametrize(("name", "baseline"), [(name, None) for name in SOURCES] + COMPARED)
def test_it_opens_with_the_reports_three_lines_and_every_tab_can_be_read(name, baseline):
    data = case(name, baseline)
    answer = " ".join(as_text(data.report).split("\n\n")[0].split())
    assert re.fullmatch(" .+ ".join(LABELS) + " .+", answer)
    for key in "16":
        assert words_of(screen_of(data, key, SMALL)[2:]).startswith(f"{answer} ─ ")
        assert words_of(screen_of(data, key, LARGE)[3:]).startswith(f"{answer} ╰")
    for title in ("step budget", "gain from a good proposer", "gain from a good interconnect"):
        assert title in shown(data, "1")
    for key in "123456":
        for area in (SMALL, TALL):
            assert not re.search("Cannot show|[≤≥]~", shown(data, key, area))


def test_a_given_plain_rate_is_shown_as_given_though_the_cache_warmed_up():
    data = case("cache_warms_up", 10.0)
    overview, warm = shown(data, "1"), data.warm_tokens_per_s.value
    assert warm == pytest.approx(10 * data.report.speedup.value)
    for phrase in ("all steps 13.2", f"once warm {warm:.1f}", "once warm 3.71", "plain 10.0"):
        assert phrase in overview
    today, plain = (line.plain.count("▆") for line in screen_of(data, "5", SMALL)[8:10])
    assert plain == pytest.approx(today * 10 / 13.2, abs=1)
    assert "3.23, quarter by quarter" in shown(data, "3")


def test_a_loss_at_load_has_its_table_and_no_figure_that_hides_it():
    data = case("vllm_loses_at_load_spec", "vllm_loses_at_load_plain")
    table = as_text(data.report, is_full=True).split("By load")[1].split("\n\n")[0]
    rows = " ".join(table.split("\n", 1)[1].split())
    assert "~0.62x" in rows
    assert rows in shown(data, "1", LARGE)
    assert rows in shown(data, "6", TALL)
    assert "tok/s, all loads mixed" in shown(data, "1")
    assert "╌" not in shown(data, "1", TALL) + shown(data, "3", TALL)


def test_lost_capacity_says_why_there_is_no_break_even():
    overview = shown(case("sglang_slots_spec", "sglang_slots_plain"), "1")
    assert "plain ~1000.0" in overview
    assert "break-even not measured: plain decoding ran more requests at once" in overview


def test_a_printed_rate_is_not_called_unmeasured():
    overview = shown(case("sglang_fragment"), "1")
    assert "step time not measured" in overview


def test_an_undecided_speed_up_is_not_given_as_a_fact():
    assert "tok/s: no sure gain or loss" in shown(case("starved_ngram", "starved_plain"), "1")


def test_only_the_pair_is_listed_without_a_gain():
    report = case("cache_warms_up").report
    idle = {cause for cause, price in report.ranked.items() if price.gain.value < 1.005}
    listed = {line.plain.split()[0] for line in gains(report, 78)}
    assert idle > set(SIDE_BY_SIDE)
    assert idle & listed == set(SIDE_BY_SIDE)
