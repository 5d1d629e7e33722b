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
    look_up,
    model_name,
    name_on,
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
    # The workers of 0.10.1 only add their rank to the title that they started with.
    rank_title=r"\S+::Worker(_|$)|(\S+::\w*EngineCore\w*|.*spawn_main.*)_[PT]P\d+$",
    head_title=r"\S+::(DP)?EngineCore(?P<replica>_(DP)?\d+)?$",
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
V1_RUNNER, V2_RUNNER = "vllm.v1.worker.gpu_model_runner", "vllm.v1.worker.gpu.model_runner"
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
        settings.update(allowed_settings(look_up(config, section), names))
    return {
        "version": look_up(sys.modules["vllm"], "__version__"),
        "method": look_up(config, "speculative_config.method"),
        "draft_depth": settings.get("num_speculative_tokens"),
        "model": model_name(look_up(config, "model_config.model")),
        "device": look_up(config, "device_config.device_type") or "unknown",
        "rank": None if process.worker is None else rank_and_world_size()[0],
        "ranks": look_up(config, "parallel_config.world_size"),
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
        waiting = [model_hooks(process, steps)]

        def begin(scheduler_output: Any, *_: Any, **__: Any) -> None:
            if not scheduler_output.total_num_scheduled_tokens:
                steps.idle()  # sent once the last request has finished
                return
            if waiting:
                installer.install(waiting.pop())
            steps.begin(step_key(scheduler_output))

        yield Watch(process.worker, "execute_model", begin)
        if hasattr(process.worker, "execute_dummy_batch"):  # it keeps step with other replicas
            yield Watch(process.worker, "execute_dummy_batch", lambda *_, **__: steps.idle())


def model_hooks(process: Process, steps: Tracker) -> Iterator[Hook]:
    config, runner = process.config, look_up(process.worker, "worker.model_runner")
    if steps.facts["settings"].get("pipeline_parallel_size", 1) > 1:
        yield Absent(ALL_PARTS, "the stages of a pipeline-parallel server are not timed")
    # Both classes are named GPUModelRunner, and other devices subclass them.
    modules = {base.__module__ for base in type(runner).__mro__}
    if V2_RUNNER in modules:
        yield from _v2_hooks(runner, steps)
    elif V1_RUNNER in modules:
        yield from _v1_hooks(runner, steps)
    else:
        yield Absent(ALL_PARTS, f"specprof does not know the model runner {type(runner).__name__}")
    if rank_and_world_size()[1] > 1:
        if look_up(config, "compilation_config.mode", "compilation_config.level"):
            yield Absent(Part.COLLECTIVES, "they run inside compiled code; use --enforce-eager")
        groups = sys.modules.get("vllm.distributed.parallel_state")
        yield from coordinator_hooks(look_up(groups, "GroupCoordinator"), COLLECTIVES)
        yield from distributed_hooks()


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
        if interrupted in (Phase.HOST, Phase.SAMPLE):
            steps.leave()
            steps.enter(Phase.VERIFY)
        return interrupted

    def end_logits(_: Any, interrupted: int) -> None:
        if interrupted in (Phase.HOST, Phase.SAMPLE):
            steps.leave()
        if interrupted == Phase.SAMPLE:
            steps.enter(Phase.SAMPLE)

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


def _bare_model(runner: Any) -> Any:
    """Without the wrapper that replays CUDA graphs, which passes other calls on to it."""
    return runner.get_model() if hasattr(runner, "get_model") else None


def _starts_verify(owner: Any, name: str, steps: Tracker) -> Watch:
    return Watch(owner, name, lambda *_, **__: steps.enter(Phase.VERIFY), None, Part.VERIFY)


def _ends_verify(owner: Any, name: str, steps: Tracker) -> Watch:
    def leave(*_: Any) -> None:
        if steps.lane.phase == Phase.VERIFY:
            steps.leave()

    return Watch(owner, name, None, leave, Part.VERIFY)


def step_key(scheduled: Any) -> int:
    """Steps have no number that workers share with EngineCore, so go by their content."""
    first_request = zlib.crc32(min(scheduled.num_scheduled_tokens).encode())
    progress = scheduled.scheduled_cached_reqs.num_computed_tokens
    return hash((first_request, len(scheduled.num_scheduled_tokens), *progress))


class Counter:
    """Counts in EngineCore. A result comes with its own schedule, also when it is a step late."""

    def __init__(self, steps: Tracker, scheduler: Any) -> None:
        self._steps, self._scheduler = steps, scheduler
        method = str(steps.facts["method"])
        self._looks_up = "ngram" in method or method == "suffix"
        self._drafts_on_device = method == "ngram_gpu" or look_up(scheduler, "use_v2_model_runner")

    def before(self, scheduled: Any, output: Any, *_: Any, **__: Any) -> Any:
        """Take the lengths now: the scheduler is about to trim the lists at each stop."""
        if not scheduled.total_num_scheduled_tokens:
            return None
        sampled = dict(zip(output.req_ids, output.sampled_token_ids or (), strict=False))
        # Two ways in which versions tell empty slots from drafts.
        invalid = getattr(scheduled, "num_invalid_spec_tokens", None) or {}
        proposed = getattr(output, "num_drafted_tokens_per_req", None) or ()
        proposed = dict(zip(output.req_ids, proposed, strict=False))
        live, decoding, context_tokens = [], 0, 0
        for request_id, tokens in scheduled.num_scheduled_tokens.items():
            slots = scheduled.scheduled_spec_decode_tokens.get(request_id, ())
            request = self._scheduler.requests.get(request_id)
            is_decode = tokens == 1 + len(slots) and (request is None or request.num_output_tokens)
            decoding += bool(is_decode)
            if request is None or request.is_finished():
                continue
            context_tokens += request.num_tokens
            new_tokens = len(sampled.get(request_id, ()))  # an array in 0.11
            is_dropped = getattr(request, "num_stale_output_tokens", 0) and getattr(
                request, "drop_stale_output", False
            )
            if new_tokens and (slots or is_decode) and not is_dropped:
                drafted = real = 0
                if slots:
                    drafted = proposed.get(request_id, len(slots) - invalid.get(request_id, 0))
                    # On the device, a lookup that misses fills its slots with ordinary tokens.
                    is_unseen = self._drafts_on_device or proposed or slots[0] == PLACEHOLDER
                    real = ABSENT if self._looks_up and is_unseen and drafted else drafted
                    if not request.num_output_tokens:
                        real = 0  # a new request is padded to the others' shape, with no drafter
                row = (hash(request_id), request.num_tokens, request.num_output_tokens, drafted)
                live.append((request, row, real, new_tokens - 1))
        batch = len(scheduled.num_scheduled_tokens)
        kind = StepKind.MIXED if decoding else StepKind.PREFILL
        if decoding == batch:
            kind = StepKind.DECODE
        tokens = scheduled.total_num_scheduled_tokens
        return (step_key(scheduled), kind, batch, tokens, context_tokens), live

    def after(self, outputs: Any, carried: Any) -> None:
        if carried is not None:
            (key, kind, batch, tokens, context_tokens), live = carried
            rows: list[int] = []
            drafted = accepted = 0
            for request, row, real_drafted, matched in live:
                rows += (*row, real_drafted, matched, max(request.num_output_tokens - row[2], 0))
                drafted, accepted = drafted + row[3], accepted + matched
            self._steps.count(key, kind, batch, tokens, context_tokens, rows)
            self._check(outputs, drafted, accepted)
        if not self._scheduler.has_unfinished_requests():
            self._steps.idle()

    def _check(self, outputs: Any, drafted: int, accepted: int) -> None:
        """A version that counts in a new way must not go unnoticed."""
        for output in outputs.values() if isinstance(outputs, dict) else ():
            own = look_up(output, "scheduler_stats.spec_decoding_stats")
            theirs = look_up(own, "num_draft_tokens"), look_up(own, "num_accepted_tokens")
            if None not in theirs and theirs != (drafted, accepted):
                self._steps.notice(
                    "this vLLM counted some steps' drafts differently than specprof did, so "
                    "trust its own metrics for drafted and accepted"
                )
