"""The time that the SGLang and vLLM adapters add to a step and to a collective.

Two copies of a stand-in loop, whose model does nothing, take short runs by turns on one core. One
is attached to and detached from. Each figure is how far that moves its CPU time from the other's.
"""

import argparse
import sys
from collections import defaultdict
from contextlib import ExitStack

from benchmarks.servers.timed_steps import WARM_UP_STEPS
from benchmarks.support.results import shift, show
from benchmarks.support.servers import leave_server_core, started
from specprof.collectors.inject.payload import adapter_source
from specprof.model.state import State
from tests.support.toy import Probed

LOOPS = {
    "SGLang, EAGLE": ("sglang", "eagle-v2"),
    "SGLang, n-gram": ("sglang", "ngram-v1"),
    "vLLM, V1 runner": ("vllm", "inline"),
    "vLLM, V2 runner": ("vllm", "graphs"),
}
BATCHES = (1, 64)
ROUTES = {
    "engine": "the engine's own all-reduce",
    "torch": "torch.distributed.all_reduce",
    "both": "the one around the other, which is two hooks",
}
STEPS, COLLECTIVES = 30, 100


def measure(engine, arguments, commands, options):
    """For each state and command, the differences between the servers."""
    differences = defaultdict(list)

    def take_turns(state, poll=bool):
        for _ in range(options.turns):
            for name, command in commands.items():
                answer = server.ask(steps=STEPS, **command)
                plain = control.ask(steps=STEPS, **command)
                differences[state, name].append(answer["cpu_us"] - plain["cpu_us"])
            poll()

    # No two processes are exactly as fast, so there is a new pair for each round.
    for _ in range(options.rounds):
        with ExitStack() as stack:
            server, control = (
                stack.enter_context(
                    started("benchmarks.servers.timed_steps", *arguments, python=options.python)
                )
                for _ in range(2)
            )
            take_turns("before")
            with Probed(server.pid, adapter_source(engine)) as probed:
                probed.wait_for(State.RECORDING)
                take_turns("attached", probed.poll)
            take_turns("after")
        steps = options.turns * len(commands) * (STEPS + WARM_UP_STEPS)
        assert len(probed.table("steps")) == len(probed.table("step_times")) == steps
        assert not probed.attachment.facts.absent
        calls = sum(command.get("collectives", 0) for command in commands.values())
        assert len(probed.table("collectives")) == calls * steps // len(commands)
        for name in commands:
            own = differences["before", name][-options.turns :]
            level = sorted(own)[len(own) // 2]
            for state in ("before", "attached", "after"):
                values = differences[state, name]
                values[-options.turns :] = [value - level for value in values[-options.turns :]]
    return differences


def added(differences, state, name):
    return shift(differences[state, name], differences["before", name])


def step_costs(label, engine, kind, options):
    batches = {batch: {"batch": batch} for batch in BATCHES}
    differences = measure(engine, [kind], batches, options)
    for batch in BATCHES:
        cost_us, error_us = added(differences, "attached", batch)
        show(f"{label}, batch {batch}", cost_us, "µs", give_or_take=error_us)
    cost_us, error_us = added(differences, "after", 1)
    show(f"{label}, batch 1, after detaching", cost_us, "µs", give_or_take=error_us)


def collective_costs(options):
    commands = {route: {"collectives": COLLECTIVES, "through": route} for route in ROUTES}
    differences = measure("sglang", ["eagle-v2", "--ranks", 8], {"": {}, **commands}, options)
    step_us, _ = added(differences, "attached", "")
    for route, label in ROUTES.items():
        total_us, error_us = added(differences, "attached", route)
        cost_us = (total_us - step_us) / COLLECTIVES
        show(label, cost_us, "µs", give_or_take=error_us / COLLECTIVES)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="the servers'; it needs numpy")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--turns", type=int, default=30)
    options = parser.parse_args()
    leave_server_core()
    for label, loop in LOOPS.items():
        step_costs(label, *loop, options)
    collective_costs(options)


if __name__ == "__main__":
    main()
