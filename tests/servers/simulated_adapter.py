"""The adapter of simulated_server.py."""

import sys

from specprof.adapter import Idle, Phase, Step, Timed, Watch


def locate():
    return sys.modules["__main__"].engine


def describe(engine):
    return {"method": "planted", "draft_depth": engine.plan.draft_depth}


def hooks(engine, installer):
    def count(accepted_by_request, _):
        for request, accepted in enumerate(accepted_by_request):
            installer.tracker.add_request(
                drafted=engine.plan.draft_depth,
                accepted=accepted,
                context_tokens=100,
                request=request,
            )

    yield Watch(engine, "step", after=count)
    yield Step(engine, "step", key=lambda number: number)
    yield Idle(engine, "rest")
    for phase in (Phase.DRAFT, Phase.VERIFY, Phase.SAMPLE):
        yield Timed(engine, phase.name.lower(), phase)
