"""The part that runs inside transformers.

No function of `generate` bounds a step, so the loop's own condition does.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from typing import Any

from specprof.collectors.probe.core.lane import Lane
from specprof.collectors.probe.declare import Absent, Hook, Signature, Watch
from specprof.collectors.probe.device_timing import ONLY_LAUNCHES
from specprof.collectors.probe.hooks import Hooks
from specprof.collectors.probe.torch_hooks import (
    distributed_hooks,
    has_compiled_code,
    model_shape,
    rank_and_world_size,
)
from specprof.records import ABSENT, ALL_PARTS, Part, Phase, StepKind

SIGNATURE = Signature(libraries=(r"/libtorch_python\.so", r"/_safetensors_rust\.|/tokenizers\."))
METHODS = {"PromptLookup": "prompt_lookup", "Assisted": "assistant"}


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


def _called_by_drafter() -> bool:
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name != "get_candidates":
        frame = frame.f_back
    return frame is not None


class GenerateLoop:
    """Follows `generate` on each thread. An assistant's own `generate` is part of drafting."""

    def __init__(self, installer: Hooks) -> None:
        self._installer, self._steps = installer, installer.tracker
        self._adopted: set[int] = set()
        self._requests = itertools.count(1)
        self._decoding: set[Lane] = set()

    def _is_drafting(self) -> bool:
        lane = self._steps.lane
        # Without an open step, the probe may have arrived in the middle of a draft.
        return lane.phase == Phase.DRAFT or (not lane.is_open and _called_by_drafter())

    def start_request(self, model: Any, *_: Any, **__: Any) -> None:
        if not self._is_drafting():
            self._steps.discard()
            self._steps.lane.notes = {"is_first": True}
            self._adopt(model)

    def iterate(self, goes_on: bool, model: Any) -> None:
        lane = self._steps.lane
        if self._is_drafting():
            return
        if lane.notes.pop("prefilled_ahead", False) and goes_on:
            return  # plain decoding samples its prefill in the loop's first turn
        if "step" in lane.notes:
            if lane.notes.get("drafts"):
                raise AttributeError("a draft did not reach a known update_candidate_strategy")
            self._count(0, 0)
        if goes_on:
            self._adopt(model)
            self._decoding = {other for other in self._decoding if other.is_open} | {lane}
            if len(self._decoding) > 1:
                self._steps.notice("requests ran on several threads at once: tok/s is one thread's")
            self._steps.begin()
        else:
            self._steps.idle()
            lane.notes.clear()

    def start_draft(self, drafter: Any, *_: Any, **__: Any) -> bool:
        if not self._steps.enter(Phase.DRAFT):
            return False
        self._steps.lane.notes["drafts"] = True
        name = type(drafter).__name__.replace("CandidateGenerator", "")
        self._steps.describe(method=METHODS.get(name, name.lower()))
        if name == "PromptLookup":
            self._steps.describe(draft_depth=int(drafter.num_output_tokens))
        return True

    def end_draft(self, _: Any, entered: bool) -> None:
        if entered:
            self._steps.leave()

    def prepare(self, _: Any, input_ids: Any, *__: Any, **options: Any) -> None:
        """Runs before each forward pass of the target, and outside any compiled code."""
        lane = self._steps.lane
        # The argument, which older versions lack, covers a request that began before the probe.
        is_first = bool(lane.notes.get("is_first") or options.get("is_first_iteration"))
        if self._is_drafting() or not (lane.is_open or is_first):
            return
        if not lane.is_open:
            self._steps.begin()
            lane.notes["prefilled_ahead"] = True
        batch, length = input_ids.shape[:2]
        # Threads are numbered within a process, so their numbers cannot match ranks up.
        lane.key = hash((length, is_first, lane.thread if self._steps.facts["ranks"] == 1 else 0))
        lane.notes["step"] = (batch, length, is_first)

    def start_verify(self, *_: Any, **__: Any) -> bool:
        return "step" in self._steps.lane.notes and self._steps.enter(Phase.VERIFY)

    def end_verify(self, _: Any, entered: bool) -> None:
        if entered:
            self._steps.leave()
            self._steps.enter(Phase.SAMPLE)  # it is inline, and lasts until the tokens are counted

    def count_draft(self, _: Any, input_ids: Any, scores: Any, num_matches: Any) -> None:
        if "step" in self._steps.lane.notes and not self._is_drafting():
            # `num_matches` is a device tensor in some versions; the lengths are on the host.
            drafted = scores.shape[1] - 1
            context_tokens = self._steps.lane.notes["step"][1] - drafted
            self._count(drafted, input_ids.shape[1] - context_tokens - 1)

    def _count(self, drafted: int, accepted: int) -> None:
        lane = self._steps.lane
        self._steps.leave()
        batch, length, is_first = lane.notes.pop("step")
        lane.notes["is_first"] = False
        if batch > 1:
            self._steps.notice("steps of a batched or beam-search generate() are left out")
            self._steps.discard()
            return
        context_tokens = length - drafted
        if is_first:
            lane.notes["prompt_tokens"] = context_tokens
            kind = StepKind.MIXED if drafted else StepKind.PREFILL
        else:
            kind = StepKind.DECODE
        prompt_tokens = lane.notes.get("prompt_tokens")
        generated = ABSENT if prompt_tokens is None else context_tokens - prompt_tokens
        if "request" not in lane.notes:
            lane.notes["request"] = next(self._requests)
        request = lane.notes["request"]
        row = (request, context_tokens, generated, drafted, drafted, accepted, accepted + 1)
        rows = () if kind == StepKind.PREFILL else row
        tokens = length if is_first else drafted + 1
        self._steps.count(lane.key, kind, 1, tokens, context_tokens, rows)

    def _adopt(self, model: Any) -> None:
        """Hook a model on first sight, between two of its steps."""
        if id(model) not in self._adopted:
            name, device = str(model.name_or_path), _device(model)
            shape = model_shape(model.config)
            rank, ranks = rank_and_world_size()  # the group may be younger than the probe
            self._steps.describe(model=name, device=device, settings=shape, rank=rank, ranks=ranks)
            install_once = self._installer.install_once
            install_once(id(model), lambda: self._model_hooks(model))
            install_once("collectives", distributed_hooks)
            install_once(id(type(model)), lambda: self._class_hooks(type(model)))
            self._adopted.add(id(model))

    def _class_hooks(self, model_class: type) -> Iterator[Hook]:
        yield Watch(model_class, "prepare_inputs_for_generation", self.prepare)
        yield self._verify_hook(model_class)

    def _model_hooks(self, model: Any) -> Iterator[Hook]:
        if self._steps.facts["device"] == "cuda":
            gpus = {p.device.index for p in model.parameters() if p.device.type == "cuda"}
            if self._steps.gpu_index is None:
                self._steps.gpu_index = min(gpus, default=None)
            if gpus != {self._steps.gpu_index}:
                yield Absent(ALL_PARTS, f"the models are not all on one GPU, {ONLY_LAUNCHES}")
        if has_compiled_code():
            yield Absent(
                Part.VERIFY | Part.SAMPLE | Part.COLLECTIVES,
                "the process runs torch.compile, and a hook would make it compile again",
            )
        if "forward" in vars(model):  # accelerate puts its own there
            yield self._verify_hook(model)

    def _verify_hook(self, owner: Any) -> Watch:
        return Watch(
            owner, "forward", self.start_verify, self.end_verify, Part.VERIFY | Part.SAMPLE
        )


def _device(model: Any) -> str:
    # Some layers, or the assistant, can be on a GPU while the first layer is not.
    if model.device.type == "cpu" and sys.modules["torch"].cuda.is_initialized():
        return "cuda"
    return str(model.device.type)
