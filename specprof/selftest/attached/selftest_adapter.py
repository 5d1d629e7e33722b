"""The adapter of server.py."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from specprof.adapter import Idle, Phase, Signature, Timed, Watch

SIGNATURE = Signature(rank_title=r".*selftest/attached/server\.py ")
DECODE, CONTEXT_TOKENS, UNKNOWN = 0, 100, -1


def locate() -> Any:
    return sys.modules["__main__"].engine


def describe(engine: Any) -> dict[str, Any]:
    settings = {"hidden_size": engine.hidden_size, "activation_bytes": 2}
    return {"method": "spins", "draft_depth": engine.draft_depth, "settings": settings}


def hooks(engine: Any, installer: Any) -> Iterator[object]:
    tracker, drafted = installer.tracker, engine.draft_depth

    def count(accepted: int, step: int) -> None:
        request = [0, CONTEXT_TOKENS, UNKNOWN, drafted, drafted, accepted, accepted + 1]
        tracker.count(step, DECODE, 1, drafted + 1, CONTEXT_TOKENS, request)

    yield Watch(engine, "launch_step", before=lambda: tracker.begin(engine.steps + 1))
    yield Watch(engine, "take_result", before=lambda step: step, after=count)
    yield Idle(engine, "rest")
    for phase in (Phase.DRAFT, Phase.VERIFY, Phase.SAMPLE):
        yield Timed(engine, phase.name.lower(), phase)
