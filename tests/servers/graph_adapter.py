"""The adapter of graph_server.py."""

import sys

from specprof.adapter import Idle, Phase, Step, Timed, Watch


def locate():
    return sys.modules["__main__"].engine


def describe(engine):
    return {"method": "graphs", "draft_depth": 3}


def hooks(engine, installer):
    def count(accepted, _):
        installer.tracker.add_request(drafted=3, accepted=accepted, context_tokens=10)

    yield Watch(engine, "step", after=count)
    yield Step(engine, "step", key=lambda: engine.steps)
    yield Idle(engine, "rest")
    for phase in (Phase.DRAFT, Phase.VERIFY, Phase.SAMPLE):
        yield Timed(type(engine), phase.name.lower(), phase)
