"""`compare` at like load: its ratios, A's prediction, the gate and the formats."""

import json
import random

import pytest
from markdown_it import MarkdownIt

from specprof.analysis.comparison import compare
from specprof.analysis.comparison.like_load import direction
from specprof.analysis.report import analyse
from specprof.reports.comparison import comparison_json, comparison_markdown
from tests.support import cli
from tests.support.logs import vllm_run
from tests.support.paths import CASES, FIXTURES
from tests.support.recordings import PLAIN, Step

K4, K1, OFF = (CASES / f"verdicts/three_loads_{name}.specprof" for name in ("k4", "k1", "plain"))
LOSES = [CASES / f"inputs/vllm_loses_at_load_{name}.log" for name in ("plain", "spec")]
SLOTS = [CASES / f"inputs/sglang_slots_{name}.log" for name in ("plain", "spec")]
BY_URL = CASES / "verdicts/same_traffic_by_url.specprof"


def compared(a, b):
    result = cli.run("compare", a, b, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def served(steps_by_batch, seed=0):
    """By one made-up server, whose verify time grows with the batch."""
    generator = random.Random(seed)
    return [
        Step(
            batch=batch,
            accepted=1 + n % 3,
            verify_ms=(8 + batch) * generator.gauss(1, 0.05),
        )
        for batch, count in steps_by_batch.items()
        for n in range(count)
    ]


def called_different(found):
    changes = [found["like_load"], found["tokens_per_s"], found["step_ms"]]
    changes += [*found["parts"].values(), *found["by_load"]]
    return [each for each in changes if each and each["is_beyond_noise"]]


def test_loads_are_not_taken_for_noise():
    found = compared(K4, K1)
    assert [round(load["batch"]) for load in found["by_load"]] == [1, 2, 4, 5, 12]
    assert found["by_load"][0]["ratio"] == pytest.approx(17.19 / 13.09, abs=0.01)
    assert found["like_load"]["ratio"] == pytest.approx(1.27, abs=0.01)
    assert found["like_load"]["is_beyond_noise"]
    assert found["summary"].startswith("At like load, B's tok/s is 1.27x [")
    assert [round(batch) for batch in found["unshared_batches"]["a"]] == [3, 9]
    assert found["parts"]["batch"]["interval"] == pytest.approx([0, 0], abs=1)
    assert compared(K1, K4)["like_load"]["ratio"] == pytest.approx(1 / found["like_load"]["ratio"])


def test_one_server_under_two_mixes_of_loads_is_not_called_different(recorded):
    a = recorded(served({1: 300, 4: 60, 16: 60}, seed=1), ranks=1)
    b = recorded(served({16: 300, 4: 60, 1: 60, 32: 30}, seed=2), ranks=1)
    found = comparison_json(compare(a, b))
    assert found["tokens_per_s"]["b"] > 1.5 * found["tokens_per_s"]["a"]
    assert called_different(found) == []
    assert found["like_load"]["ratio"] == pytest.approx(1, abs=0.02)
    assert not found["like_load"]["differs_by_load"]
    assert found["unshared_batches"] == {"a": [], "b": [32]}


@pytest.mark.parametrize("verify_ms", [(9, 9), (10, 13)], ids=["flat cost", "rising cost"])
def test_another_batch_within_one_load_is_no_change(recorded, verify_ms):
    a, b = (
        recorded([Step(batch=batch, verify_ms=ms)] * 30)
        for batch, ms in zip((10, 13), verify_ms, strict=True)
    )
    assert direction(compare(a, b).like_load.ratio) == 0


def test_a_gain_at_one_load_and_a_loss_at_another_are_both_named():
    found = compared(*LOSES)
    assert [load["ratio"] for load in found["by_load"]] == pytest.approx([2, 0.625])
    assert "differs by load, from an estimated 0.62x at a batch of 8" in found["summary"]


@pytest.mark.parametrize("on_the_way", [0, 6])
def test_rates_of_different_batches_are_not_divided(recorded, on_the_way):
    a, b = recorded(served({1: 40})), recorded(served({1: on_the_way, 8: 40}))
    found = comparison_json(compare(a, b))
    assert (found["like_load"], found["by_load"], called_different(found)) == (None, [], [])
    assert "cannot be compared: A ran at a batch of 1 and B ran at" in found["summary"]


@pytest.mark.parametrize(("order", "ratio", "room"), [(1, 0.5, "less"), (-1, 2, "more")])
def test_under_the_same_demand_the_batch_is_the_finding(order, ratio, room):
    found = compared(*SLOTS[::order])
    assert found["like_load"]["ratio"] == pytest.approx(ratio)
    assert found["parts"]["batch"]["is_beyond_noise"]
    assert f"B has {room} room for requests" in found["summary"]


def test_a_server_that_sometimes_queues_is_as_fast_as_itself(recorded):
    run = recorded([Step(batch=2, waiting=14)] * 30 + [Step(batch=16, waiting=0)] * 30)
    assert [load.ratio.value for load in compare(run, run).like_load.by_load] == [1, 1]


@pytest.mark.parametrize(
    "source",
    [K4, BY_URL, LOSES[1], SLOTS[1], FIXTURES / "pastes/vllm_ngram.log", "sample:draft-cost"],
    ids=lambda source: str(source).rpartition("/")[2],
)
def test_one_name_is_one_number_in_report_and_compare(source):
    report, found = cli.report(source), compared(source, source)
    for name in ("tokens_per_s", "tokens_per_step", "batch", "step_ms"):
        assert found[name]["a"] == report[name]
    rates = [load["a"]["tokens_per_s"] for load in found["by_load"]]
    assert rates == pytest.approx([load["tokens_per_s"] for load in report["by_load"]])
    rows = [" ".join(row.split()) for row in cli.run("compare", source, source).stdout.splitlines()]
    assert any(row.startswith(f"tokens per step {report['tokens_per_step']:.2f}") for row in rows)


def test_a_shorter_draft_is_set_against_its_forecast():
    report, found = cli.report(K4), compared(K4, K1)
    forecast, prediction = report["by_draft_length"][0]["tokens_per_s"], found["prediction"]
    assert prediction["ratio"] == pytest.approx(forecast / report["tokens_per_s"])
    assert prediction["interval"][0] < prediction["ratio"] < prediction["interval"][1]
    assert prediction["measured_ratio"] == found["like_load"]["ratio"]
    assert "prediction.ratio" in found["always_estimated"]
    text = " ".join(cli.run("compare", K4, K1).stdout.split())
    low, high = prediction["interval"]
    predicted = f"{prediction['ratio']:.2f}x [{low:.2f}, {high:.2f}] (estimated)"
    assert f"For a draft length of 1, A's report predicted {predicted}. B got 1.27x" in text
    assert compared(K1, K4)["prediction"]["change"] == "draft-length"


def test_turning_speculation_off_or_on_is_set_against_the_speedup(recorded):
    on, off = recorded([Step(), PLAIN] * 30), recorded([PLAIN] * 30, method=None)
    speedup = analyse(on).speedup.value
    assert compare(on, off).prediction.ratio.value == pytest.approx(1 / speedup)
    assert compare(off, on).prediction.ratio.value == pytest.approx(speedup)
    assert compare(recorded([Step()] * 30), recorded([PLAIN] * 30, method=None)).prediction is None


def test_a_part_that_got_better_is_set_against_its_what_if(recorded):
    slow, fast = (recorded([Step(transfer_ms=ms)] * 30) for ms in (10.1, 0.1))
    prediction = comparison_json(compare(slow, fast))["prediction"]
    assert prediction["change"] == "interconnect"
    assert prediction["assumption"].startswith("a link of 10 µs")
    assert [prediction["ratio"], prediction["measured_ratio"]] == pytest.approx([2, 2], rel=0.01)
    assert compare(fast, slow).prediction is None
    assert compare(slow, slow).prediction is None


@pytest.mark.parametrize(
    ("sources", "least", "status", "words"),
    [
        ((K1, K4), 0.95, 1, "failed: over the shared loads, B's tok/s is 0.78x"),
        ((K1, K4), 0.8, 0, "may be under 0.8, but not surely"),
        ((K4, K1), 0.95, 0, "which is not under 0.95"),
        (LOSES, 0.9, 1, "failed: at a batch of 8"),
        (LOSES, 0.7, 0, "passed"),
        ((LOSES[0], SLOTS[0]), 0.9, 2, "cannot tell: A and B have too few steps at the same load"),
    ],
)
def test_the_gate(sources, least, status, words):
    result = cli.run("compare", *sources, "--json", "--fail-below", least)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, words in line) == (status, True), line
    assert "by_load" in json.loads(result.stdout)


def test_one_load_with_little_data_does_not_fail_the_gate(recorded):
    a = recorded([Step()] * 300 + [Step(batch=8)] * 8)
    b = recorded([Step()] * 300 + [Step(batch=8, verify_ms=19)] * 8)
    assert cli.run("compare", a.path, b.path, "--fail-below", 0.9).returncode == 0


@pytest.mark.parametrize(
    ("windows", "step_ms", "status"), [(4, 50, 1), (4, 26, 0), (1, 50, 2)], ids=str
)
def test_the_gate_on_logs_of_few_windows(tmp_path, windows, step_ms, status):
    a, b = tmp_path / "a.log", tmp_path / "b.log"
    a.write_text(vllm_run(windows))
    b.write_text(vllm_run(windows, step_ms=step_ms))
    assert cli.run("compare", a, b, "--fail-below", 1).returncode == status


@pytest.mark.parametrize("ratio", ["0", "-1", "nan", "inf", "half"])
def test_a_ratio_must_be_positive_and_finite(ratio):
    result = cli.run("compare", K4, K1, "--fail-below", ratio)
    assert (result.returncode, result.stdout) == (2, "")
    assert "--fail-below" in result.stderr


@pytest.mark.parametrize("sources", [(K4, OFF), SLOTS, (K4, BY_URL)])
def test_the_text_fits_the_terminal(monkeypatch, sources):
    monkeypatch.setenv("COLUMNS", "80")
    assert max(map(len, cli.run("compare", *sources).stdout.splitlines())) <= 80
    monkeypatch.setenv("COLUMNS", "50")
    opening = cli.run("compare", *sources).stdout.split("\n\n")[0]
    assert max(map(len, opening.splitlines())) <= 50


def test_markdown_has_both_tables_and_keeps_a_servers_text_as_text(recorded):
    name = "[a](b) <img src=x> **c**"
    found = compare(recorded([Step()] * 30, model=name), recorded([Step(host_ms=5)] * 30))
    blocks = MarkdownIt().enable("table").parse(comparison_markdown(found))
    assert [block.type for block in blocks].count("table_open") == 2
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} == {"text"}
    assert any(name in token.content for token in inline)
    assert "| batch | A tok/s | B tok/s |" in cli.run("compare", K4, K1, "--markdown").stdout
    cli.assert_user_error(cli.run("compare", K4, K1, "--json", "--markdown"), "not both")
