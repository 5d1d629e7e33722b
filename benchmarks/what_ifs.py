"""Predict a planted change from a recording, make it on a real transformers server, and compare.

A prediction sees only the run before the change and a plain run of the same round. Figures are
medians over the rounds. Recordings already in FOLDER are used again. usage: FOLDER [ROUNDS]
"""

import sys
from functools import cache
from pathlib import Path
from statistics import median, stdev

from benchmarks.support.servers import steered_server
from specprof.samples import DEFAULT_MODEL
from specprof.samples.traffic import COPY_PROMPTS, OPEN_PROMPTS
from tests.support import cli

PROMPTS, TOKENS = (COPY_PROMPTS[0], *OPEN_PROMPTS[:2]), 32
LOOKUP, GOOD = {"drafter": "lookup", "k": 3}, {"drafter": "oracle", "k": 3, "hit_rate": 0.7}
DEAR_POSITION_MS, CHEAP_POSITION_MS = 20, 4
SERVERS = {
    "plain": {"only": 2},
    "slow-link": LOOKUP | {"delays_ms": {"link": 1}},
    "slow-scan": LOOKUP | {"delays_ms": {"draft": 40}},
    "lookup": LOOKUP,
    "poor": GOOD | {"hit_rate": 0.3},
    "slower-link": GOOD | {"delays_ms": {"link": 4}},
    "good": GOOD,
    "dear": GOOD | {"delays_ms": {"position": DEAR_POSITION_MS}},
    "cheap": GOOD | {"delays_ms": {"position": CHEAP_POSITION_MS}},
}
report = cache(cli.report)


def what_if(cause, before, plain, *good):
    options = [word for each in good for word in ("--good", each)]
    return report(before, "--baseline", plain, *options)["what_if"][cause]["tokens_per_s"]


def link_restored(before, plain):
    calls = report(plain)["collectives"]["all_reduce"]
    latency_us = 1000 * calls["transfer_ms"] / calls["calls"]
    return what_if("interconnect", before, plain, f"link-latency-us={latency_us}")


def good_proposer(before, plain):
    return what_if("proposer", before, plain)


def drafting_in(draft_ms):
    def predict(before, plain):
        share = draft_ms / report(before)["phase_ms"]["verify"]
        return what_if("draft-cost", before, plain, f"draft-floor={share}", "draft-share=1e-9")

    return predict


CASES = [
    ("1 ms link delay removed", "slow-link", "lookup", link_restored),
    ("4 ms link delay removed", "slower-link", "good", link_restored),
    ("proposer from 0.3 to 0.7", "poor", "good", good_proposer),
    ("lookup to a proposer at 0.7", "lookup", "good", good_proposer),
    ("40 ms of lookup removed", "slow-scan", "lookup", drafting_in(1e-3)),
    ("drafting from 60 to 12 ms", "dear", "cheap", drafting_in(3 * CHEAP_POSITION_MS)),
]


def main(folder, rounds):
    runs = [{name: folder / f"{name}-{n}.specprof" for name in SERVERS} for n in range(rounds)]
    folder.mkdir(exist_ok=True)
    if not any(folder.glob("*.specprof")):
        with steered_server(PROMPTS, TOKENS, DEFAULT_MODEL) as record:
            for paths in runs:
                for name, settings in SERVERS.items():
                    record(paths[name], **settings)
    print("| Change | Predicted | After | Error | Noise |\n|---|---|---|---|---|")
    for change, before, after, predict in CASES:
        predicted = median(predict(paths[before], paths["plain"]) for paths in runs)
        rates = [report(paths[after])["tokens_per_s"] for paths in runs]
        became = median(rates)
        shares = f"{predicted / became - 1:+.1%} | {stdev(rates) / became:.1%}"
        print(f"| {change} | {predicted:.1f} | {became:.1f} | {shares} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 3)
