"""Does the verdict name the cause that was planted in a live server?

Each cause is planted twice at a random size, then four pairs, and twice none. A run passes if
`limit` is that of a planted cause, and the findings name every planted one. usage: [SEED]
"""

import random
import sys
import tempfile
from pathlib import Path

from benchmarks.planted_causes import delays, engines
from specprof.analysis.diagnose.faults import Fault
from specprof.analysis.predict.what_if import CAUSES

LIMITS = {cause: cause for cause in CAUSES} | {fault.value: fault.limit for fault in Fault}
LEAST_NAMED = 19 / 20
MISTAKEN_FOR_A_LINK = {"rank-skew", "cpu-contention"}


def judge(causes, report):
    """Whether it named them, and whether it blamed a link that was not planted."""
    verdict = report["verdict"]
    named = [finding["cause"] for finding in verdict["findings"] if finding["cause"] in LIMITS]
    limits = [LIMITS[cause] for cause in causes] or ["healthy"]
    passed = verdict["limit"] in limits and set(causes) <= set(named)
    gains = {cause: f" {price['gain']:.2f}" for cause, price in report["what_if"].items() if price}
    found = ", ".join(name + gains.get(name, "") for name in named)
    planted = " + ".join(causes) or "none"
    print(
        f"{'ok  ' if passed else 'MISS'} {planted:<26} {verdict['limit']:<13} {found}", flush=True
    )
    if not passed:
        print(f"     {verdict['summary']}", flush=True)
    is_link_innocent = "interconnect" not in causes and MISTAKEN_FOR_A_LINK & set(causes)
    return passed, bool(is_link_innocent) and "interconnect" in named


def main(seed):
    generator, results = random.Random(seed), []
    for runs in (delays.runs, engines.lost_capacity, engines.cold_cache):
        with tempfile.TemporaryDirectory() as folder:
            results += [judge(*run) for run in runs(Path(folder), generator)]
    passed, blamed_link = map(sum, zip(*results, strict=True))
    print(f"named in {passed} of {len(results)} runs; a link was wrongly blamed in {blamed_link}")
    return passed >= LEAST_NAMED * len(results) and not blamed_link


if __name__ == "__main__":
    sys.exit(0 if main(int(sys.argv[1]) if sys.argv[1:] else 0) else 1)
