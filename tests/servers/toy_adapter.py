"""The adapter of toy.py."""

import sys

from specprof.collectors.probe.declare import Timed, Watch
from specprof.records import Phase, StepKind


def locate():
    engine = sys.modules["__main__"].engine
    return engine if engine.ready else None


def describe(engine):
    place = {"rank": engine.rank, "ranks": engine.ranks}
    return {"method": "toy", "draft_depth": 3, "device": engine.device, **place}


def hooks(engine, installer):
    steps = installer.tracker

    def count(drafted, accepted):
        row = (1, 10, 0, drafted, drafted, accepted, accepted + 1)
        steps.count(engine.steps, StepKind.DECODE, 1, drafted + 1, 10, row)

    yield Watch(engine, "step", lambda: steps.begin(engine.steps + 1))
    yield Timed(type(engine), "draft", Phase.DRAFT)
    yield Timed(engine, "verify", Phase.VERIFY)
    yield Watch(engine, "finish", count)
    yield Watch(engine, "rest", steps.idle)
