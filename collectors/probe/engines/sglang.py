"""SGLang. Each rank is a scheduler process that runs a batch and then processes its result."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from specprof.collectors.probe.declare import (
    Absent,
    Hook,
    Signature,
    Timed,
    Watch,
    allowed_settings,
    model_name,
    self_of_running,
)
from specprof.collectors.probe.hooks import Hooks
from specprof.collectors.probe.torch_hooks import (
    coordinator_hooks,
    distributed_hooks,
    rank_and_world_size,
)
from specprof.collectors.probe.tracker import Tracker
from specprof.records import ABSENT, ALL_PARTS, Op, Part, Phase, StepKind

SIGNATURE = Signature(
    rank_title=r"sglang::scheduler(?P<replica>_DP\d+)?",
    helper_title=r"sglang::",
    launch_command=r"(\S*python\S* (-\w )*)?(-m sglang\.launch_server|(\S*/)?sglang serve\b)",
)
SETTINGS = (
    "tp_size",
    "pp_size",
    "dp_size",
    "ep_size",
    "dtype",
    "quantization",
    "max_running_requests",
    "disable_overlap_schedule",
    "disable_custom_all_reduce",
    "enable_torch_compile",
)
SPECULATION_SETTINGS = ("speculative_num_steps", "speculative_num_draft_tokens", "topk")
COLLECTIVES = {"all_reduce": Op.ALL_REDUCE, "all_gather": Op.ALL_GATHER}


def locate() -> Any:
    return self_of_running("run_event_loop", "sglang.")


def describe(scheduler: Any) -> dict[str, Any]:
    worker, method = scheduler.draft_worker, scheduler.spec_algorithm.name.lower()
    settings = allowed_settings(worker, SPECULATION_SETTINGS)
    depth = settings.get("speculative_num_steps")
    if method == "ngram":  # its trees are not limited by the number of steps
        depth = worker.speculative_num_draft_tokens - 1
    return {
        "version": sys.modules["sglang"].__version__,
        "method": None if method == "none" else method,
        "draft_depth": depth,
        "model": model_name(scheduler.server_args.model_path),
        "device": str(scheduler.tp_worker.device).partition(":")[0],
        "rank": rank_and_world_size()[0],
        "ranks": scheduler.tp_group.world_size,
        "settings": allowed_settings(scheduler.server_args, SETTINGS) | settings,
    }


def hooks(scheduler: Any, installer: Hooks) -> Iterator[Hook]:
    steps = installer.tracker
    counter = Counter(steps)
    yield Watch(scheduler, "run_batch", lambda *_, **__: steps.begin(scheduler.forward_ct + 1))
    yield Watch(scheduler, "process_batch_result", counter.before_result, counter.after_result)
    yield Watch(scheduler, "on_idle", lambda *_, **__: steps.idle())
    if hasattr(scheduler, "_record_scheduler_state_for_paused_engine"):
        yield Watch(scheduler, "_record_scheduler_state_for_paused_engine", steps.idle)

    if steps.facts["settings"].get("pp_size", 1) > 1:
        yield Absent(ALL_PARTS, "the stages of a pipeline-parallel server are not timed")
    runner, worker = scheduler.tp_worker.model_runner, scheduler.draft_worker
    yield Timed(runner, "forward", Phase.VERIFY)
    yield Timed(runner, "sample", Phase.SAMPLE)
    if steps.facts["method"] == "ngram":
        if hasattr(worker, "_prepare_draft_tokens"):  # without it, coverage is absent
            yield Watch(worker, "_prepare_draft_tokens", after=counter.after_lookup)
        yield Timed(worker, "_prepare_for_speculative_decoding", Phase.DRAFT)
        yield Timed(worker, "_update_ngram_corpus", Phase.DRAFT)
        yield _acceptance("ngram_worker")
    elif worker is not None:
        drafter = getattr(worker, "draft_worker", None)
        for name in ("draft", "_draft_extend_for_decode", "_draft_extend_for_prefill"):
            yield Timed(drafter, name, Phase.DRAFT)
        yield _acceptance("eagle_worker_common")

    if steps.facts["settings"].get("enable_torch_compile"):
        yield Absent(Part.COLLECTIVES, "they run inside compiled code; drop --enable-torch-compile")
    yield from coordinator_hooks(type(scheduler.tp_group), COLLECTIVES)
    yield from distributed_hooks()


def _acceptance(module_name: str) -> Timed:
    module = sys.modules.get(f"sglang.srt.speculative.{module_name}")
    name = "accept_draft_tree" if hasattr(module, "accept_draft_tree") else "eagle_sample"
    return Timed(module, name, Phase.SAMPLE)


class Counter:
    """Reads each request's counts from lists that are on the host already."""

    def __init__(self, steps: Tracker) -> None:
        self._steps = steps
        self._lookups: dict[int, list[int]] = {}

    def after_lookup(self, drafts_and_mask: Any, _: None) -> None:
        # The n-gram worker fills its unmatched slots with token 0, and verifies them too.
        width = self._steps.facts["draft_depth"] + 1
        key = self._steps.lane.key
        real = drafts_and_mask[0].reshape(-1, width)[:, 1:] != 0
        self._lookups[key] = real.sum(axis=1).tolist()
        self._lookups.pop(key - 8, None)  # a result comes at most a few steps late

    def before_result(self, batch: Any, result: Any, *_: Any, **__: Any) -> Any:
        is_decode = batch.forward_mode.is_decode()
        decoding = batch.reqs if is_decode else (batch.decoding_reqs or ())
        decoding_ids = set(map(id, decoding))
        # An overlapping scheduler may have given these tokens to their requests already.
        emitted = getattr(result, "emitted_accept_tokens", None)
        live = []
        for row, request in enumerate(batch.reqs):
            if emitted is not None:
                if emitted[row] is not None:
                    live.append((row, request, len(request.output_ids) - len(emitted[row])))
            elif id(request) in decoding_ids and not (request.finished() or request.is_retracted):
                live.append((row, request, len(request.output_ids)))
        kind = StepKind.MIXED if decoding else StepKind.PREFILL
        if len(decoding) == len(batch.reqs):
            kind = StepKind.DECODE
        context_tokens = sum(request.seqlen for request in batch.reqs)
        tokens = len(batch.reqs) if is_decode else batch.extend_num_tokens or ABSENT
        return batch.forward_iter, kind, len(batch.reqs), tokens, context_tokens, live, result

    def after_result(self, _: None, carried: Any) -> None:
        key, kind, batch_size, tokens, context_tokens, live, result = carried
        if not batch_size:
            return
        accepted = result.num_correct_drafts_per_req_cpu if live else None
        drafted = 0 if accepted is None else result.speculative_num_draft_tokens - 1
        real = self._lookups.pop(key, None)
        is_padded = drafted and self._steps.facts["method"] == "ngram"
        rows: list[int] = []
        for row, request, generated in live:
            kept = len(request.output_ids) if request.finished_len is None else request.finished_len
            rows += (
                hash(request.rid),
                len(request.origin_input_ids) + generated,
                generated,
                drafted,
                drafted if not is_padded else ABSENT if real is None else real[row],
                0 if accepted is None else accepted[row],
                max(kept - generated, 0),
            )
        tokens += drafted * batch_size
        self._steps.count(key, kind, batch_size, tokens, context_tokens, rows)
