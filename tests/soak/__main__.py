"""usage: python -m tests.soak [cycles] [kills] [helper] [vllm] [sglang] [llamacpp] [transformers]

Without a part, all of them run. It attaches only to servers that it starts.
"""

import argparse
import itertools
import math
import signal
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from random import Random

from tests.soak import cycles, engines, helper_deaths, kills
from tests.soak.footprint import assert_no_growth
from tests.soak.pythons import find_builds
from tests.support.toy import toy_server

PARTS = ("cycles", "kills", "helper", *engines.ENGINES)
LONGEST_UNHOOKING_S, LONGEST_UNWRITTEN_S = 10, 1


def soak_build(build, count, random, folder):
    growth, objects = cycles.soak(build.program, count, random, folder)
    return f"{count} cycles; {growth}, {objects:+} objects"


def kill_on_build(build, count, random, folder):
    plan = list(itertools.product((signal.SIGKILL, signal.SIGSTOP), kills.MOMENTS))
    random.shuffle(plan)
    with toy_server("busy", python=build.program) as toy:
        toy.ask(set={"verify_s": 0.02})
        outcomes = [
            kills.interrupt(toy, number, moment, random, folder / f"{toy.pid}-{turn}.specprof")
            for turn, (number, moment) in zip(range(count), itertools.cycle(plan))
        ]
    traced, unhooking_s, unwritten_s = zip(*outcomes, strict=True)
    summary = (
        f"{count} signals, {sum(traced)} under ptrace; unhooked within {max(unhooking_s):.1f} s; "
        f"at most {max(unwritten_s):.2f} s unwritten"
    )
    assert max(unhooking_s) < LONGEST_UNHOOKING_S, summary
    assert max(unwritten_s) < LONGEST_UNWRITTEN_S, summary
    return summary


def kill_helper_on_build(build, count, random, folder):
    modes, tally = helper_deaths.MODES, Counter()
    for mode in modes:
        tally += helper_deaths.soak(build.program, mode, math.ceil(count / len(modes)), random)
    return f"{tally['deaths']} deaths, {tally['in_a_call']} of them in a call"


def soak_engine(name, options, folder):
    with engines.running_engine(name, options.ranks, folder) as engine:
        steps, attached = engines.soak(engine, options.engine_cycles, folder)
    with engines.running_engine(name, options.ranks, folder) as engine:
        control = engines.repeat_unattached(engine, attached)
    growths, own_growths = engines.growths(attached), engines.growths(control)
    summary = (
        f"{options.engine_cycles} cycles, {steps} steps recorded, "
        f"{sum(stretch.replies for stretch in attached)} replies unchanged"
    )
    for growth, own_growth in zip(growths, own_growths, strict=True):
        summary += f"\n          a process grew by {growth}; without specprof, by {own_growth}"
    try:
        assert_no_growth(engines.largest(engines.differences(growths, own_growths)))
    except AssertionError as error:
        raise AssertionError(f"{error} more than the control: {summary}") from None
    return summary


def passes(label, work):
    try:
        print(f"ok      {label}: {work()}", flush=True)
    except Exception:
        print(f"FAILED  {label}\n{traceback.format_exc()}", flush=True)
        return False
    return True


def run_part(part, options, folder):
    if part in engines.ENGINES:
        return passes(part, partial(soak_engine, part, options, folder))
    builds = list(find_builds(folder))
    if not builds:
        sys.exit("no Python 3.10 to 3.14 was found. Name their folders in SPECPROF_TEST_PYTHONS.")
    work = {"cycles": soak_build, "kills": kill_on_build, "helper": kill_helper_on_build}[part]
    count = max(math.ceil(getattr(options, part) / len(builds)), 2)

    def on(build):
        random = Random(f"{options.seed} {build}")
        return passes(f"{part}, {build}", partial(work, build, count, random, folder))

    with ThreadPoolExecutor(options.jobs) as pool:
        return all(list(pool.map(on, builds)))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--cycles", type=int, default=1000, help="shared among the Pythons")
    parser.add_argument("--kills", type=int, default=100, help="likewise")
    parser.add_argument("--helper", type=int, default=1000, help="its deaths; likewise")
    parser.add_argument("--engine-cycles", type=int, default=50, help="on each engine")
    parser.add_argument("--ranks", type=int, default=2, help="of each engine that can have several")
    parser.add_argument("--jobs", type=int, default=2, help="Pythons at a time")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}. Choose from {', '.join(PARTS)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are ended
    results = []
    for part in options.parts or PARTS:
        with tempfile.TemporaryDirectory(prefix="specprof-soak-") as folder:
            results.append(run_part(part, options, Path(folder)))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
