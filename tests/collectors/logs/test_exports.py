"""Logs as log services export them: wrapped, named by pod, and with the newest line first."""

import random
import re

import pytest
from pytest import approx  # noqa: PT013

from specprof.collectors import user_files
from specprof.collectors.logs.scanning import chunks, order, scan
from specprof.collectors.logs.scanning.exports import plain
from tests.support.exports import EXPORTS, GOOD, POOR, TWO_PODS, by_pod, json_lines, records
from tests.support.llamacpp_lines import chain, request
from tests.support.logs import PASTES, figures, report, sglang_line, sglang_prefill, vllm_run
from tests.support.paths import CASES

pytestmark = pytest.mark.lengthy
INPUTS = CASES / "inputs"
BANNER = "INFO 03-01 11:59:00 Initializing a V1 LLM engine (v0.33.0) with config: model='m'\n"


@pytest.mark.parametrize("step", [1, -1], ids=["oldest-first", "newest-first"])
@pytest.mark.parametrize("export", EXPORTS)
def test_each_pod_of_an_export_is_one_run(export, step):
    result = report(EXPORTS[export](TWO_PODS[::step]))
    assert by_pod(result) == [("aaa", approx((3, 25, 8))), ("bbb", approx((1.5, 25, 8)))]


@pytest.mark.parametrize("export", ["loki", "grafana-json", "insights-csv", "fluent-bit", "stern"])
def test_a_large_export_is_read_as_a_stream(export, monkeypatch):
    rows = records(llm_aaa=vllm_run(300, shares=GOOD), llm_bbb=vllm_run(300, shares=POOR))
    for module, name, size in (
        (user_files, "BLOCK_BYTES", 3000),
        (plain, "HEAD_CHARACTERS", 6000),
        (chunks, "LONGEST_LINE", 9000),
        (chunks, "CHUNK_CHARACTERS", 20_000),
        (scan, "PASTE_CHARACTERS", 0),
        (order, "SAMPLE_ENTRIES", 50),
    ):
        monkeypatch.setattr(module, name, size)
    result = report(EXPORTS[export](rows[::-1]))
    assert by_pod(result) == [("aaa", approx((3, 25, 300))), ("bbb", approx((1.5, 25, 300)))]


def test_an_export_that_was_cut_is_read_as_far_as_it_goes():
    result = report(EXPORTS["grafana-json"](TWO_PODS)[:-900])
    assert by_pod(result) == [("aaa", approx((3, 25, 8))), ("bbb", approx((1.5, 25, 7)))]
    assert "cut short" in " ".join(result["notices"])


def test_the_case_of_two_pods_is_two_runs_of_500_tokens_a_second():
    runs = report((INPUTS / "two_pods.csv").read_bytes())["runs"]
    assert [run["tokens_per_s"] for run in runs] == approx([500, 500])


def test_the_case_of_a_newest_first_log_gives_what_the_log_does():
    names = ("newest_first.log", "vllm_loses_at_load_spec.log")
    backwards, forwards = (report((INPUTS / name).read_bytes()) for name in names)
    assert backwards == forwards


def reverse(log):
    return "".join(reversed(log.splitlines(keepends=True)))


SGLANG = "".join(
    sglang_prefill(n // 3, 0) if n % 7 == 0 else sglang_line(n // 3, 1 + n // 9, 10 + n, 2 + n / 50)
    for n in range(30)
)
LLAMACPP = "".join(
    f"slot launch_slot_: id  0 | task {n} | processing task\n"
    + request("slot-once", n, 50, 20, 30, uptime_s=5 * n)
    + chain(n)
    for n in range(1, 6)
)


@pytest.mark.parametrize(
    "log",
    [
        BANNER + vllm_run(2),
        vllm_run(shares=GOOD) + BANNER.replace("11:59", "12:07") + vllm_run(start_s=500),
        SGLANG,
        LLAMACPP,
        re.sub(r"\S+\.100\.200 I ", "", LLAMACPP),
        re.sub(r"\S+\.100\.200 I |.*launch_slot_.*\n", "", LLAMACPP),
        *((PASTES / name).read_text() for name in ("vllm_ngram.log", "llamacpp_ngram.log")),
    ],
    ids=[
        "two-windows",
        "restart",
        "sglang",
        "llamacpp",
        "no-times",
        "no-launches",
        "real-vllm",
        "real-llamacpp",
    ],
)
def test_any_engines_log_gives_the_same_newest_first(log):
    assert report(reverse(log)) == report(log)


def test_lines_of_one_second_may_keep_their_order_or_be_shuffled():
    windows = [vllm_run(1, 10 * n, shares=(0.5 + n / 100, 0.2)) for n in range(30)]
    clean, lines = figures(report("".join(windows))), "".join(windows).splitlines(keepends=True)
    assert figures(report("".join(reversed(windows)))) == clean
    random.Random(0).shuffle(lines)
    assert figures(report("".join(lines))) == clean


@pytest.mark.parametrize(
    "prefix", ["Here it is ", "k=3: ", "MTP-3: ", "   17\t", "17:", "stdout F ", "Try no. 2 says "]
)
def test_words_before_one_line_name_no_server(prefix):
    assert figures(report(prefix + vllm_run())) == figures(report(vllm_run()))


def test_a_source_that_is_only_a_stream_names_no_server():
    def record(_, __, line):
        return {"log": line, "source": "stderr" if "SpecDecoding" in line else "stdout"}

    assert report(json_lines(record)(records(llm=vllm_run()))) == report(vllm_run())


def test_a_json_loggers_file_names_no_server_and_its_time_counts():
    def record(time, _, line):
        filename, message = re.search(r"\[(\w+\.py):1\] (.*)", line).groups()
        return {"asctime": f"{time:%Y-%m-%d %H:%M:%S}", "filename": filename, "message": message}

    result = report(json_lines(record)(records(llm=vllm_run())[::-1]))
    assert figures(result) == figures(report(vllm_run()))
