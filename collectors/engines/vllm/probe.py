"""The part that runs inside vLLM.

EngineCore schedules, and has the numbers from which `counts.py` counts. Workers, in it or apart,
run the model.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from specprof.collectors.engines.vllm.trial import SchedulerTable
from specprof.collectors.probe.burst.support import Idling
from specprof.collectors.probe.compiled_hooks import compiled_hooks
from specprof.collectors.probe.core.lane import DRAFT
from specprof.collectors.probe.core.reach import AMID_SAMPLING, FROM_CALL_ON, UNTIL_RETURN
from specprof.collectors.probe.core.stamper import Stamper
from specprof.collectors.probe.declare import (
    PIPELINED,
    Absent,
    Hook,
    Signature,
    Timed,
    Watch,
    allowed_settings,
    look_up,
    name_on,
    self_of_running,
)
from specprof.collectors.probe.hooks import Hooks
from specprof.collectors.probe.interruptions import is_interruption
from specprof.collectors.probe.step_records import UNSTATED
from specprof.collectors.probe.torch_hooks import (
    coordinator_hooks,
    distributed_hooks,
    model_shape,
    rank_and_world_size,
)
from specprof.collectors.probe.tracker import Tracker, kv_permille
from specprof.records import ABSENT, ALL_PARTS, GraphMode, Op, Part, Phase

SIGNATURE = Signature(
    # The workers of 0.10.1 only add their rank to the title that they started with.
    # Ray sets a title for each call. An actor's `run` never returns, and comes after the loading.
    rank_title=r"\S+::Worker(_|$)|(\S+::\w*EngineCore\w*|.*spawn_main.*)_[PT]P\d+$"
    r"|ray::RayWorkerProc\.run\b",
    head_title=r"\S+::(DP)?EngineCore(_(DP)?(?P<replica>\d+))?$|ray::\w*EngineCoreActor\.run\b",
    helper_title=r"\S+::(APIServer|DPCoordinator)|ray::RayWorker(Wrapper\b|Proc)",
    launch_command=r"(\S*python\S* (-\w )*)?(-m vllm\.|(\S*/)?vllm serve\b)",
)
SETTINGS = {
    "parallel_config": (
        "tensor_parallel_size",
        "pipeline_parallel_size",
        "data_parallel_size",
        "disable_custom_all_reduce",
        "all2all_backend",
        "all2all_timeout_seconds",
    ),
    "model_config": ("max_model_len", "enforce_eager", "quantization"),
    "scheduler_config": ("max_num_seqs", "async_scheduling"),
    "speculative_config": ("num_speculative_tokens", "prompt_lookup_min", "prompt_lookup_max"),
}
COLLECTIVES = {"_all_reduce_out_place": Op.ALL_REDUCE, "_all_gather_out_place": Op.ALL_GATHER}
V1_RUNNER, V2_RUNNER = "vllm.v1.worker.gpu_model_runner", "vllm.v1.worker.gpu.model_runner"
BREAKABLE = "vllm.compilation.breakable_cudagraph"
GRAPH_MODES = {"NONE": GraphMode.EAGER, "PIECEWISE": GraphMode.PIECEWISE, "FULL": GraphMode.FULL}
PLACEHOLDER = -1  # stands for a draft token that is still on the device
# What `ResultCopier` copies of a step, in its order. Each name with `_by_id` is a dict's.
# `queue` has how many wait, the KV cache's permille in use, and whether the model runner is V2.
COLUMNS = (
    *("tokens_by_id", "slots_by_id", "invalid_by_id", "output_ids", "sampled", "proposed"),
    *("requests", "queue", "generated_after", "own_counts"),
)
REQUEST_COLUMNS = ("generated", "context", "is_finished", "is_dropped", "has_placeholders")
ROW_WORDS = len(REQUEST_COLUMNS)
GONE = (ABSENT,) * ROW_WORDS  # a request that has left the scheduler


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
        "model": str(look_up(config, "model_config.model") or ""),
        "device": look_up(config, "device_config.device_type") or "unknown",
        "rank": None if process.worker is None else rank_and_world_size()[0],
        "ranks": look_up(config, "parallel_config.world_size"),
        "settings": settings | model_shape(look_up(config, "model_config")),
    }


def hooks(process: Process, installer: Hooks) -> Iterator[Hook]:
    steps = installer.tracker
    if process.scheduler is not None:
        results = ResultCopier(steps, process.scheduler)
        yield Watch(process.scheduler, "update_from_output", results.before, results.after)
        steps.trial.control = SchedulerTable(process.config, process.scheduler)
    else:  # an idle EngineCore blocks in its queue, but a worker polls
        steps.bursts.idling = Idling.WAKEFUL
    if process.worker is not None:
        of_model = partial(model_hooks, process, steps)
        starter = StepStarter(steps.stamper, partial(installer.install_once, "model", of_model))
        yield Watch(process.worker, "execute_model", starter.before)
        if hasattr(process.worker, "execute_dummy_batch"):  # it keeps step with other replicas
            yield Watch(process.worker, "execute_dummy_batch", steps.idle)


def model_hooks(process: Process, steps: Tracker) -> Iterator[Hook]:
    config, runner = process.config, look_up(process.worker, "worker.model_runner")
    if steps.facts["settings"].get("pipeline_parallel_size", 1) > 1:
        yield Absent(ALL_PARTS, PIPELINED)
    yield from phase_hooks(runner, steps)
    if rank_and_world_size()[1] > 1 and steps.facts["device"] == "cpu":
        if look_up(config, "compilation_config.mode", "compilation_config.level"):
            yield from compiled_hooks()
        groups = sys.modules.get("vllm.distributed.parallel_state")
        yield from coordinator_hooks(look_up(groups, "GroupCoordinator"), COLLECTIVES)
        yield from distributed_hooks()


def phase_hooks(runner: Any, steps: Tracker) -> Iterator[Hook]:
    """Where each of the two model runners drafts, verifies and samples."""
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
        yield Timed(sys.modules[V1_RUNNER], "set_forward_context", Phase.VERIFY, FROM_CALL_ON)
        yield Timed(model, "compute_logits", Phase.VERIFY, UNTIL_RETURN)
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
        yield Timed(graphs, name_on(graphs, "run_fullgraph", "run"), Phase.VERIFY, FROM_CALL_ON)
    yield Timed(sys.modules[V2_RUNNER], "set_forward_context", Phase.VERIFY, FROM_CALL_ON)
    yield Timed(runner, "execute_model", Phase.VERIFY, UNTIL_RETURN)
    yield Timed(runner, "sample", Phase.SAMPLE)
    # V2 computes the logits inside `sample`. They are the target's work, as in V1.
    model, state = _bare_model(runner), look_up(runner, "model_state")
    yield Timed(model, "compute_logits", Phase.VERIFY, AMID_SAMPLING)
    for owner, name in ((model, "compute_logits_local"), (state, "compute_sample_logits")):
        if hasattr(owner, name):
            yield Timed(owner, name, Phase.VERIFY, AMID_SAMPLING)
    if steps.facts["method"]:
        speculator = look_up(runner, "speculator")
        yield Timed(speculator, "propose", Phase.DRAFT)
        if hasattr(speculator, "prepare_propose"):
            yield Timed(speculator, "prepare_propose", Phase.DRAFT)


def _reads_graph_mode(module: Any, steps: Tracker) -> Watch:
    """Counting replays is not enough: vLLM's breakable graphs replay through saved methods."""

    def before(*_: Any, cudagraph_runtime_mode: Any = None, **__: Any) -> None:
        name = getattr(cudagraph_runtime_mode, "name", "")
        steps.lane.stated_graph_mode = GRAPH_MODES.get(name, UNSTATED)

    return Watch(module, "set_forward_context", before, None, Part.VERIFY)


def _counts_breakable_drafts(capture: Any, steps: Tracker) -> Watch:
    def before(graphs: Any, *_: Any, **__: Any) -> None:
        if steps.lane.phase == DRAFT:
            steps.lane.draft_replays += getattr(graphs, "num_graphs", 0)

    return Watch(capture, "replay", before, None, Part.DRAFT)


def _bare_model(runner: Any) -> Any:
    """Without the wrapper that replays CUDA graphs, which passes other calls on to it."""
    return runner.get_model() if hasattr(runner, "get_model") else None


def is_lookup(method: str) -> bool:
    return "ngram" in method or method == "suffix"


class StepStarter:
    """In a worker. It cannot tell whether warm-up is over, but only real steps come this way."""

    def __init__(self, stamper: Stamper, hook_model: Callable[[], None]) -> None:
        self._stamper = stamper
        self._hook_model: Callable[[], None] | None = hook_model

    def before(self, scheduled: Any, *_: Any, **__: Any) -> None:
        stamper = self._stamper
        if not scheduled.total_num_scheduled_tokens:
            stamper.idle()  # sent once the last request has finished
            return
        if self._hook_model is not None:
            self._hook_model()
            self._hook_model = None
        # Steps have no number that workers share with EngineCore, so they go by their content.
        progress = scheduled.scheduled_cached_reqs.num_computed_tokens
        stamper.begin(stamper.fingerprint(scheduled.num_scheduled_tokens, progress))


class ResultCopier:
    """In EngineCore. A result comes with its own schedule, also when it is a step late.

    The step has emptied the processor's caches, so each further object or function costs time.
    """

    def __init__(self, steps: Tracker, scheduler: Any) -> None:
        self._stamper, self._scheduler = steps.stamper, scheduler
        self._looks_up = is_lookup(str(steps.facts["method"]))
        self._is_v2 = bool(getattr(scheduler, "use_v2_model_runner", False))
        self._empty_queue: tuple[Any, ...] = (0, None, self._is_v2)
        self._sees_running = hasattr(scheduler, "running")
        self._can_pause = hasattr(scheduler, "_pause_state")
        self._unfinished = None  # asking is slow, and requests with one status give one answer
        steps.describe(counted_by="vllm")

    def before(self, scheduled: Any, output: Any, *_: Any, **__: Any) -> Any:
        """Take the lengths now: the scheduler is about to trim the lists at each stop."""
        if not scheduled.total_num_scheduled_tokens:
            return None
        scheduler, looks_up = self._scheduler, self._looks_up
        tokens, slots = scheduled.num_scheduled_tokens, scheduled.scheduled_spec_decode_tokens
        known, unfinished = scheduler.requests, self._unfinished
        requests: list[Any] = []
        for name in tokens:
            if name not in known:
                requests += GONE
                continue
            request = known[name]
            if request.status is not unfinished and not request.is_finished():
                unfinished = self._unfinished = request.status
            requests += (
                request._output_token_ids,
                request._all_token_ids,
                request.status is not unfinished,
                getattr(request, "num_stale_output_tokens", 0) and request.drop_stale_output,
                looks_up and name in slots and slots[name] and slots[name][0] == PLACEHOLDER,
            )
        queue = self._empty_queue
        if not self._sees_running or len(known) > len(scheduler.running):  # or else none can wait
            queue = self._queue()
        # Two ways in which versions tell empty slots from drafts.
        invalid = getattr(scheduled, "num_invalid_spec_tokens", None)
        proposed = getattr(output, "num_drafted_tokens_per_req", None)
        ids, sampled = output.req_ids, output.sampled_token_ids
        copy = self._stamper.copy(tokens, slots, invalid, ids, sampled, proposed, requests, queue)
        return scheduled, requests[::ROW_WORDS], copy

    def after(self, outputs: Any, carried: Any) -> None:
        stamper, scheduler = self._stamper, self._scheduler
        if carried is not None:
            scheduled, output_tokens, copy = carried
            progress = scheduled.scheduled_cached_reqs.num_computed_tokens
            key = stamper.fingerprint(scheduled.num_scheduled_tokens, progress)
            own_counts: list[int] = []
            try:
                for client in outputs:
                    stats = outputs[client].scheduler_stats
                    if stats is not None and (own := stats.spec_decoding_stats) is not None:
                        own_counts += (own.num_draft_tokens, own.num_accepted_tokens)
            except (AttributeError, TypeError) as error:  # they serve only as a check
                if is_interruption(error):
                    raise
            stamper.send_copies(key, copy, output_tokens, own_counts)
        is_paused = self._can_pause and scheduler._pause_state
        is_surely_busy = self._sees_running and scheduler.running and not is_paused
        if not (is_surely_busy or scheduler.has_unfinished_requests()):
            stamper.idle()

    def _queue(self) -> tuple[Any, ...]:
        waiting = getattr(self._scheduler, "waiting", None)
        return waiting, kv_permille(self._kv_share) if waiting else None, self._is_v2

    def _kv_share(self) -> float:
        return float(self._scheduler.kv_cache_manager.usage)
