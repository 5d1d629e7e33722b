"""Where vLLM's two model runners draft, verify and sample."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from specprof.collectors.probe.declare import (
    Absent,
    Hook,
    Timed,
    Watch,
    look_up,
    name_on,
)
from specprof.collectors.probe.lane import DRAFT, HOST, SAMPLE, VERIFY
from specprof.collectors.probe.tracker import Tracker
from specprof.records import ALL_PARTS, GraphMode, Part, Phase

V1_RUNNER, V2_RUNNER = "vllm.v1.worker.gpu_model_runner", "vllm.v1.worker.gpu.model_runner"
BREAKABLE = "vllm.compilation.breakable_cudagraph"
GRAPH_MODES = {"NONE": GraphMode.EAGER, "PIECEWISE": GraphMode.PIECEWISE, "FULL": GraphMode.FULL}


def phase_hooks(runner: Any, steps: Tracker) -> Iterator[Hook]:
    # Both classes are named GPUModelRunner, and other devices subclass them.
    modules = {base.__module__ for base in type(runner).__mro__}
    if steps.device is not None:
        for name in {V1_RUNNER, V2_RUNNER} & modules:
            yield _reads_graph_mode(sys.modules[name], steps)
        if capture := look_up(sys.modules.get(BREAKABLE), "BreakableCUDAGraphCapture"):
            yield _counts_breakable_drafts(capture, steps)
    if V2_RUNNER in modules:
        yield from _v2_hooks(runner, steps)
    elif V1_RUNNER in modules:
        yield from _v1_hooks(runner, steps)
    else:
        yield Absent(ALL_PARTS, f"specprof does not know the model runner {type(runner).__name__}")


def _v1_hooks(runner: Any, steps: Tracker) -> Iterator[Hook]:
    model = _bare_model(runner)
    if hasattr(runner, "_model_forward"):
        yield Timed(runner, "_model_forward", Phase.VERIFY)
        yield Timed(model, "compute_logits", Phase.VERIFY)
    else:  # 0.10 calls the model inline, and its logits follow at once
        yield _starts_verify(sys.modules[V1_RUNNER], "set_forward_context", steps)
        yield _ends_verify(model, "compute_logits", steps)
    if hasattr(runner, "_sample"):
        yield Timed(runner, "_sample", Phase.SAMPLE)
    else:
        yield Timed(look_up(runner, "sampler"), "forward", Phase.SAMPLE)
        if steps.facts["method"]:
            yield Timed(look_up(runner, "rejection_sampler"), "forward", Phase.SAMPLE)
    yield Timed(runner, "propose_draft_token_ids", Phase.DRAFT)


def _v2_hooks(runner: Any, steps: Tracker) -> Iterator[Hook]:
    # The forward pass is the tail of `execute_model`: a whole graph's replay, or a call of the
    # model in a forward context. Drafters have graph managers of their own.
    graphs = look_up(runner, "cudagraph_manager")
    if graphs is not None:
        yield _starts_verify(graphs, name_on(graphs, "run_fullgraph", "run"), steps)
    yield _starts_verify(sys.modules[V2_RUNNER], "set_forward_context", steps)
    yield _ends_verify(runner, "execute_model", steps)

    def start_logits(*_: Any, **__: Any) -> int:
        """V2 computes the logits inside `sample`. They are the target's work, as in V1."""
        interrupted = steps.lane.phase
        if interrupted in (HOST, SAMPLE):
            steps.leave()
            steps.enter(VERIFY)
        return interrupted

    def end_logits(_: Any, interrupted: int) -> None:
        if interrupted in (HOST, SAMPLE):
            steps.leave()
        if interrupted == SAMPLE:
            steps.enter(SAMPLE)

    def logits_hook(owner: Any, name: str) -> Watch:
        return Watch(owner, name, start_logits, end_logits, Part.VERIFY | Part.SAMPLE)

    yield Timed(runner, "sample", Phase.SAMPLE)
    model, state = _bare_model(runner), look_up(runner, "model_state")
    yield logits_hook(model, "compute_logits")
    for owner, name in ((model, "compute_logits_local"), (state, "compute_sample_logits")):
        if hasattr(owner, name):
            yield logits_hook(owner, name)
    if steps.facts["method"]:
        speculator = look_up(runner, "speculator")
        yield Timed(speculator, "propose", Phase.DRAFT)
        if hasattr(speculator, "prepare_propose"):
            yield Timed(speculator, "prepare_propose", Phase.DRAFT)


def _reads_graph_mode(module: Any, steps: Tracker) -> Watch:
    """Counting replays is not enough: vLLM's breakable graphs replay through saved methods."""

    def before(*_: Any, cudagraph_runtime_mode: Any = None, **__: Any) -> None:
        steps.lane.stated_graph_mode = GRAPH_MODES.get(look_up(cudagraph_runtime_mode, "name"))

    return Watch(module, "set_forward_context", before, None, Part.VERIFY)


def _counts_breakable_drafts(capture: Any, steps: Tracker) -> Watch:
    def before(graphs: Any, *_: Any, **__: Any) -> None:
        if steps.lane.phase == DRAFT:
            steps.lane.unseen_draft_replays += getattr(graphs, "num_graphs", 0)

    return Watch(capture, "replay", before, None, Part.DRAFT)


def _bare_model(runner: Any) -> Any:
    """Without the wrapper that replays CUDA graphs, which passes other calls on to it."""
    return runner.get_model() if hasattr(runner, "get_model") else None


def _starts_verify(owner: Any, name: str, steps: Tracker) -> Watch:
    return Watch(owner, name, lambda *_, **__: steps.enter(VERIFY), None, Part.VERIFY)


def _ends_verify(owner: Any, name: str, steps: Tracker) -> Watch:
    def leave(*_: Any) -> None:
        if steps.lane.phase == VERIFY:
            steps.leave()

    return Watch(owner, name, None, leave, Part.VERIFY)
