"""What sentences and tables call a baseline, a batch, a GPU and some ranks."""

from __future__ import annotations

from itertools import groupby

from specprof.analysis.measure.against_plain.baseline import DRAFT_FREE, TRIAL
from specprof.analysis.measure.parallel.ranks import WaitedFor
from specprof.model.figure import Known
from specprof.model.gpus import Card

BASELINE_ORIGINS = {
    "given": "the given tok/s",
    "recording": "the baseline recording",
    DRAFT_FREE: DRAFT_FREE,
    TRIAL: "the trial",
    "log": "the baseline's log",
    "benchmark": "the baseline's result",
    "metrics": "the baseline's metrics",
    "url": "the baseline recording",
    "traces": "the baseline's traces",
}


def listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def named_batch(batch: Known) -> str:
    """It names a load, and so has no mark."""
    return f"a batch of {batch.value:.0f}"


def named_batches(least: Known, most: Known) -> str:
    if round(least.value) == round(most.value):
        return named_batch(least)
    return f"batches of {least.value:.0f} to {most.value:.0f}"


def gpu_name(card: Card) -> str:
    ranks = ", ".join(map(str, card.ranks))
    noun = "rank" if len(card.ranks) == 1 else "ranks"
    name = f"GPU {card.index_on_node} of {card.node}" if card.node else f"GPU {card.index}"
    return f"{name} ({noun} {ranks})" if ranks else name


def named_ranks(ranks: list[int]) -> str:
    runs = [[r for _, r in run] for _, run in groupby(enumerate(ranks), lambda p: p[1] - p[0])]
    spans = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"ranks {spans}" if len(ranks) > 1 else f"rank {spans}"


def named_late_ranks(*groups: WaitedFor) -> str:
    return " and ".join(
        named_ranks(late.ranks) + (f" on {', '.join(late.nodes)}" if late.nodes else "")
        for late in groups
    )
