"""The forms that llama-server's lines have had, and pastes of them."""

import json
import re
from pathlib import Path

import pytest
from pytest import approx  # noqa: PT013

from specprof.collectors.engines.llamacpp.log import requests
from tests.support.llamacpp_lines import chain, request, statistics
from tests.support.logs import DAMAGE, figures, report


def three_requests(form):
    counts = [(40, 30, 20), (20, 0, 0), (40, 20, 30)]
    return "".join(request(form, 10 * n, *own, slot=n % 2) for n, own in enumerate(counts))


@pytest.mark.parametrize("form", ["slot-once", "slot-twice", "slot-always", "long-names"])
def test_a_requests_time_and_acceptance_belong_together_in_every_form(form):
    result = report(three_requests(form))
    assert len(result["runs"]) == 1
    assert (result["counts"]["request_steps"], result["counts"]["accepted"]) == (100, 50)
    assert (result["tokens_per_step"], result["step_ms"]) == approx((1.5, 20))
    if form in ("slot-always", "long-names"):
        assert (result["accept_length"], result["coverage"]) == approx((2, 0.5))
        assert {"counts.drafts", "coverage"} <= result["estimated"].keys()


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_changes_nothing_in_the_newest_form(damage):
    log = three_requests("slot-always")
    assert figures(report(DAMAGE[damage](log))) == figures(report(log))


def test_a_request_that_accepted_nothing_counts_in_the_accept_length():
    result = report(request("slot-always", 1, 50, 100, 50) + request("slot-always", 2, 150, 0, 150))
    assert result["accept_length"] == approx(1.5)


def test_a_last_request_that_was_cut_before_its_acceptance_is_left_out():
    whole = request("slot-always", 1, 50, 50, 50) + request("slot-always", 2, 50, 50, 50)
    for end in ("total time", " accepted /"):
        result = report(whole.rpartition(end)[0])
        assert (result["tokens_per_step"], result["step_ms"]) == approx((2, 20))


@pytest.mark.parametrize(
    "log",
    [
        request("slot-always", 90, 50, 100, 50) + request("slot-always", 5, 50, 25, 50),
        request("slot-once", 0, 50, 100, 50) + request("slot-once", 0, 50, 25, 50, uptime_s=9),
        request("slot-once", 1, 50, 100, 50)
        + statistics("draft-mtp", 1, 50, 50, 100)
        + request("slot-once", 2, 50, 25, 50, slot=1)
        + statistics("draft-mtp", 1, 50, 50, 25),
    ],
    ids=["uptime", "first-task", "counters-of-another-slot"],
)
def test_a_restart_is_noticed_without_its_start_up_lines(log):
    assert [run["tokens_per_step"] for run in report(log)["runs"]] == approx([3, 1.5])


def test_requests_without_statistics_are_another_servers():
    plain = request("slot-once", 2, 50, 0, 0) + request("slot-once", 3, 50, 0, 0)
    result = report(request("slot-once", 1, 50, 50, 50) + chain(1) + plain)
    assert [run["is_speculative"] for run in result["runs"]] == [True, False]
    assert result["tokens_per_step"] == approx(2)


def test_a_paste_may_begin_and_end_inside_a_chain():
    lines = (chain(1) + chain(2) + chain(3)).splitlines(keepends=True)
    result = report("".join(lines[1:-1]))
    assert len(result["runs"]) == 1
    assert [each["accepted"] for each in result["drafters"].values()] == [60, 40]


def test_a_restart_of_a_build_that_counts_by_slot_starts_one_run():
    def slots(accepted):
        return "".join(
            re.sub(r"\d+\.\d\d\.100\.200 I ", "", request("slot-once", 7, 50, accepted, 50, slot))
            + statistics("draft", n, 50 * n, 50 * n, accepted * n)
            for n in (1, 2)
            for slot in (0, 1)
        )

    result = report(slots(100) + slots(25))
    assert [run["counts"]["accepted"] for run in result["runs"]] == [400, 100]


def test_the_running_totals_of_a_streamed_reply_count_once():
    def part(prompt_ms, steps):
        timings = {"prompt_ms": prompt_ms, "predicted_n": 1 + 2 * steps, "predicted_ms": 20 * steps}
        timings |= {"draft_n": 4 * steps, "draft_n_accepted": steps}
        return f"data: {json.dumps({'timings': timings})}\n\n"

    result = report("".join(part(ms, steps) for ms in (31.5, 47.25) for steps in range(1, 11)))
    assert (result["counts"]["request_steps"], result["counts"]["accepted"]) == (20, 20)


def event(name, slot):
    words = "processing task" if name == "launch_slot_" else "stop processing: n_tokens = 9"
    return f"slot {name:>12}: id  {slot} | task 7 | {words}\n"


def without_times(story):
    """`+1` launches a request of a second in slot 1, `-1` ends it, and `x1` cancels it."""
    lines = []
    for sign, slot in story.split():
        if sign == "-":
            lines.append(re.sub(r"\S+\.100\.200 I ", "", request("slot-once", 7, 50, 50, 50, slot)))
        lines.append(event("launch_slot_" if sign == "+" else "release", slot))
    return "".join(lines)


@pytest.mark.parametrize("form", ["slot-once", "slot-always"])
def test_requests_whose_times_overlap_share_their_steps(form):
    log = "".join(
        request(form, 1 + slot, 150, 150, 150, slot, uptime_s=end_s)
        for end_s in (10, 20)
        for slot in range(3)
    )
    result = report(log)
    assert (result["batch"], result["step_ms"], result["tokens_per_s"]) == approx((3, 20, 300))


@pytest.mark.parametrize(
    ("story", "batch"),
    [
        ("+3 -3 +2 -2 +1 -1", 1),
        ("+3 x3 +2 -2 +1 -1", 1),
        ("+0 +1 -0 +0 -1 +1 -0 +0 -1 +1 -0", 2),
        ("-0 +0 -1 +1 -0 +0 -1", 2),
        ("+0 +1 +2 -0 -1 -2", None),
        ("+0 +1 x1 -0 -1", None),
    ],
)
def test_without_times_the_order_of_launches_gives_the_batch_or_nothing(story, batch):
    result = report(without_times(story))
    assert (result["batch"], result["tokens_per_s"]) == (batch, batch and approx(100 * batch))
    assert result["tokens_per_step"] == approx(2)


def test_a_server_with_several_slots_has_no_batch_where_its_lines_cannot_tell():
    log = re.sub(r"(?m)^.*release.*\n", "", without_times("-0 -0"))
    assert report(log)["batch"] == 1
    result = report("srv    load_model: initializing slots, n_slots = 4\n" + log)
    assert (result["batch"], result["tokens_per_s"]) == (None, None)
    assert "a request got 100.0 tok/s" in result["not_measured"]["step_ms"]


def test_a_request_without_drafts_is_plain_decoding_only_if_it_ran_alone():
    def log(apart_s):
        return "".join(
            request("slot-once", 1, 100, 0, 0, 0, at_s)
            + request("slot-once", 2, 100, 100, 100, 1, at_s + apart_s)
            for at_s in (10, 20, 30)
        )

    assert report(log(apart_s=5))["speedup"] == approx(1.5)
    assert report(log(apart_s=0))["speedup"] is None


@pytest.mark.parametrize(
    ("flags", "method"),
    [
        ("--spec-type ngram-mod", "ngram-mod"),
        ("-md draft.gguf --api-key hunter2", "draft-simple"),
        ("--spec-type none", None),
        ("-c 512", None),
    ],
)
def test_a_drafter_on_the_command_line_that_never_drafts_is_not_speculating(flags, method):
    case = Path(__file__).parents[2] / "cases" / "inputs" / "llamacpp_lookup_never_drafts.log"
    result = report(case.read_text().replace("--spec-type ngram-mod", flags))
    assert result["engine"]["method"] == method
    causes = [finding["cause"] for finding in result["verdict"]["findings"]]
    assert ("not-speculating" in causes) == bool(method)
    assert "hunter2" not in json.dumps(result)


@pytest.mark.parametrize(
    "start",
    [
        "./llama-server \\\n  -m tiny.gguf \\\n  --spec-type ngram-mod \\\n  -c 512\n",
        "srv load_model: loading model 'a.gguf'\nsrv load_model: loading draft model 'b.gguf'\n",
    ],
)
def test_other_signs_of_a_drafter_that_never_drafts(start):
    result = report(start + request("slot-once", 1, 200, 0, 0))
    assert result["verdict"]["findings"][0]["cause"] == "not-speculating"


def test_a_batch_is_the_same_where_the_log_is_long(monkeypatch):
    log = "".join(
        request("slot-once", 1 + slot, 150, 150, 150, slot, uptime_s=10 * n + 10 + slot)
        for n in range(20)
        for slot in range(3)
    )
    whole = report(log)
    monkeypatch.setattr(requests, "MOST_HELD", 16)
    monkeypatch.setattr(requests, "NEIGHBOURS", 4)
    assert report(log) == whole
    assert whole["batch"] > 1.5
