"""`replay`, for people and for programs."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

from specprof.analysis.ngram_lookup import Sizes
from specprof.analysis.replay import Outcome, Replay, Stage
from specprof.reports.wording import bar, counted

TOOL = "specprof replay"
WIDTH, BAR_WIDTH = 100, 20
SCOPES = {False: "Per request", True: "With a cache shared across requests"}
SHARED_IS_A_MODEL = "a model: requests run in turn, and the cache forgets nothing"


def as_text(replay: Replay, lookup: str, notices: Sequence[str]) -> str:
    lines = [
        f"{TOOL}: {counted(replay.requests, 'request')}, {replay.prompt_tokens:,} tokens of "
        f"prompts and {replay.completion_tokens:,} of completions",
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
    return heading


def _row(replay: Replay, outcome: Outcome) -> str:
    length = "-" if outcome.accept_length is None else f"{outcome.accept_length:.2f}"
    row = (
        f"{_sizes(outcome.sizes):>8}{outcome.draft_length:>7}{outcome.coverage:>10.1%}{length:>15}"
        f"{outcome.tokens_per_step:>13.2f}{outcome.accepted:>12,}{outcome.drafted:>12,}"
    )
    return row


def _warm_up(outcome: Outcome, noun: str, curve: list[Stage]) -> list[str]:
    most = max(stage.tokens_per_step for stage in curve)
    return [
        f"  Warm-up at {_setting(outcome)}",
        f"{noun + 's':>17}{'steps':>11}  coverage  tokens/step",
        *(
            f"{_span(stage.first, stage.last):>17}{stage.request_steps:>11,}{stage.coverage:>10.1%}"
            f"{stage.tokens_per_step:>13.2f}  {bar(stage.tokens_per_step / most, BAR_WIDTH)}"
            for stage in curve
        ),
    ]


def _conclusions(replay: Replay) -> list[str]:
    own, shared = replay.best(False), replay.best(True)
    lines = [
        f"Lookup would reach {own.tokens_per_step:.2f} tokens per step at {_setting(own)}, and "
        f"{shared.tokens_per_step:.2f} with a shared cache at {_setting(shared)}.",
        "That leaves out what longer drafts cost. Add --recording FILE for tok/s.",
    ]
    if own.drafted_past_end:
        lines.append(
            f"An engine's own accepted total would be {own.accepted:,} to "
            f"{own.accepted + own.drafted_past_end:,} there: it also counts tokens accepted past "
            "a request's end, which the traffic does not show."
        )
    return lines


def _setting(outcome: Outcome) -> str:
    return f"n-gram {_sizes(outcome.sizes)}, draft {outcome.draft_length}"


def _sizes(sizes: Sizes) -> str:
    return _span(sizes.least, sizes.most)


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def as_json(replay: Replay, lookup: str, notices: Sequence[str]) -> dict[str, Any]:
    def scope(is_shared: bool) -> list[dict[str, Any]]:
        return [_outcome(replay, each) for each in replay.outcomes if each.is_shared == is_shared]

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
        "notices": list(notices),
    }


def _outcome(replay: Replay, outcome: Outcome) -> dict[str, Any]:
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
        "warm_up": {
            "by_token": [stage._asdict() for stage in outcome.by_token],
            "by_request": [stage._asdict() for stage in outcome.by_request],
        },
    }
