"""Several servers or runs in one text, and logs as a baseline and in `compare`."""

import json
import re

import pytest
from pytest import approx  # noqa: PT013

from specprof import SpecprofError
from specprof.collectors import user_files
from specprof.collectors.logs import runs
from specprof.collectors.logs.scanning import chunks, scan
from tests.support import cli
from tests.support.logs import (
    PASTES,
    V0,
    V0_TIMES,
    figures,
    llamacpp_request,
    output_of,
    report,
    sglang_line,
    vllm_run,
)
from tests.support.recordings import PLAIN, Step, write_recording

pytestmark = pytest.mark.lengthy
GOOD, POOR = {"shares": (0.9, 0.7, 0.4)}, {"shares": (0.3, 0.1, 0.1)}
BANNER = "(EngineCore pid=7) INFO Initializing a V1 LLM engine (v0.33.0) with config: model='m'\n"


def interleaved(*texts):
    lines = zip(*(each.splitlines(keepends=True) for each in texts), strict=True)
    return "".join(line for together in lines for line in together)


def named(name, log):
    return re.sub(r"(?m)^(?=.)", f"{name}  | ", log)


def lengths(result):
    return [run["accept_length"] for run in result["runs"]]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="plain.log"):
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "log",
    [
        interleaved(vllm_run(pid=5, **GOOD), vllm_run(pid=6, **POOR)),
        interleaved(named("llm-1", vllm_run(**GOOD)), named("llm-2", vllm_run(**POOR))),
        vllm_run(**GOOD) + vllm_run(**POOR),
        vllm_run(**GOOD) + BANNER + vllm_run(start_s=500, **POOR),
        vllm_run(hits=40, **GOOD) + vllm_run(start_s=500, **POOR),
        vllm_run(**GOOD) + vllm_run(start_s=80, shares=(0.3, 0.2)),
        vllm_run(**GOOD) + sglang_line(0, 1, 10, 1.5),
        llamacpp_request(0, 51, 20, 40, (5, 90, 30, 120, 60))
        + llamacpp_request(0, 51, 5, 40, (1, 45, 10, 40, 5)),
    ],
    ids=["pids", "containers", "time", "start-up", "cache", "depth", "engines", "counters"],
)
def test_runs_are_told_apart_and_the_last_is_shown(log):
    result = report(log)
    assert lengths(result) == approx([3, 1.5])
    assert result["accept_length"] == approx(1.5)
    assert [run["is_shown"] for run in result["runs"]] == [False, True]
    assert report(log, "--run", 1)["accept_length"] == approx(3)


def test_replicas_under_several_api_servers_are_one_run_until_they_restart():
    def server(pid, **more):
        return interleaved(*(vllm_run(pid=pid + n, engine=n, **more) for n in range(2)))

    assert lengths(report(server(5, **GOOD))) == approx([3])
    for later in (server(5, **POOR), server(8, start_s=80, **POOR), server(8, **POOR)):
        assert lengths(report(server(5, **GOOD) + later)) == approx([3, 1.5])
    apart = vllm_run(pid=5, **GOOD) + vllm_run(start_s=500, pid=6, engine=1, **POOR)
    assert lengths(report(apart)) == approx([3, 1.5])


def test_idle_time_and_a_new_year_start_no_run():
    year = vllm_run(2).replace("03-01", "12-31") + vllm_run(2).replace("03-01", "01-01")
    for log in (vllm_run(hits=40) + vllm_run(start_s=5000, hits=40), year):
        assert len(report(log)["runs"]) == 1


def test_one_file_can_be_its_own_baseline(saved):
    both = saved(vllm_run(step_ms=40) + vllm_run(start_s=500, step_ms=10, shares=()))
    result = json.loads(output_of("report", both, "--baseline", both, "--json"))
    assert [run["is_speculative"] for run in result["runs"]] == [True, False]
    assert (result["speedup"], result["break_even"]) == approx((2.5 / 4, 4))
    assert result["baseline"] == {"step_ms": approx(10), "origin": "log"}
    assert result["verdict"]["answer"]["helping"].startswith("No. It gives an estimated 0.62x")
    assert result["verdict"]["limit"] == "unknown"
    with pytest.raises(SpecprofError, match=r"no run 3: .*plain.log has runs 1 to 2"):
        output_of("report", both, "--run", 3)


def test_a_baseline_is_matched_by_load(saved):
    plain = vllm_run(shares=(), step_ms=10) + vllm_run(8, 80, 16, step_ms=20, shares=())
    assert report(vllm_run(running=16), "--baseline", saved(plain))["break_even"] == approx(1.25)
    for log, baseline, reason in (
        (vllm_run(running=4), plain, "too few plain steps at these batch sizes"),
        (vllm_run(), sglang_line(0, 1, 10), "its engine is sglang, not vllm"),
        (vllm_run(), vllm_run(1, shares=()), "no time for a decode step"),
    ):
        result = report(log, "--baseline", saved(baseline))
        assert (result["speedup"], result["tokens_per_step"]) == (None, approx(2.5))
        assert reason in result["not_measured"]["speedup"]


def test_logs_and_recordings_are_each_others_baseline(saved, tmp_path):
    drafting = write_recording(tmp_path / "a.specprof", [Step()] * 40, engine="vllm")
    plain = write_recording(tmp_path / "b.specprof", [PLAIN] * 40, engine="vllm", method=None)
    log = saved(vllm_run(step_ms=5, shares=()))

    result = json.loads(output_of("report", drafting, "--baseline", log, "--json"))
    assert result["break_even"] == approx(2)
    assert "speedup" in result["estimated"]
    assert report(vllm_run(step_ms=19), "--baseline", plain)["break_even"] == approx(2, rel=0.01)


def test_compare_splits_the_change_between_two_logs(saved):
    a, b = saved(vllm_run(**POOR), "a.log"), saved(vllm_run(step_ms=20, **GOOD), "b.log")
    result = json.loads(output_of("compare", a, b, "--json"))
    assert (result["tokens_per_s"]["a"], result["tokens_per_s"]["b"]) == approx((60, 150))
    assert sum(part["effect"] for part in result["parts"].values()) == approx(90)
    assert result["step_ms"]["is_estimate"]
    assert "largest share, by estimate, is from acceptance" in result["summary"]

    both = saved(a.read_text() + b.read_text(), "both.log")
    assert json.loads(output_of("compare", both, both, "--runs", 1, 2, "--json")) == result


def test_compare_falls_back_on_acceptance_without_times(saved):
    a, b = saved(vllm_run(1, **POOR), "a.log"), saved(vllm_run(1, **GOOD), "b.log")
    printed = " ".join(output_of("compare", a, b).split())
    assert "From 1.50 to 3.00 tokens a step" in printed
    assert "too few windows to tell from noise" in printed


def test_each_file_and_each_start_of_saved_metrics_is_a_run(saved):
    files = [saved(vllm_run(**GOOD), "a.log"), saved(vllm_run(start_s=80, **POOR), "b.log")]
    assert lengths(json.loads(output_of("report", *files, "--json"))) == approx([3, 1.5])

    def scrape(drafts, accepted):
        counts = {"drafts": drafts, "draft_tokens": 3 * drafts, "accepted_tokens": accepted}
        return "".join(f"vllm:spec_decode_num_{k}_total {v}.0\n" for k, v in counts.items())

    assert lengths(report(scrape(10, 5) + scrape(100, 200) + scrape(20, 10))) == [3, 1.5]


@pytest.mark.parametrize("engine", ["vllm", "sglang", "llamacpp"])
def test_a_long_log_read_in_chunks_and_merged_gives_the_same_figures(engine, monkeypatch):
    def part(n):
        running, step_ms = 1 + n % 3 * 4, 20 + n % 3 * 5
        if engine == "vllm":
            return vllm_run(10, 100 * n, running, step_ms, shares=(0.5 + n % 5 / 10, 0.2))
        if engine == "sglang":
            return "".join(sglang_line(n, running, step_ms, 2 + n % 5 / 4) for _ in range(10))
        return "".join(
            llamacpp_request(0, 51, 20, 40, (k, 30 * k, 10 * k, 40 * k, 20 * k))
            for k in range(10 * n + 1, 10 * n + 11)
        )

    log = "".join(map(part, range(120)))
    whole = report(log)
    monkeypatch.setattr(chunks, "CHUNK_CHARACTERS", 20_000)
    monkeypatch.setattr(user_files, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(scan, "PASTE_CHARACTERS", 0)
    assert figures(report(log)) == figures(whole)

    monkeypatch.setattr(runs, "MOST_WINDOWS", 800)
    merged = report(log)
    assert merged["counts"] == whole["counts"]
    assert merged["runs"][0]["windows"] == whole["runs"][0]["windows"]
    assert merged["windows"][-1]["window"] < 1000 < whole["windows"][-1]["window"]
    for key in ("accept_length", "tokens_per_step", "step_ms", "tokens_per_s"):
        assert merged[key] == approx(whole[key], rel=0.002)


def test_only_the_latest_of_very_many_runs_are_kept(monkeypatch):
    monkeypatch.setattr(runs, "MOST_RUNS", 4)
    result = report(vllm_run(3, **GOOD) * 9 + vllm_run(3, **POOR))
    assert lengths(result) == approx([3] * 3 + [1.5])
    assert "6 earlier runs are left out." in result["notices"]


@pytest.mark.process
def test_the_command_reads_a_pipe_and_prints_text_and_markdown():
    log = (PASTES / "vllm_ngram.log").read_text()
    printed = cli.run(
        "report",
        "-",
        "--full",
        "--baseline-tps",
        80,
        input=BANNER + vllm_run(shares=(0.9, 0.5, 0.2)),
    ).stdout
    assert "vllm 0.33.0" in printed
    assert re.search(r"tok/s +104\.0 .*, estimated", printed)
    assert re.search(r"speed-up +1\.30x \(estimated", printed)
    assert "| accept length | 4.00 |" in output_of("report", "-", "--markdown", piped=log)


@pytest.mark.parametrize(
    "prefixes",
    [
        ("Qwen-A  | ", "Qwen-B  | "),
        ("llm.1.k2x@node-a    | ", "llm.2.p7y@node-b    | "),
        ("logs/k3.log:", "logs/k5.log:"),
        ("(Engine pid=71) ", "(Engine pid=72) "),
    ],
    ids=["capitals", "swarm", "grep", "ray"],
)
def test_servers_with_replicas_are_told_apart_by_their_prefixes(prefixes):
    log = "".join(
        prefix + sglang_line(second, 2, 10, length, f"DP{rank} TP{rank}")
        for second in range(3)
        for prefix, length in zip(prefixes, (3, 1.5), strict=True)
        for rank in range(2)
    )
    assert lengths(report(log)) == approx([3, 1.5])


def test_after_silence_sglangs_other_draft_length_or_graph_mode_starts_a_run():
    def lines(start_s, length, rate, graph=True):
        own = (sglang_line(start_s + n, 1, 10, length, graph=graph) for n in range(3))
        return "".join(own).replace("rate: 0.50", f"rate: {rate:.2f}")

    first = lines(0, 3, 2 / 5)
    assert lengths(report(first + lines(600, 1.5, 0.5 / 2))) == approx([3, 1.5])
    assert lengths(report(first + lines(600, 1.5, 0.5 / 5, graph=False))) == approx([3, 1.5])
    for same in (first + lines(600, 1.5, 0.5 / 5), lines(0, 3, 3 / 4) + lines(600, 1.5, 1.5 / 4)):
        assert lengths(report(same)) == approx([2.25])


def test_v0s_totals_count_once_however_many_lines_lie_between_them(monkeypatch):
    log = "".join(V0.format(n, 0, 400 * n, 150 * n) + V0_TIMES * 300 for n in range(1, 6))
    monkeypatch.setattr(chunks, "CHUNK_CHARACTERS", 20_000)
    monkeypatch.setattr(user_files, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(runs, "MOST_WINDOWS", 800)
    result = report(log)
    assert [result["counts"][key] for key in ("drafts", "accepted")] == [500, 250]
    assert (len(result["runs"]), result["phase_ms"]["draft"]) == (1, approx(10))
