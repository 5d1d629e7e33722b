"""`replay`, for people and for programs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from specprof.analysis.replay.earnings import LookupOutcome, Replay
from specprof.explain.figures import span
from specprof.explain.reasons import explained
from specprof.explain.replay import (
    SHARED_IS_A_MODEL,
    SIMULATED,
    conclusions,
    named_rate,
    named_setting,
)
from specprof.reports import text
from specprof.reports.document import (
    Document,
    Meter,
    Overflow,
    Paragraph,
    Section,
    Table,
    TableColumn,
    TableRow,
)
from specprof.reports.json_marks import fields_of

TOOL = "specprof replay"
BAR_WIDTH = 20
SCOPES = {False: "Per request", True: "With a cache shared across requests"}
JSON_COUNTS = ("request_steps", "drafts", "drafted", "accepted", "drafted_past_end")
# The columns of each table, with their widths.
OUTCOME = {"n-gram": 8, "draft": 7, "coverage": 10, "accept length": 15, "tokens/step": 13}
COUNTS = {"accepted": 12, "drafted": 12}
RATE = {"tok/s (estimate)": 22}
WARM_UP = {"steps": 11, "coverage": 10, "tokens/step": 13}


def as_text(replay: Replay, lookup: str, notices: Sequence[str]) -> str:
    title = (
        f"{TOOL}: requests {replay.requests:,}, prompt tokens {replay.prompt_tokens:,}, "
        f"completion tokens {replay.completion_tokens:,}"
    )
    sections = [Section(title, [Paragraph(SIMULATED)])]
    columns = _columns(OUTCOME | COUNTS if replay.cost is None else OUTCOME | COUNTS | RATE)
    for is_shared, how in ((False, f"as {lookup} drafts"), (True, SHARED_IS_A_MODEL)):
        rows = [_row(replay, each) for each in replay.outcomes if each.is_shared == is_shared]
        outcomes = Table(rows, columns, Overflow.RUNS_ON)
        sections.append(Section(f"{SCOPES[is_shared]} ({how})", [outcomes]))
        sections.append(_warm_up(replay.best(is_shared)))
    notes = [*conclusions(replay), *(f"Note: {notice}." for notice in notices)]
    sections.append(Section(blocks=[Paragraph(note, wraps=True) for note in notes]))
    return text.render(Document(sections))


def _columns(widths: dict[str, int]) -> list[TableColumn]:
    return [TableColumn(heading, width, is_flush_right=True) for heading, width in widths.items()]


def _row(replay: Replay, outcome: LookupOutcome) -> TableRow:
    rate = replay.tokens_per_s(outcome)
    return (
        span(outcome.sizes.least, outcome.sizes.most),
        str(outcome.draft_length),
        f"{outcome.coverage:.1%}",
        "-" if outcome.accept_length is None else f"{outcome.accept_length:.2f}",
        f"{outcome.tokens_per_step:.2f}",
        f"{outcome.accepted:,}",
        f"{outcome.drafted:,}",
        "" if rate is None else named_rate(rate),
    )


def _warm_up(best: LookupOutcome) -> Section:
    unit, curve = ("requests", best.by_request) if best.is_shared else ("tokens", best.by_token)
    most_tokens = max(stage.tokens_per_step for stage in curve)
    rows = [
        (
            span(stage.first, stage.last),
            f"{stage.request_steps:,}",
            f"{stage.coverage:.1%}",
            f"{stage.tokens_per_step:.2f}",
            Meter(stage.tokens_per_step / most_tokens, BAR_WIDTH, "█"),
        )
        for stage in curve
    ]
    columns = [*_columns({unit: 17} | WARM_UP), TableColumn(gap=2)]
    return Section(f"  Warm-up at {named_setting(best)}", [Table(rows, columns, Overflow.RUNS_ON)])


def as_json(replay: Replay, lookup: str, notices: Sequence[str]) -> dict[str, Any]:
    def scope(is_shared: bool) -> list[dict[str, Any]]:
        return [_outcome(replay, each) for each in replay.outcomes if each.is_shared == is_shared]

    cost, draft_free = replay.cost, replay.draft_free_tokens_per_s
    return {
        "tool": TOOL,
        "schema": 1,
        "is_simulated": True,
        "lookup": lookup,
        **fields_of(replay, "requests", "prompt_tokens", "completion_tokens"),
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
        "counts": fields_of(outcome, *JSON_COUNTS),
        **fields_of(outcome, "coverage", "accept_length", "tokens_per_step"),
        "tokens_per_s": rate and rate._asdict(),
        "warm_up": {
            "by_token": [stage._asdict() for stage in outcome.by_token],
            "by_request": [stage._asdict() for stage in outcome.by_request],
        },
    }
