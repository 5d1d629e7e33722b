"""The forms that llama-server's lines have had, and pastes of them."""

import json
import re

import pytest
from pytest import approx  # noqa: PT013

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
            + statistics("draft", requests, 50 * requests, 50 * requests, accepted * requests)
            for requests in (1, 2)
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
