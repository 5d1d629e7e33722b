"""The adapter of custom_server.py. docs/reference/adapters.md explains each line."""

from typing import Any

from custom_server import Engine  # type: ignore[import-not-found]

from specprof.adapter import Idle, Phase, Signature, Step, Timed, Watch

SIGNATURE = Signature(rank_title=r".*custom_server\.py")


def locate() -> Any:
    return Engine


def describe(engine: Any) -> dict[str, Any]:
    return {"method": "ngram", "draft_depth": engine.draft_depth}


def hooks(engine: Any, installer: Any) -> Any:
    def sizes(self: Any, words: list[str], draft: list[str], predicted: list[str]) -> Any:
        return {"context_tokens": len(words), "drafted": len(draft)}

    def count(accepted: int, sizes: dict[str, int]) -> None:
        installer.tracker.add_request(accepted=accepted, **sizes)

    yield Step(engine, "step")
    yield Idle(engine, "generate")
    yield Timed(engine, "propose", Phase.DRAFT)
    yield Timed(engine, "forward", Phase.VERIFY)
    yield Timed(engine, "accept", Phase.SAMPLE)
    yield Watch(engine, "accept", before=sizes, after=count)
