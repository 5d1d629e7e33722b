"""Predict a change from a recording, make it on the real engine, and compare.

A prediction sees only the run before the change and a plain run of the same round. Figures are
medians over the rounds. Recordings already in FOLDER are used again. usage: FOLDER [ROUNDS]
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from statistics import harmonic_mean, median, stdev
from typing import NamedTuple

from benchmarks.predictions import runs
from tests.support import cli

MEDIAN_TARGET, WORST_TARGET = 0.05, 0.15
report = cache(cli.report)


class Round(NamedTuple):
    before: Path
    plain: Path
    after: Path  # which only Leviathan's formula may see

    def judged(self, *good):
        options = [word for each in good for word in ("--good", each)]
        return report(self.before, *baseline(self.before, self.plain), *options)

    def leviathan(self, k=None, alpha=None, draft_ms=None):
        """The plain tok/s times (1 - a^(k+1)) / ((1 - a)(kc + 1)), from arXiv 2211.17192."""
        before, plain = report(self.before), report(self.plain)
        depth = before["engine"]["draft_depth"]
        k, alpha = k or depth, alpha or hit_rate(before)
        cost = (before["phase_ms"]["draft"] if draft_ms is None else draft_ms) / depth
        cost /= plain["step_ms"]
        return plain["tokens_per_s"] * (1 - alpha ** (k + 1)) / (1 - alpha) / (k * cost + 1)


@cache
def baseline(before, plain):
    """None where it is refused, as when the plain run had no steps at some batch size."""
    is_refused = "does not fit" in cli.run("report", before, "--baseline", plain).stderr
    return () if is_refused else ("--baseline", plain)


def hit_rate(of):
    counts = of["counts"]
    rejections = counts["request_steps"] - counts["drafts"] * of["accepted_by_position"][-1]
    return counts["accepted"] / (counts["accepted"] + rejections)


# Each gives specprof's tok/s and the formula's.
def shorter(k):
    def predict(run):
        row = next(row for row in run.judged()["by_draft_length"] if row["k"] == k)
        return row["tokens_per_s"], run.leviathan(k=k)

    return predict


def off(run):
    """From the recording's own draft-free steps, without the plain run."""
    own = report(run.before)
    formula = run.leviathan() / report(run.plain)["tokens_per_s"]
    return own["tokens_per_s"] / own["speedup"], own["tokens_per_s"] / formula


def link_restored(run):
    calls = report(run.plain)["collectives"]["all_reduce"]
    judged = run.judged(f"link-latency-us={1000 * calls['transfer_ms'] / calls['calls']}")
    return judged["what_if"]["interconnect"]["tokens_per_s"], run.leviathan()


def good_proposer(run):
    return run.judged()["what_if"]["proposer"]["tokens_per_s"], run.leviathan(alpha=0.7)


def wider_lookup(run):
    traffic = run.before.with_name("traffic.jsonl")
    options = ("--recording", run.before, *baseline(run.before, run.plain), "--json")
    result = cli.run("replay", traffic, "--ngram", "2-4", "--draft-length", 6, *options)
    ends = json.loads(result.stdout)["per_request"][0]["tokens_per_s"]
    return harmonic_mean(ends.values()), run.leviathan(alpha=hit_rate(report(run.after)))


def drafting_in(draft_ms):
    def predict(run):
        share = draft_ms / report(run.before)["phase_ms"]["verify"]
        judged = run.judged(f"draft-floor={share}", "draft-share=1e-9")
        return judged["what_if"]["draft-cost"]["tokens_per_s"], run.leviathan(draft_ms=draft_ms)

    return predict


CHEAP_MS = 3 * runs.CHEAP_POSITION_MS
CASES = [
    ("llamacpp", "draft model, length 4 to 2", "draft4", "draft2", shorter(2)),
    ("llamacpp", "draft model, length 4 to 1", "draft4", "draft1", shorter(1)),
    ("llamacpp", "n-gram, length 8 to 3", "ngram8", "ngram3", shorter(3)),
    ("llamacpp", "n-gram off", "ngram8", "plain", off),
    ("vllm", "draft model, length 4 to 2", "draft4", "draft2", shorter(2)),
    ("vllm", "n-gram, length 6 to 2", "ngram6", "ngram2", shorter(2)),
    ("vllm", "n-gram off", "strict6", "plain", off),
    ("vllm", "n-gram size 8 to 2-4, by `replay`", "strict6", "ngram6", wider_lookup),
    ("transformers", "lookup off", "lookup", "plain", off),
    ("transformers", "1 ms link delay removed", "slow-link", "lookup", link_restored),
    ("transformers", "4 ms link delay removed", "slower-link", "good", link_restored),
    ("transformers", "proposer from 0.3 to 0.7", "poor", "good", good_proposer),
    ("transformers", "lookup to a proposer at 0.7", "lookup", "good", good_proposer),
    ("transformers", "40 ms of lookup removed", "slow-scan", "lookup", drafting_in(1e-3)),
    ("transformers", "drafting from 60 to 12 ms", "dear", "cheap", drafting_in(CHEAP_MS)),
]


def main(folder, rounds):
    folder.mkdir(exist_ok=True)
    missing = [rig for rig in runs.RIGS if not any(folder.glob(f"{rig[0]}-*.specprof"))]
    with ThreadPoolExecutor() as pool:  # each of these engines computes on one core
        list(pool.map(lambda rig: runs.record_rigs(folder, *rig, rounds), missing))
    if not any(folder.glob("transformers-*.specprof")):
        runs.record_steered(folder, rounds)

    print("| Engine | Change | Before | Predicted | After | Error | Leviathan's | Noise |")
    print(f"|{'---|' * 8}")
    columns = []
    for engine, change, before, after, predict in CASES:
        each = [
            Round(*(runs.recording(folder, engine, name, n) for name in (before, "plain", after)))
            for n in range(rounds)
        ]
        predictions = list(map(predict, each))
        was = median(report(run.before)["tokens_per_s"] for run in each)
        rates = [report(run.after)["tokens_per_s"] for run in each]
        predicted, became = median(own for own, _ in predictions), median(rates)
        formula = median(theirs for _, theirs in predictions)
        columns.append((predicted / became - 1, formula / became - 1, stdev(rates) / became))
        shares = "{:+.1%} | {:+.1%} | {:.1%}".format(*columns[-1])
        print(f"| {engine} | {change} | {was:.1f} | {predicted:.1f} | {became:.1f} | {shares} |")
    sizes = [[abs(value) for value in column] for column in zip(*columns, strict=True)]
    for name, pick in (("median", median), ("worst", max)):
        print(f"| | **{name}** | | | | {' | '.join(f'{pick(size):.1%}' for size in sizes)} |")
    return median(sizes[0]) <= MEDIAN_TARGET and max(sizes[0]) <= WORST_TARGET


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 3) else 1)
