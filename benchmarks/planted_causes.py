"""Does the verdict name the cause that was planted in a live two-rank server?

Each cause is planted twice at a random size, then four pairs, and twice none. Every run has a
baseline recording under the same delays. A run passes if `limit` is a planted cause, and the
findings name every planted one. usage: [SEED]
"""

import random
import sys
import tempfile
from pathlib import Path

from benchmarks.support.servers import steered_server
from specprof.analysis.predict.what_if import CAUSES
from tests.support import cli

PROMPTS, TOKENS = ("one", "two", "three"), 48
VERIFY_MS, ALL_REDUCES = 60, 2  # far above the tiny model's own time, and gloo's
HEALTHY = {"drafter": "assistant", "k": 3, "hit_rate": 0.8}
PAIRS = [
    ("proposer", "interconnect"),
    ("rank-skew", "draft-cost"),
    ("interconnect", "rank-skew"),
    ("host", "proposer"),
]


def plant(cause, size):
    """Settings and delays. `size` is about the time lost, as a share of the healthy step."""
    lost_ms = size * VERIFY_MS
    return {
        "proposer": ({"hit_rate": 0.55 - 0.25 * size}, {}),
        "interconnect": ({}, {"link": lost_ms / ALL_REDUCES}),
        "rank-skew": ({}, {f"rank{int(size * 1000) % 2}": 2 * lost_ms}),
        "draft-cost": ({"hit_rate": 0.9}, {"position": lost_ms / 3}),
        "verify-cost": ({"hit_rate": 0.9}, {"token": lost_ms / 2}),
        "host": ({}, {"host": lost_ms}),
        # Each position is as cheap as a good drafter's, but only the first three can land.
        "draft-length": ({"k": round(8 + 6 * size), "reach": 3}, {"position": 0.05 * VERIFY_MS}),
    }[cause]


def run(record, folder, causes, generator):
    settings, delays_ms = dict(HEALTHY), {"verify": VERIFY_MS}
    for cause in causes:
        more_settings, more_delays_ms = plant(cause, generator.uniform(0.6, 1.4))
        settings, delays_ms = settings | more_settings, delays_ms | more_delays_ms
    plain = record(folder / "plain", delays_ms=delays_ms, only=1)
    report = cli.report(
        record(folder / "run", delays_ms=delays_ms, **settings), "--baseline", plain
    )
    verdict = report["verdict"]
    named = [finding["cause"] for finding in verdict["findings"] if finding["cause"] in CAUSES]
    passed = verdict["limit"] in (causes or ["healthy"]) and set(causes) <= set(named)
    gains = ", ".join(f"{name} {report['what_if'][name]['gain']:.2f}" for name in named)
    planted = " + ".join(causes) or "none"
    print(
        f"{'ok  ' if passed else 'MISS'} {planted:<26} {verdict['limit']:<13} {gains}", flush=True
    )
    return (
        passed,
        "interconnect" in named and "interconnect" not in causes and "rank-skew" in causes,
    )


def main(seed):
    generator = random.Random(seed)
    runs = [*[(cause,) for cause in CAUSES] * 2, *PAIRS, (), ()]
    generator.shuffle(runs)
    results = []
    with steered_server(PROMPTS, TOKENS) as record:
        for causes in runs:
            with tempfile.TemporaryDirectory() as folder:
                results.append(run(record, Path(folder), causes, generator))
    passed, blamed_link = map(sum, zip(*results, strict=True))
    print(f"named in {passed} of {len(runs)} runs; a slow rank was called a link in {blamed_link}")
    return passed >= len(runs) - 1 and not blamed_link


if __name__ == "__main__":
    sys.exit(0 if main(int(sys.argv[1]) if sys.argv[1:] else 0) else 1)
