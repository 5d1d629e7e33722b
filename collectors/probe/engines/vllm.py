"""vLLM. EngineCore schedules and knows the counts; workers, in it or apart, run the model."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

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
    rank_title=r"\S+::Worker(_|$)",
    head_title=r"\S+::EngineCore(_|$)",
    helper_title=r"\S+::(APIServer|DPCoordinator)",
    launch_command=r"(\S*python\S* (-\w )*)?(-m vllm\.|(\S*/)?vllm serve\b)",
)
SETTINGS = {
    "parallel_config": (
        "tensor_parallel_size",
        "pipeline_parallel_size",
        "data_parallel_size",
        "disable_custom_all_reduce",
    ),
    "model_config": ("max_model_len", "enforce_eager", "quantization"),
    "scheduler_config": ("max_num_seqs", "async_scheduling"),
    "speculative_config": ("num_speculative_tokens", "prompt_lookup_min", "prompt_lookup_max"),
}
COLLECTIVES = {"_all_reduce_out_place": Op.ALL_REDUCE, "_all_gather_out_place": Op.ALL_GATHER}
PLACEHOLDER = -1  # stands for a draft token that is still on the device


class Process(NamedTuple):
    config: Any
    scheduler: Any  # None in a worker process
    worker: Any  # None in an EngineCore whose workers are apart


def locate() -> Process | None:
    core = self_of_running("run_busy_loop", "vllm.v1.engine.")
    if core is not None:
        worker = getattr(core.model_executor, "driver_worker", None)
        return Process(core.vllm_config, core.scheduler, worker)
    process = self_of_running("worker_busy_loop", "vllm.v1.executor.")
    return None if process is None else Process(process.worker.vllm_config, None, process.worker)


def describe(process: Process) -> dict[str, Any]:
    config, settings = process.config, {}
    for section, names in SETTINGS.items():
        settings.update(allowed_settings(getattr(config, section), names))
    return {
        "version": sys.modules["vllm"].__version__,
        "method": getattr(config.speculative_config, "method", None),
        "draft_depth": settings.get("num_speculative_tokens"),
        "model": model_name(config.model_config.model),
        "device": config.device_config.device_type,
        "rank": None if process.worker is None else rank_and_world_size()[0],
        "ranks": config.parallel_config.world_size,
        "settings": settings,
    }


def hooks(process: Process, installer: Hooks) -> Iterator[Hook]:
    steps = installer.tracker
    if process.scheduler is not None:
        counter = Counter(steps, process.scheduler)
        yield Watch(process.scheduler, "update_from_output", counter.before, counter.after)
    if process.worker is not None:
        # A worker cannot tell whether warm-up is over. Only real steps come through this
        # wrapper, so the model's hooks go in with the first of them.
        waiting = [model_hooks(process)]

        def begin(scheduler_output: Any, *_: Any, **__: Any) -> None:
            if not scheduler_output.total_num_scheduled_tokens:
                steps.idle()  # sent once the last request has finished
                return
            if waiting:
                installer.install(waiting.pop())
            steps.begin(step_key(scheduler_output))

        yield Watch(process.worker, "execute_model", begin)


def model_hooks(process: Process) -> Iterator[Hook]:
    config, runner = process.config, process.worker.worker.model_runner
    if config.parallel_config.pipeline_parallel_size > 1:
        yield Absent(ALL_PARTS, "the stages of a pipeline-parallel server are not timed")
    if not hasattr(runner, "_model_forward"):
        yield Absent(ALL_PARTS, "only the phases of the V1 model runner can be timed")
    yield Timed(runner, "_model_forward", Phase.VERIFY)
    yield Timed(runner.get_model(), "compute_logits", Phase.VERIFY)
    yield Timed(runner, "_sample", Phase.SAMPLE)
    yield Timed(runner, "propose_draft_token_ids", Phase.DRAFT)
    if config.parallel_config.world_size > 1:
        if config.compilation_config.mode:
            yield Absent(Part.COLLECTIVES, "they run inside compiled code; use --enforce-eager")
        groups = sys.modules["vllm.distributed.parallel_state"]
        yield from coordinator_hooks(groups.GroupCoordinator, COLLECTIVES)
        yield from distributed_hooks()


def step_key(scheduled: Any) -> int:
    """Steps have no number that workers share with EngineCore, so go by their content."""
    first_request = zlib.crc32(min(scheduled.num_scheduled_tokens).encode())
    progress = scheduled.scheduled_cached_reqs.num_computed_tokens
    return hash((first_request, len(scheduled.num_scheduled_tokens), *progress))


class Counter:
    def __init__(self, steps: Tracker, scheduler: Any) -> None:
        self._steps, self._scheduler = steps, scheduler
        self._may_pad = "ngram" in str(steps.facts["method"]) or steps.facts["method"] == "suffix"

    def before(self, scheduled: Any, output: Any, *_: Any, **__: Any) -> Any:
        """Take the lengths now: the scheduler is about to trim the lists at each stop."""
        if not scheduled.total_num_scheduled_tokens:
            return None
        sampled = dict(zip(output.req_ids, output.sampled_token_ids or (), strict=False))
        invalid = getattr(scheduled, "num_invalid_spec_tokens", None) or {}
        live, decoding, context_tokens = [], 0, 0
        for request_id, tokens in scheduled.num_scheduled_tokens.items():
            draft = scheduled.scheduled_spec_decode_tokens.get(request_id, ())
            request = self._scheduler.requests.get(request_id)
            is_decode = tokens == 1 + len(draft) and (request is None or request.num_output_tokens)
            decoding += bool(is_decode)
            if request is None or request.is_finished():
                continue
            context_tokens += request.num_tokens
            new_tokens = sampled.get(request_id)
            is_dropped = getattr(request, "num_stale_output_tokens", 0) and getattr(
                request, "drop_stale_output", False
            )
            if new_tokens and (draft or is_decode) and not is_dropped:
                drafted = len(draft) - invalid.get(request_id, 0)
                unseen = self._may_pad and drafted and draft[0] == PLACEHOLDER
                row = (hash(request_id), request.num_tokens, request.num_output_tokens, drafted)
                live.append((request, row, ABSENT if unseen else drafted, len(new_tokens) - 1))
        batch = len(scheduled.num_scheduled_tokens)
        kind = StepKind.MIXED if decoding else StepKind.PREFILL
        if decoding == batch:
            kind = StepKind.DECODE
        tokens = scheduled.total_num_scheduled_tokens
        return (step_key(scheduled), kind, batch, tokens, context_tokens), live

    def after(self, _: Any, carried: Any) -> None:
        if carried is not None:
            (key, kind, batch, tokens, context_tokens), live = carried
            rows: list[int] = []
            for request, row, real_drafted, accepted in live:
                rows += (*row, real_drafted, accepted, max(request.num_output_tokens - row[2], 0))
            self._steps.count(key, kind, batch, tokens, context_tokens, rows)
        if not self._scheduler.has_unfinished_requests():
            self._steps.idle()
