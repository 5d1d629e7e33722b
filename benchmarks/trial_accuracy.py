"""How close a trial's arms come to real vLLM servers that were started at those lengths.

Five servers are up at once: one for each length, and one for the trial. They answer the same
prompts by turns, one request at a time, so that a drift of the machine meets them all.
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import specprof
from benchmarks.support.results import show
from specprof.analysis.report import analyse
from specprof.collectors.probe.trial.plan import arm_lengths
from specprof.explain.figures import within
from specprof.model.commands import MOST_TRIAL_ROUNDS
from tests.rigs.base import PROMPTS
from tests.rigs.vllm import Vllm
from tests.support import cli
from tests.support.rig import running_rig

LONGEST = 4
TRIAL = "trial"
TEXTS = (
    *PROMPTS.values(),
    "The recipe calls for two cups of flour, and",
    "def mean(values):\n    return",
    "Dear Ms. Okafor,\n\nThank you for your letter about",
    "The river rose all night, and by morning the village",
    "Q: Why is the sky blue?\nA:",
    "Shares of the railway fell on Tuesday after",
)
TOKENS_TARGET_PERCENT, STEP_TARGET_PERCENT = 5, 10


def started_rigs(stack, asked, folder):
    def start(name):
        plain = "tiny" if asked.method in Vllm.tiny_methods else "none"
        method, k = (asked.method, LONGEST if name == TRIAL else name) if name else (plain, 1)
        log = folder / f"{name}.log"
        rig = stack.enter_context(running_rig("vllm", asked.version, method, 1, (), log, k))
        rig.load(["Warm up"], tokens=8)
        return rig

    names = [*arm_lengths(LONGEST), TRIAL]
    with ThreadPoolExecutor(len(names)) as pool:
        return dict(zip(names, pool.map(start, names), strict=True))


def record(rigs, asked, folder):
    """The trial gets each prompt several times, since it shares its steps among the lengths."""
    with ExitStack() as stack:
        for name, rig in rigs.items():
            flags = ("--trial", "--trial-rounds", MOST_TRIAL_ROUNDS) if name == TRIAL else ()
            path, ready = folder / f"{name}.specprof", ("recording", "armed")
            stack.enter_context(cli.attached(rig.pid, path, "--force", *flags, until=ready))
        print("timing begins", flush=True)
        for prompt in TEXTS[: asked.prompts]:
            answers = set()
            for k in arm_lengths(LONGEST):
                for name in (k, *[TRIAL] * asked.repeats):
                    answers.update(rigs[name].load([prompt], tokens=asked.tokens)[0])
            assert len(answers) == 1, f"the servers' answers to {prompt!r} differ"
        print("timing ends", flush=True)


def compare(what, ours, real, target_percent):
    figures = f"{what} {ours.value:.2f}{within(ours.interval, '.2f')} against {real.value:.2f}"
    show(f"{figures}, off by", 100 * abs(ours.value / real.value - 1), "%", at_most=target_percent)


def print_results(folder):
    report = analyse(specprof.load(folder / f"{TRIAL}.specprof"))
    trial = report.trial
    print(f"{trial.rounds} rounds and {trial.requests} requests; {report.facts.trial['ended']}")
    real = {arm.k: analyse(specprof.load(folder / f"{arm.k}.specprof")) for arm in trial.arms}
    for arm in trial.arms:
        step_ms, tokens = real[arm.k].budget.step_ms, real[arm.k].acceptance.tokens_per_step
        compare(f"length {arm.k}: ms a step", arm.step_ms, step_ms, STEP_TARGET_PERCENT)
        if arm.k:
            what = f"length {arm.k}: tokens a step"
            compare(what, arm.tokens_per_step, tokens, TOKENS_TARGET_PERCENT)
        else:
            what = "length 0: ms a step less drafting"
            compare(what, trial.plain.step_ms, step_ms, STEP_TARGET_PERCENT)
    speedup = real[LONGEST].budget.tokens_per_s / real[0].budget.tokens_per_s
    compare("speed-up", report.speedup, speedup, None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--version", default="0.33.0", help="or 0.35.0, for the V2 model runner")
    parser.add_argument("--method", default="ngram", help="or eagle")
    parser.add_argument("--prompts", type=int, default=len(TEXTS))
    parser.add_argument("--tokens", type=int, default=128, help="of each answer")
    parser.add_argument("--repeats", type=int, default=1, help="of the trial's turn")
    parser.add_argument("--keep", type=Path, help="a folder for the recordings")
    asked = parser.parse_args()
    with ExitStack() as stack:
        folder = asked.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(exist_ok=True)
        record(started_rigs(stack, asked, folder), asked, folder)
        print_results(folder)


if __name__ == "__main__":
    main()
