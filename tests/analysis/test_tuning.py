"""`specprof tune SOURCE...`, on runs whose truth is known."""

import json
import shutil
from dataclasses import replace

import pytest

from specprof.analysis.tuning.next_run import length_worth_a_start
from specprof.collectors.windows import Window, window_tables
from specprof.model.facts import Facts
from specprof.recording.writer import Writer
from specprof.records import StepKind
from specprof.session.sources import opened
from tests.support import cli, in_process, logs
from tests.support.recordings import PLAIN, Step, accepting, write_recording
from tests.support.shared_data import GPU_RUNS, needs_shared_data
from tests.support.trial_recordings import trial_steps, write_trial

OFF = {"method": None, "draft_depth": None}
EAGLE = {"engine": "vllm", "version": "0.35.0", "method": "eagle3"}
RATE = 0.7
PLAIN_MS, POSITION_MS = {1: 20, 32: 25}, {1: 1.5, 32: 25}  # by batch


def true_speedup(k, batch):
    return sum(RATE**n for n in range(k + 1)) / (1 + k * POSITION_MS[batch] / PLAIN_MS[batch])


@pytest.fixture
def log_of(tmp_path):
    def write(k, batches=(1, 32)):
        shares, path = [RATE**n for n in range(1, k + 1)], tmp_path / f"k{k}.log"
        runs = (
            logs.vllm_run(8, 80 * at, batch, PLAIN_MS[batch] + k * POSITION_MS[batch], shares)
            for at, batch in enumerate(batches)
        )
        path.write_text("".join(runs))
        return path

    return write


def run(*arguments):
    return in_process.run("tune", *arguments)


def tuned(*sources):
    result = run(*sources, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def text_of(*sources):
    return " ".join(run(*sources).stdout.split())


def cells(found, batch):
    return {cell["k"]: cell for cell in found["cells"] if cell["batch"] == batch}


def test_every_length_at_every_load_is_measured_or_predicted(log_of):
    found = tuned(log_of(0), log_of(3))
    for batch in (1, 32):
        own = cells(found, batch)
        assert list(own) == list(range(9))
        assert [k for k, cell in own.items() if not cell["is_estimate"]] == [0, 3]
        for k, cell in own.items():
            low, high = cell["speedup_range"]
            assert 0.995 * low <= true_speedup(k, batch) <= 1.005 * high
            assert cell["speedup"] == pytest.approx(true_speedup(k, batch), rel=0.06)
            assert cell["tokens_per_s"] == pytest.approx(cell["speedup"] * own[0]["tokens_per_s"])
            assert cell["token_ms"] == pytest.approx(1000 * batch / cell["tokens_per_s"])
    (_, small), (_, large) = ((best["batch"], best["k"]) for best in found["best"])
    assert true_speedup(small, 1) > 0.98 * max(true_speedup(k, 1) for k in range(9))
    assert large == 0
    assert "cells[].speedup" in found["always_estimated"]


def test_the_text_gives_the_best_lengths_their_flags_and_the_next_run(log_of):
    text = text_of(log_of(0), log_of(3), log_of(5))
    assert "Best: Length 5 at a batch of 1, for an estimated 107.0 tok/s, 2.14x" in text
    assert "Off at a batch of 32" in text
    assert '`"num_speculative_tokens_per_batch_size": [[1,5,5],[6,32,0]]`' in text
    assert "Next: " in text
    assert "~2.14x log, best" in text


def test_any_mix_of_sources_is_read_and_a_folder_gives_the_same(log_of, tmp_path):
    plain = log_of(0, [1])
    steps = accepting(Step(verify_ms=22, drafted=2), 0, 1, 2, 2)
    recording = write_recording(tmp_path / "k2.specprof", steps, **EAGLE, draft_depth=2)
    found = tuned(plain, recording, log_of(4, [1]))
    sources = {k: cell["source"] for k, cell in cells(found, 1).items() if cell["source"]}
    assert sources == {0: "log", 2: "recording", 4: "log"}
    assert cells(found, 1)[2]["tokens_per_s"] == pytest.approx(2.25 / 0.023)
    assert tuned(tmp_path)["cells"] == found["cells"]
    assert tuned(shutil.make_archive(tmp_path.parent / tmp_path.name, "zip", tmp_path)) == found


def test_without_a_plain_run_there_is_no_speedup_and_that_run_is_next(log_of):
    found = tuned(log_of(3))
    assert {cell["speedup"] for cell in found["cells"]} == {None}
    assert "speculation off" in found["not_measured"]["cells[].speedup"]
    assert found["next_run"]["k"] == 0
    assert all(best["k"] for best in found["best"])
    assert "speculation off, at a batch of 1 and 32" in text_of(log_of(3))


def test_a_load_with_only_a_plain_run_is_predicted_and_said_to_be(log_of):
    found = tuned(log_of(0), log_of(3, [1]))
    assert [k for k, cell in cells(found, 32).items() if not cell["is_estimate"]] == [0]
    assert found["next_run"]["batch"] == 32
    assert any("predicted from the load of 1" in note for note in found["notes"])


def test_repeated_runs_are_pooled_and_their_difference_is_doubt(tmp_path):
    for name, step_ms in (("a", 20), ("b", 25)):
        (tmp_path / f"{name}.log").write_text(logs.vllm_run(step_ms=step_ms, pid=step_ms))
    (tmp_path / "plain.log").write_text(logs.vllm_run(step_ms=20, shares=()))
    cell = cells(tuned(tmp_path), 1)[3]
    assert cell["speedup"] == pytest.approx((2.5 * 2.0) ** 0.5)
    assert cell["speedup_range"][0] < 2.1 < 2.4 < cell["speedup_range"][1]


def test_one_more_request_in_a_step_is_not_taken_for_a_gain(tmp_path):
    write_recording(tmp_path / "plain.specprof", [replace(PLAIN, batch=9)] * 30, **OFF)
    write_recording(tmp_path / "k3.specprof", [Step(batch=11, accepted=0)] * 30)
    found = tuned(tmp_path)
    assert cells(found, 10)[3]["speedup"] == pytest.approx(0.95)
    assert found["best"][0]["k"] == 0
    assert "cells[].tokens_per_s" in found["estimated"]


def test_a_plain_run_that_seems_dearer_than_drafting_is_called_a_drift(tmp_path):
    write_recording(tmp_path / "plain.specprof", [replace(PLAIN, verify_ms=15)] * 30, **OFF)
    write_recording(tmp_path / "k3.specprof", [Step()] * 30)
    assert "its speed-up cannot be trusted, because the runs drifted" in text_of(tmp_path)
    found, alone = tuned(tmp_path), tuned(tmp_path / "k3.specprof")
    assert found["next_run"]["k"] == 0
    assert cells(found, 1)[1]["tokens_per_s"] == cells(alone, 1)[1]["tokens_per_s"]


@pytest.mark.parametrize(
    ("facts", "flags"),
    [
        (EAGLE, '"num_speculative_tokens_per_batch_size": [[1,4,3],[5,16,0]]'),
        (
            {"engine": "sglang", "version": "1.0.1", "method": "EAGLE3"},
            '`{"1": {"candidate_steps": [3]}, "5": {"candidate_steps": [0]}}`. Set '
            "`--speculative-num-steps` to 3, and `--speculative-num-draft-tokens` to 4.",
        ),
        (
            {"engine": "llamacpp", "version": "9222", "method": "draft-simple"},
            "Set `--spec-draft-n-max` to 2. Length 2 loses the least over these loads",
        ),
        (
            {"engine": "toy", "method": "head"},
            "Set the draft length to 2. Length 2 loses the least",
        ),
    ],
    ids=lambda each: each["engine"] if isinstance(each, dict) else "",
)
def test_the_flags_are_the_engines_own(tmp_path, facts, flags):
    plain = [PLAIN] * 60 + [replace(PLAIN, batch=16)] * 60
    write_recording(tmp_path / "plain.specprof", plain, **facts | OFF)
    steps = [Step()] * 60 + [Step(batch=16, verify_ms=12, accepted=0)] * 60
    write_recording(tmp_path / "k3.specprof", steps, **facts)
    assert flags in tuned(tmp_path)["answer"]["flags"]


@pytest.mark.parametrize(
    ("other", "difference"), [({"method": "ngram"}, "drafter"), ({"model": "other"}, "model")]
)
def test_runs_of_another_drafter_or_server_are_refused(tmp_path, other, difference):
    facts = EAGLE | {"model": "one"}
    write_recording(tmp_path / "a.specprof", [Step()] * 30, **facts)
    write_recording(tmp_path / "b.specprof", [Step()] * 30, **facts | other)
    cli.assert_user_error(
        run(tmp_path), f"differ in their {difference}", "a.specprof", "b.specprof"
    )


def test_a_source_that_cannot_be_used_is_named_with_the_reason(log_of, tmp_path):
    idle = write_recording(tmp_path / "idle.specprof", [Step(kind=StepKind.PREFILL)] * 5, **EAGLE)
    assert any("idle.specprof" in note for note in tuned(log_of(3), idle)["notes"])
    cli.assert_user_error(run(log_of(0), idle), "no run with speculation on", "idle.specprof")


def test_a_run_that_tune_made_counts_its_prompts_time_as_its_client_does(tmp_path):
    prefill = replace(PLAIN, kind=StepKind.PREFILL, verify_ms=99.5)
    steps = [step for n in range(3) for step in (prefill, *[Step(first_request=n)] * 10)]
    client = {"draft_length": 3, "concurrency": 1, "first_token_ms": 101.0}
    cell = cells(tuned(write_recording(tmp_path / "k3.specprof", steps, client=client)), 1)[3]
    assert cell["tokens_per_s"] == pytest.approx(31 / 0.2)
    assert cell["token_ms"] == pytest.approx(10 / 3)
    assert cell["first_token_ms"] == 101


def test_the_forecast_chooses_few_starts_and_ends_at_the_best(log_of):
    def opened_log(k):
        with opened([log_of(k, [1])]) as recording:
            return recording

    recordings, tried = [opened_log(0)], []
    assert length_worth_a_start(recordings, [3]) == 2  # after a start that failed
    while k := length_worth_a_start(recordings, tried):
        tried.append(k)
        recordings.append(opened_log(k))
    assert len(tried) <= 3
    best = max(true_speedup(k, 1) for k in range(9))
    assert max(true_speedup(k, 1) for k in tried) > 0.98 * best


@pytest.mark.lengthy
def test_the_page_has_the_tables_and_keeps_a_models_name_as_text(tmp_path):
    path = write_recording(tmp_path / "k3.specprof", [Step()] * 30, method="<b>x")
    page = run(path, "--html").stdout
    assert "<title>specprof tune: toy, &lt;b&gt;x" in page
    assert page.count("<svg") == 1
    assert page.count("predicted") >= 7
    assert "<b>x" not in page


@needs_shared_data
@pytest.mark.parametrize("kind", ["bench", "serve"])
def test_a_real_sweep_is_told_from_three_of_its_runs(kind):
    plain = next(GPU_RUNS.glob(f"{kind}-*nosd*"), GPU_RUNS / "serve-32B.log")
    found = tuned(plain, *(GPU_RUNS / f"{kind}-sd-32b-1.7b-k{k}.log" for k in (1, 3)))
    truths = [1.583, 1.918, 2.136, 2.261, 2.265, 2.221, 2.225, 2.136]
    assert [cells(found, 1)[k]["speedup"] for k in range(1, 9)] == pytest.approx(truths, rel=0.05)
    assert truths[found["best"][0]["k"] - 1] > 0.97 * max(truths)


def test_a_trial_gives_every_one_of_its_lengths(tmp_path):
    path = write_trial(tmp_path / "trial.specprof", trial_steps())
    own = cells(tuned(path), 1)
    assert [k for k, cell in own.items() if cell["source"] == "trial"] == [0, 1, 2, 4]
    speedups = [own[k]["speedup"] for k in (1, 2, 4)]
    assert speedups == pytest.approx([10 / 11, 20 / 12, 30 / 14], rel=0.01)
    report = cli.report(path)
    shorter, today = report["by_draft_length"][0]["tokens_per_s"], report["tokens_per_s"]
    assert shorter / today == pytest.approx((1 / 11) / (3 / 14), rel=0.01)


def test_arms_that_lost_their_graphs_and_lost_prove_nothing(tmp_path):
    steps = trial_steps(lacks_graph=(0, 1, 2))
    found = tuned(write_trial(tmp_path / "trial.specprof", steps))
    assert [k for k, cell in cells(found, 1).items() if cell["source"]] == [4]
    assert found["best"][0]["speedup"] is None


def test_a_step_that_only_reads_a_prompt_holds_up_the_running_requests(tmp_path):
    prefill = replace(PLAIN, kind=StepKind.PREFILL, verify_ms=99.5)
    steps = [prefill, *[Step()] * 10, prefill, *[Step(batch=2)] * 10]
    client = {"draft_length": 3, "concurrency": 2}
    cell = cells(tuned(write_recording(tmp_path / "k3.specprof", steps, client=client)), 2)[3]
    assert cell["token_ms"] == pytest.approx((100 + 100 + 2 * 100) / 90)


def test_no_longer_draft_is_asked_for_once_the_peak_is_passed(log_of):
    found = tuned(*(log_of(k, [1]) for k in range(9)))
    assert found["next_run"] is None


def test_a_run_at_a_batch_that_no_other_has_is_named(log_of, tmp_path):
    (other := tmp_path / "other.log").write_text(logs.vllm_run(running=48, shares=[0.5] * 5))
    assert "length 5 at 48" in " ".join(tuned(log_of(0), log_of(3), other)["notes"])


def test_a_chain_and_a_tree_are_not_mixed(tmp_path):
    for name, tokens in (("chain", 4), ("tree", 32)):
        facts = {"engine": "sglang", "settings": {"speculative_num_draft_tokens": tokens}}
        write_recording(tmp_path / f"{name}.specprof", [Step()] * 30, **facts, method="eagle3")
    cli.assert_user_error(run(tmp_path), "drafts' shape", "32 tokens at a depth of 3")


def test_one_source_is_forecast_as_in_its_report(tmp_path):
    steps = accepting(Step(verify_ms=12), 0, 1, 3, 3) + [PLAIN] * 20
    path = write_recording(tmp_path / "lookup.specprof", steps)
    rates = {row["k"]: row["tokens_per_s"] for row in cli.report(path)["by_draft_length"]}
    assert {k: cell["tokens_per_s"] for k, cell in cells(tuned(path), 1).items()} == pytest.approx(
        rates, rel=0.01
    )


def test_loads_that_nearly_agree_get_one_length(tmp_path):
    def served(drafted, verify_ms):
        step = Step(drafted=drafted, accepted=drafted, draft_ms=0)
        return [replace(step, batch=b, verify_ms=ms) for b, ms in verify_ms.items()] * 30

    write_recording(tmp_path / "k7.specprof", served(7, {1: 80, 8: 78}), **EAGLE, draft_depth=7)
    write_recording(tmp_path / "k8.specprof", served(8, {1: 89, 8: 89}), **EAGLE, draft_depth=8)
    write_recording(tmp_path / "k6.specprof", served(6, {1: 90, 8: 90}), **EAGLE, draft_depth=6)
    write_recording(tmp_path / "k9.specprof", served(9, {1: 150, 8: 150}), **EAGLE, draft_depth=9)
    found = tuned(tmp_path)
    assert [best["k"] for best in found["best"]] == [8, 7]
    assert "is within 3% of the best at every load" in found["answer"]["flags"]


def test_a_folder_of_tunes_own_runs_takes_other_results_but_not_its_logs(log_of, tmp_path):
    client = {"draft_length": 3, "concurrency": 1}
    write_recording(tmp_path / "k3-c1.specprof", [Step()] * 30, **EAGLE, client=client)
    (tmp_path / "logs").mkdir()
    log_of(2, [1]).rename(tmp_path / "logs/k2.log")
    added = log_of(5, [1])
    for sources in ([tmp_path], [tmp_path, added]):
        assert [k for k, cell in cells(tuned(*sources), 1).items() if cell["source"]] == [3, 5]


def test_a_log_that_lacks_the_draft_length_says_how_to_give_it(tmp_path):
    lines = (logs.sglang_line(second, 1, 25, length=2.5) for second in range(30))
    (path := tmp_path / "sglang.log").write_text("".join(lines))
    cli.assert_user_error(run(path), "does not state its draft length; include the start")


def test_a_load_command_that_was_recorded_by_url_counts_its_prompts_time_too(tmp_path):
    # Half of each second goes to decode steps of 10 ms, with 3 tokens each.
    counts = {"request_steps": 50, "drafts": 50, "drafted": 150, "accepted": 100, "delivered": 150}
    windows = [Window(at_ns=at * 10**9, running=1, step_ns=10**7, **counts) for at in range(12)]
    facts = Facts(method="eagle3", source="url", client={"draft_length": 3, "concurrency": 1})
    writer = Writer(tmp_path / "k3.specprof")
    writer.append(window_tables(windows), facts)
    writer.close()
    found = tuned(tmp_path)
    assert cells(found, 1)[3]["tokens_per_s"] == pytest.approx(150)
    assert "counters" in found["estimated"]["cells[].tokens_per_s"]


def test_a_trial_that_is_too_short_for_a_verdict_is_not_used(tmp_path):
    path = write_trial(tmp_path / "trial.specprof", trial_steps(rounds=3))
    assert [k for k, cell in cells(tuned(path), 1).items() if cell["source"]] == [4]
    assert "speculation off" in cli.report(path)["step_cost"]["to_narrow"]
