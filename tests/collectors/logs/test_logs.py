"""What each engine's lines give, from the rigs' own logs and from lines with known contents."""

import json
import re

import pytest
from pytest import approx  # noqa: PT013

from tests.support.logs import (
    PASTES,
    V0,
    V0_TIMES,
    llamacpp_request,
    report,
    sglang_line,
    sglang_prefill,
    vllm_run,
    vllm_window,
)


def real(name):
    return report((PASTES / name).read_bytes())


def causes(result):
    return [finding["cause"] for finding in result["verdict"]["findings"]]


@pytest.mark.parametrize("name", ["vllm_ngram.log", "vllm_ngram.prom"])
def test_real_vllm_gives_its_own_counts(name):
    result = real(name)
    assert [result["counts"][key] for key in ("drafts", "drafted", "accepted")] == [47, 188, 141]
    assert result["accept_length"] == 4
    assert result["tokens_per_step"] == approx(1 + 141 / 98, rel=0.01)
    assert result["coverage"] == approx(47 / 98, rel=0.02)
    assert result["accepted_by_position"] == approx([n / 47 for n in (44, 38, 30, 29)], abs=0.03)
    assert result["steps"] is None
    assert "low-coverage" in causes(result)


def test_real_start_up_lines_describe_the_server_and_leave_other_settings_out():
    engine = real("vllm_ngram.log")["engine"]
    described = [engine[key] for key in ("name", "version", "method", "draft_depth", "ranks")]
    assert described == ["vllm", "0.33.0", "ngram", 4, 1]
    assert engine["settings"]["enforce_eager"] is True

    text = (PASTES / "sglang_eagle.log").read_text()
    assert "'api_key': None" in text
    result = report(text.replace("'api_key': None", "'api_key': 'hunter2'"))
    described = [result["engine"][key] for key in ("name", "method", "draft_depth", "model")]
    assert described == ["sglang", "eagle", 4, "llama"]
    assert "hunter2" not in json.dumps(result)


def test_real_sglang_is_timed_only_where_it_was_not_idle():
    result = real("sglang_eagle.log")
    assert result["accept_length"] == approx(1 + 281 / 120, rel=0.005)
    assert [window["is_timed"] for window in result["windows"]] == [False, False, True]
    assert result["step_ms"] == approx(3.52 / 20.35 * 1000)
    assert set(result["counts"].values()) == {None}
    assert result["coverage"] is None


def test_real_llamacpp_counts_every_step():
    result = real("llamacpp_ngram.log")
    steps = 2 * 63 - 52  # each request's first token is its prompt's
    assert result["counts"] == {"request_steps": steps, "drafts": 14, "drafted": 54, "accepted": 52}
    assert result["coverage"] == approx(14 / steps)
    assert "tokens_per_step" not in result["estimated"]
    assert result["drafters"]["ngram-simple"]["accepted"] == 52
    assert result["engine"]["model"] == "target.gguf"


def test_accept_length_is_pooled_and_not_averaged():
    result = report(vllm_window(0, 1, 10, [10, 10, 10]) + vllm_window(10, 1, 990, [99, 0, 0]))
    assert result["accept_length"] == approx(1 + 129 / 1000)
    assert result["accepted_by_position"] == approx([0.109, 0.01, 0.01])


def test_steps_without_a_draft_count_in_tokens_per_step():
    windows = [vllm_window(10 * n, 1, 10, [10, 10, 10], plain_steps=490) for n in (0, 2, 3)]
    windows.insert(1, vllm_window(10, 1, plain_steps=1500))
    result = report("".join(windows))
    assert result["accept_length"] == 4
    assert result["tokens_per_step"] == approx(1 + 90 / 3000)
    assert result["verdict"]["limit"] == "proposer"
    assert {"tokens_per_step", "coverage"} <= result["estimated"].keys()


def test_drafts_of_uneven_length_are_counted_by_estimate():
    result = report(vllm_window(0, 1, 200, [150, 50, 10, 5], drafted=430))
    assert result["counts"]["drafts"] == 200
    assert "counts.drafts" in result["estimated"]


def test_vllms_step_time_leaves_out_idle_time_prefill_and_changing_load():
    odd = [
        vllm_window(40, 8, 100, [80, 50, 20]),  # the load changed
        vllm_window(50, 8, 100, [80, 50, 20], prompt=500),
        vllm_window(300, 8, 100, [80, 50, 20]),  # after silence
        vllm_window(310, 0, 100, [80, 50, 20]),
    ]
    result = report(vllm_run(4, running=2, step_ms=20) + "".join(odd))
    assert [window["is_timed"] for window in result["windows"]] == [
        False,
        *[True] * 3,
        *[False] * 4,
    ]
    assert (result["step_ms"], result["batch"]) == approx((20, 2))
    assert result["tokens_per_s"] == approx(2 * 2.5 / 0.02)
    assert {"step_ms", "tokens_per_s"} <= result["estimated"].keys()


def test_a_server_that_always_prefills_is_timed_with_that_caveat():
    result = report(vllm_run(running=30, prompt=900))
    assert result["step_ms"] == approx(25)
    assert "also hold prefill" in result["estimated"]["step_ms"]


def test_a_shorter_log_interval_is_noticed():
    # Each window has the rate of 400 steps in ten seconds, and lasts two.
    result = report("".join(vllm_window(2 * n, 1, plain_steps=400) for n in range(10)))
    assert result["counts"]["request_steps"] == 800
    assert result["step_ms"] == approx(25)


def test_sglangs_first_line_after_idle_time_is_dropped_with_or_without_its_prefill_line():
    lines = [sglang_line(0, 1, 5000, 2.0), *(sglang_line(n, 1, 10, 2.0) for n in (1, 2))]
    for text in ("".join(lines), sglang_prefill(0, 0) + sglang_line(0, 1, 12, 2.0) + lines[1]):
        assert report(text)["step_ms"] == approx(10)


def test_sglangs_lengths_are_weighted_by_load_and_its_replicas_add_up():
    result = report(sglang_line(0, 1, 10, 4.0) + sglang_line(1, 9, 10, 2.0))
    assert result["accept_length"] == approx(2.2)
    assert "accept_length" in result["estimated"]

    ranks = [f"DP{n} TP{n} PID{100 + n}" for n in range(4)]
    result = report("".join(sglang_line(s, 2, 10, 2.0, own) for s in range(5) for own in ranks))
    assert (len(result["runs"]), result["engine"]["replicas"]) == (1, 4)
    assert result["tokens_per_s"] == approx(4 * 2 * 2 / 0.01)


def test_a_length_of_one_without_counts_names_both_of_its_causes():
    result = report(sglang_line(0, 48, 10, 1.0))
    assert "nothing-accepted" in causes(result)
    assert result["what_if"]["proposer"]["is_lower_bound"]  # the draft's depth is not known


def test_v0_counts_emitted_tokens_and_calls_the_forward_pass_scoring():
    result = report(V0.format(0, 220, 400, 120) + V0_TIMES + V0.format(5, 440, 800, 300))
    assert result["accept_length"] == approx(300 / 200)
    assert [window["accept_length"] for window in result["windows"][:2]] == approx([1.2, 1.8])
    assert result["phase_ms"] == {"draft": 10, "verify": 30, "all_reduce": None}
    assert result["budget_ms"]["sample"] == 1.5
    assert result["step_ms"] is None

    alone = report(V0_TIMES)
    assert alone["phase_ms"]["draft"] is None
    assert "the draft length is missing" in alone["not_measured"]["draft"]


def test_llamacpps_statistics_are_cumulative_and_may_be_kept_by_slot():
    first = llamacpp_request(0, 51, 20, 40, (1, 30, 10, 40, 20))
    shared = first + llamacpp_request(1, 31, 10, 32, (2, 50, 18, 72, 30))
    by_slot = first + llamacpp_request(1, 31, 10, 32, (1, 20, 8, 32, 10))
    for text in (shared, by_slot):
        result = report(text)
        assert result["counts"] == {
            "request_steps": 50,
            "drafts": 18,
            "drafted": 72,
            "accepted": 30,
        }
        assert [window["step_ms"] for window in result["windows"][:2]] == approx([20, 20])
        assert result["phase_ms"]["draft"] == approx(4)
        assert len(result["runs"]) == 1


def test_llamacpps_two_maps_print_one_name():
    line = (
        "statistics ngram-map-k: #calls(b,g,a) = {0} {1} {2}, #gen drafts = {2}, "
        "#acc drafts = {2}, #gen tokens = {3}, #acc tokens = {3}\n"
    )
    rows = [(1, 5, 5, 18), (1, 0, 0, 0), (2, 27, 5, 18), (2, 22, 2, 3)]
    result = report("".join(line.format(*row) for row in rows))
    assert len(result["runs"]) == 1
    accepted = {name: each["accepted"] for name, each in result["drafters"].items()}
    assert accepted == {"ngram-map-k": 18, "ngram-map-k4v": 3}


def test_llamacpps_slots_share_the_drafters_calls():
    one = llamacpp_request(0, 51, 20, 40, (2, 30, 20, 80, 40))
    result = report(one + llamacpp_request(1, 51, 20, 40, (2, 30, 20, 80, 40)))
    assert result["counts"]["request_steps"] == 60

    assert "tokens_per_step" in report(one)["estimated"]  # the other request is not in the paste


def test_replies_are_pooled_and_their_length_is_a_bound():
    timings = {"predicted_n": 41, "predicted_ms": 600.0, "draft_n": 60, "draft_n_accepted": 10}
    result = report(f"{json.dumps({'content': 'x', 'timings': timings})}\n" * 2)
    assert result["counts"] == {"request_steps": 60, "drafts": None, "drafted": 120, "accepted": 20}
    assert result["step_ms"] == approx(20)
    assert result["accept_length"] == result["tokens_per_step"] == approx(4 / 3)
    assert "accept_length" in result["estimated"]


def test_a_replys_histogram_gives_the_positions():
    counts = {"num_spec_steps": 10, "num_accepted_draft_tokens": 7, "num_draft_tokens": 20}
    result = report(json.dumps({"acceptance_histogram": [5, 3, 2], **counts}))
    assert (result["accept_length"], result["accepted_by_position"]) == (1.7, [0.5, 0.2])


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("warning", "cause", "phrase"),
    [
        (
            "CUDAGraphMode.FULL is not supported with spec-decode for attention backend Some "
            "(support: NEVER); setting cudagraph_mode=NONE",
            "lost-graphs",
            "mode to NONE",
        ),
        ("Overriding cudagraph_mode from FULL to PIECEWISE.", "lost-graphs", "mode to PIECEWISE"),
        (
            "Custom allreduce is disabled because it's not supported on more than two PCIe-only "
            "GPUs. To silence this warning, specify more.",
            "interconnect",
            "more than two PCIe-only GPUs",
        ),
        (
            "Custom allreduce is disabled because your platform lacks GPU P2P capability.",
            "interconnect",
            "lacks GPU P2P capability",
        ),
    ],
)
def test_a_start_up_warning_is_a_finding_of_its_own_run(warning, cause, phrase):
    line = f"(Worker_TP0 pid=9) WARNING 03-01 11:59:00 [x.py:1] {warning}\n"
    for text in (line, line * 4 + vllm_run(), vllm_run(pid=2) + line + vllm_run(start_s=900)):
        result = report(text)
        assert causes(result).count(cause) == 1
        assert phrase in result["verdict"]["summary"]
    assert cause not in causes(report(text, "--run", 1))


def test_graphs_that_stay_full_are_no_finding():
    line = "CUDAGraphMode.FULL is not supported with X; setting cudagraph_mode=FULL_AND_PIECEWISE\n"
    assert "lost-graphs" not in causes(report(line + vllm_run()))


def test_a_list_of_positions_that_is_cut_among_its_zeros_changes_no_figure():
    for shares, length in (((0.6, 0.2, 0, 0, 0, 0), 1.8), ((0, 0, 0, 0, 0, 0), 1)):
        log = vllm_run(3, shares=shares)
        result = report(log.rpartition("0.000, 0.000, Avg")[0])
        assert len(result["runs"]) == 1
        assert (result["accept_length"], result["engine"]["draft_depth"]) == (approx(length), 6)


def test_lines_that_are_printed_twice_count_once():
    log = vllm_run()
    doubled = report("".join(2 * line for line in log.splitlines(keepends=True)))
    assert doubled["counts"] == report(log)["counts"]
    assert (doubled["tokens_per_step"], doubled["step_ms"]) == approx((2.5, 25))


def test_replicas_that_log_for_themselves_keep_their_lines_apart():
    def own(n, **more):
        log = vllm_run(engine=n, pid=n + 5, **more).replace("APIServer", f"APIServer_DP{n}")
        return log.splitlines(keepends=True)

    lines = zip(own(0), own(1, running=4), strict=True)
    result = report("".join(line for both in lines for line in both))
    assert (len(result["runs"]), result["engine"]["replicas"]) == (1, 2)
    assert (result["tokens_per_step"], result["step_ms"]) == approx((2.5, 25))


def test_sglangs_length_is_read_from_a_line_that_was_trimmed_to_it():
    assert report("Decode batch, accept len: 2.25, accept rate: 0.42\n")["accept_length"] == 2.25


def test_a_warning_without_a_full_stop_ends_with_its_line():
    warning = "Custom allreduce is disabled because of missing custom allreduce library\n"
    summary = report(warning + "INFO Loading weights.\n" + vllm_run())["verdict"]["summary"]
    assert "missing custom allreduce library." in summary
    assert "Loading" not in summary


def test_a_window_whose_line_of_speculation_was_lost_is_not_one_without_drafts():
    lines = vllm_run().splitlines(keepends=True)
    result = report("".join(lines[:5] + lines[6:]))
    assert (result["tokens_per_step"], result["coverage"]) == approx((2.5, 1))

    # Had it printed none, the next line's rates would cover both windows.
    lines[7] = lines[7].replace("Drafted throughput: 120.00", "Drafted throughput: 60.00")
    assert report("".join(lines[:5] + lines[6:]))["coverage"] < 0.8


def test_v0s_older_wording_is_read_and_a_cut_line_is_no_sign_of_speculation_off():
    load, line = vllm_window(0, 1, plain_steps=100), V0.format(0, 220, 400, 120)
    older = re.sub(r"(draft|emitted) tokens:", r"\1 tokens tokens:", line)
    assert report(load + older)["accept_length"] == approx(1.2)
    assert [run["is_speculative"] for run in report(load + line[:-30])["runs"]] == [True]


def test_an_sglang_line_that_lost_its_length_is_not_one_of_plain_decoding():
    result = report(sglang_line(0, 4, 10, 2.5).replace("accept len: 2.50, ", ""))
    assert (result["tokens_per_step"], result["step_ms"]) == (None, None)


def test_a_step_time_from_sglangs_first_line_alone_names_its_doubt():
    first, second = sglang_line(0, 1, 900, 2.5), sglang_line(1, 1, 10, 2.5)
    assert "idle time" in report(first)["estimated"]["step_ms"]
    assert "idle time" not in report(first + second)["estimated"]["step_ms"]


def test_a_drafter_in_the_api_servers_arguments_that_never_drafts_is_not_speculating():
    arguments = "non-default args: {'model': 'm', 'speculative_config': {'method': 'ngram'}}\n"
    assert causes(report(arguments + vllm_run(shares=())))[0] == "not-speculating"
