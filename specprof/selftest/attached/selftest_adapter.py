"""The adapter of server.py."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from specprof.adapter import Idle, Phase, Signature, Step, Timed, Watch

SIGNATURE = Signature(rank_title=r".*selftest/attached/server\.py ")


def locate() -> Any:
    return sys.modules["__main__"].engine


def describe(engine: Any) -> dict[str, Any]:
    settings = {"hidden_size": engine.hidden_size, "activation_bytes": 2}
    return {"method": "spins", "draft_depth": engine.draft_depth, "settings": settings}


def hooks(engine: Any, installer: Any) -> Iterator[object]:
    def count(accepted: int, _: object) -> None:
        drafted = engine.draft_depth
        installer.tracker.add_request(drafted=drafted, accepted=accepted, context_tokens=100)

    yield Watch(engine, "step", after=count)
    yield Step(engine, "step", key=lambda: engine.steps)
    yield Idle(engine, "rest")
    for phase in (Phase.DRAFT, Phase.VERIFY, Phase.SAMPLE):
        yield Timed(engine, phase.name.lower(), phase)
