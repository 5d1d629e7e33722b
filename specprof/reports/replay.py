"""`replay`, for people and for programs."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

from specprof.analysis.replay.earnings import LookupOutcome, RateRange, Replay, WarmUpStage
from specprof.analysis.replay.ngram_lookup import NgramSizes
from specprof.explain.reasons import explained

TOOL = "specprof replay"
WIDTH, BAR_WIDTH = 100, 20
SCOPES = {False: "Per request", True: "With a cache shared across requests"}
SHARED_IS_A_MODEL = "a model: requests run in turn, and the cache forgets nothing"


def as_text(replay: Replay, lookup: str, notices: Sequence[str]) -> str:
    lines = [
        f"{TOOL}: requests {replay.requests:,}, prompt tokens {replay.prompt_tokens:,}, "
        f"completion tokens {replay.completion_tokens:,}",
        "Every figure is simulated, as if each completion were the model's greedy output.",
    ]
    for is_shared, how in ((False, f"as {lookup} drafts"), (True, SHARED_IS_A_MODEL)):
        best = replay.best(is_shared)
        lines += ["", f"{SCOPES[is_shared]} ({how})", _heading(replay)]
        lines += [
            _row(replay, outcome) for outcome in replay.outcomes if outcome.is_shared == is_shared
        ]
        noun, curve = ("request", best.by_request) if is_shared else ("token", best.by_token)
        lines += ["", *_warm_up(best, noun, curve)]
    notes = [*_conclusions(replay), *(f"Note: {notice}." for notice in notices)]
    return "\n".join([*lines, "", *(textwrap.fill(note, WIDTH) for note in notes)])


def _heading(replay: Replay) -> str:
    heading = (
        f"  n-gram  draft  coverage  accept length  tokens/step{'accepted':>12}{'drafted':>12}"
    )
    return heading if replay.cost is None else f"{heading}{'tok/s (estimate)':>22}"


def _row(replay: Replay, outcome: LookupOutcome) -> str:
    length = "-" if outcome.accept_length is None else f"{outcome.accept_length:.2f}"
    row = (
        f"{_sizes(outcome.sizes):>8}{outcome.draft_length:>7}{outcome.coverage:>10.1%}{length:>15}"
        f"{outcome.tokens_per_step:>13.2f}{outcome.accepted:>12,}{outcome.drafted:>12,}"
    )
    rate = replay.tokens_per_s(outcome)
    return row if rate is None else f"{row}{_rate(rate):>22}"


def _warm_up(outcome: LookupOutcome, noun: str, curve: list[WarmUpStage]) -> list[str]:
    scale = BAR_WIDTH / max(stage.tokens_per_step for stage in curve)
    return [
        f"  Warm-up at {_setting(outcome)}",
        f"{noun + 's':>17}{'steps':>11}  coverage  tokens/step",
        *(
            f"{_span(stage.first, stage.last):>17}{stage.request_steps:>11,}{stage.coverage:>10.1%}"
            f"{stage.tokens_per_step:>13.2f}  {'█' * round(scale * stage.tokens_per_step)}"
            for stage in curve
        ),
    ]


def _conclusions(replay: Replay) -> list[str]:
    def reach(outcome: LookupOutcome) -> str:
        rate = replay.tokens_per_s(outcome)
        speed = "" if rate is None else f" and an estimated {_rate(rate)} tok/s"
        return f"{outcome.tokens_per_step:.2f} tokens per step{speed} at {_setting(outcome)}"

    own, shared = replay.best(False), replay.best(True)
    lines = [f"Best per request: {reach(own)}.", f"Best with a shared cache: {reach(shared)}."]
    cost, draft_free = replay.cost, replay.draft_free_tokens_per_s
    if cost is None or draft_free is None:
        lines.append("That leaves out what longer drafts cost. Add --recording FILE for tok/s.")
    else:
        lines.append(
            f"With no drafts: an estimated {_rate(draft_free)} tok/s. Step times are from the "
            f"recording, at batch {cost.requests_at_once:.1f}."
        )
        if cost.open_question:
            lines.append(f"To narrow the ranges: {explained(cost.open_question)}.")
    if own.drafted_past_end:
        lines.append(
            f"At {_setting(own)}, the engine would count {own.accepted:,} to "
            f"{own.accepted + own.drafted_past_end:,} accepted tokens: it includes those past a "
            "request's end, which the traffic does not show."
        )
    return lines


def _rate(rate: RateRange) -> str:
    if rate.high is None:
        return f"{rate.low:.1f} or more"
    low, high = f"{rate.low:.1f}", f"{rate.high:.1f}"
    return low if low == high else f"{low} to {high}"


def _setting(outcome: LookupOutcome) -> str:
    return f"n-gram {_sizes(outcome.sizes)}, draft {outcome.draft_length}"


def _sizes(sizes: NgramSizes) -> str:
    return _span(sizes.least, sizes.most)


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def as_json(replay: Replay, lookup: str, notices: Sequence[str]) -> dict[str, Any]:
    def scope(is_shared: bool) -> list[dict[str, Any]]:
        return [_outcome(replay, each) for each in replay.outcomes if each.is_shared == is_shared]

    cost, draft_free = replay.cost, replay.draft_free_tokens_per_s
    return {
        "tool": TOOL,
        "schema": 1,
        "is_simulated": True,
        "lookup": lookup,
        "requests": replay.requests,
        "prompt_tokens": replay.prompt_tokens,
        "completion_tokens": replay.completion_tokens,
        "per_request": scope(False),
        "shared_cache": scope(True),
        "requests_at_once": cost and cost.requests_at_once,
        "draft_free_tokens_per_s": draft_free and draft_free._asdict(),
        "open_question": cost and cost.open_question and explained(cost.open_question),
        "notices": list(notices),
    }


def _outcome(replay: Replay, outcome: LookupOutcome) -> dict[str, Any]:
    rate = replay.tokens_per_s(outcome)
    return {
        "ngram_min": outcome.sizes.least,
        "ngram_max": outcome.sizes.most,
        "draft_length": outcome.draft_length,
        "is_best": outcome is replay.best(outcome.is_shared),
        "counts": {
            "request_steps": outcome.request_steps,
            "drafts": outcome.drafts,
            "drafted": outcome.drafted,
            "accepted": outcome.accepted,
            "drafted_past_end": outcome.drafted_past_end,
        },
        "coverage": outcome.coverage,
        "accept_length": outcome.accept_length,
        "tokens_per_step": outcome.tokens_per_step,
        "tokens_per_s": rate and rate._asdict(),
        "warm_up": {
            "by_token": [stage._asdict() for stage in outcome.by_token],
            "by_request": [stage._asdict() for stage in outcome.by_request],
        },
    }
