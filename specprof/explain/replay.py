"""What `replay` concludes, and what its figures rest on."""

from __future__ import annotations

from specprof.analysis.replay.earnings import LookupOutcome, RateRange, Replay
from specprof.explain.figures import span
from specprof.explain.reasons import explained

SIMULATED = "Every figure is simulated, as if each completion were the model's greedy output."
SHARED_IS_A_MODEL = "a model: requests run in turn, and the cache forgets nothing"


def conclusions(replay: Replay) -> list[str]:
    def reach(outcome: LookupOutcome) -> str:
        rate = replay.tokens_per_s(outcome)
        speed = "" if rate is None else f" and an estimated {named_rate(rate)} tok/s"
        return f"{outcome.tokens_per_step:.2f} tokens per step{speed} at {named_setting(outcome)}"

    own, shared = replay.best(False), replay.best(True)
    lines = [f"Best per request: {reach(own)}.", f"Best with a shared cache: {reach(shared)}."]
    cost, draft_free = replay.cost, replay.draft_free_tokens_per_s
    if cost is None or draft_free is None:
        lines.append("That leaves out what longer drafts cost. Add --recording FILE for tok/s.")
    else:
        lines.append(
            f"With no drafts: an estimated {named_rate(draft_free)} tok/s. Step times are from the "
            f"recording, at batch {cost.requests_at_once:.1f}."
        )
        if cost.open_question:
            lines.append(f"To narrow the ranges: {explained(cost.open_question)}.")
    if own.drafted_past_end:
        lines.append(
            f"At {named_setting(own)}, the engine would count {own.accepted:,} to "
            f"{own.accepted + own.drafted_past_end:,} accepted tokens: it includes those past a "
            "request's end, which the traffic does not show."
        )
    return lines


def named_rate(rate: RateRange) -> str:
    if rate.high is None:
        return f"{rate.low:.1f} or more"
    low, high = f"{rate.low:.1f}", f"{rate.high:.1f}"
    return low if low == high else f"{low} to {high}"


def named_setting(outcome: LookupOutcome) -> str:
    return f"n-gram {span(outcome.sizes.least, outcome.sizes.most)}, draft {outcome.draft_length}"
