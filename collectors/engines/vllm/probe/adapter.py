"""vLLM. EngineCore schedules and knows the counts; workers, in it or apart, run the model."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from specprof.collectors.engines.vllm.probe.counts import VllmCounter, step_key
from specprof.collectors.engines.vllm.probe.phases import phase_hooks
from specprof.collectors.probe.burst.support import Idling
from specprof.collectors.probe.compiled_hooks import compiled_hooks
from specprof.collectors.probe.declare import (
    PIPELINED,
    Absent,
    Hook,
    Signature,
    Watch,
    allowed_settings,
    look_up,
    self_of_running,
)
from specprof.collectors.probe.hooks import Hooks
from specprof.collectors.probe.torch_hooks import (
    coordinator_hooks,
    distributed_hooks,
    model_shape,
    rank_and_world_size,
)
from specprof.collectors.probe.tracker import Tracker
from specprof.records import ALL_PARTS, Op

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
        counter = VllmCounter(steps, process.scheduler)
        yield Watch(process.scheduler, "update_from_output", counter.before, counter.after)
    else:  # an idle EngineCore blocks in its queue, but a worker polls
        steps.bursts.idling = Idling.WAKEFUL
    if process.worker is not None:
        # A worker cannot tell whether warm-up is over. Only real steps come through this
        # wrapper, so the model's hooks go in with the first of them.
        of_model = partial(model_hooks, process, steps)

        def begin(scheduler_output: Any, *_: Any, **__: Any) -> None:
            if not scheduler_output.total_num_scheduled_tokens:
                steps.idle()  # sent once the last request has finished
                return
            installer.install_once("model", of_model)
            steps.begin(step_key(scheduler_output))

        yield Watch(process.worker, "execute_model", begin)
        if hasattr(process.worker, "execute_dummy_batch"):  # it keeps step with other replicas
            yield Watch(process.worker, "execute_dummy_batch", lambda *_, **__: steps.idle())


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
