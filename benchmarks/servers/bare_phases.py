"""An engine whose step has three empty phases. For each JSON line, it times a run of steps.

It is its own adapter too. Only `engines["hooked"]` is ever hooked.
"""

import json
import select
import sys
import time

from benchmarks.servers.decode_loops import stand_in_for_dynamo

ADAPTER = """
import sys
from specprof.adapter import Phase, Step, Timed, Watch

def locate():
    return sys.modules["__main__"].engines["hooked"]

def describe(engine):
    return {"method": "ngram", "draft_depth": 3}

def hooks(engine, installer):
    def count(accepted, _):
        installer.tracker.add_request(drafted=3, accepted=accepted, context_tokens=100, request=7)

    yield Step(engine, "step")
    yield Timed(engine, "draft", Phase.DRAFT)
    yield Timed(engine, "verify", Phase.VERIFY)
    yield Timed(engine, "sample", Phase.SAMPLE)
    yield Watch(engine, "sample", after=count)
"""


class Engine:
    def step(self):
        self.draft()
        self.verify()
        self.sample()

    def draft(self):
        pass

    def verify(self):
        pass

    def sample(self):
        return 2


def bare_wrapper(original):
    def wrapper(*args, **kwargs):
        start_ns = time.monotonic_ns()
        result = original(*args, **kwargs)
        _ = time.monotonic_ns() - start_ns
        return result

    return wrapper


def step_us(engine, steps):
    start_ns = time.thread_time_ns()
    for _ in range(steps):
        engine.step()
    return (time.thread_time_ns() - start_ns) / steps / 1000


if __name__ == "__main__":
    stand_in_for_dynamo()
    engines = {name: Engine() for name in ("plain", "bare", "hooked")}
    for name in ("step", "draft", "verify", "sample"):
        setattr(engines["bare"], name, bare_wrapper(getattr(engines["bare"], name)))
    while True:
        if select.select([sys.stdin], [], [], 0.02)[0]:
            steps = json.loads(sys.stdin.readline())["steps"]
            print(json.dumps({k: step_us(each, steps) for k, each in engines.items()}), flush=True)
