"""transformers' `generate`. No function bounds a step, so the loop's own condition does."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from specprof.collectors.engines.transformers.probe.loop import GenerateLoop
from specprof.collectors.probe.declare import Hook, Signature, Watch
from specprof.collectors.probe.hooks import Hooks
from specprof.collectors.probe.torch_hooks import (
    rank_and_world_size,
)

SIGNATURE = Signature(libraries=(r"/libtorch_python\.so", r"/_safetensors_rust\.|/tokenizers\."))


def locate() -> Any:
    if "transformers" not in sys.modules:
        raise ImportError("this process has not imported transformers, so it is not a server")
    return getattr(sys.modules.get("transformers.generation.utils"), "GenerationMixin", None)


def describe(_: Any) -> dict[str, Any]:
    """The model, its device and the method are known once a request runs."""
    rank, ranks = rank_and_world_size()
    return {"version": sys.modules["transformers"].__version__, "rank": rank, "ranks": ranks}


def hooks(mixin: Any, installer: Hooks) -> Iterator[Hook]:
    loop = GenerateLoop(installer)
    yield Watch(mixin, "_has_unfinished_sequences", lambda model, *_, **__: model, loop.iterate)
    yield Watch(mixin, "_assisted_decoding", loop.start_request)
    yield Watch(mixin, "_sample", loop.start_request)
    module = sys.modules["transformers.generation.candidate_generator"]
    for drafter in set(_with_subclasses(module.CandidateGenerator)):
        if "get_candidates" in vars(drafter):
            yield Watch(drafter, "get_candidates", loop.start_draft, loop.end_draft)
        if "update_candidate_strategy" in vars(drafter):
            yield Watch(drafter, "update_candidate_strategy", loop.count_draft)


def _with_subclasses(base: type[Any]) -> Iterator[type[Any]]:
    yield base
    for subclass in base.__subclasses__():
        yield from _with_subclasses(subclass)
