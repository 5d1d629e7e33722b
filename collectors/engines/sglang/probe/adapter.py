"""SGLang. Each rank is a scheduler process that runs a batch and then processes its result."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from specprof.collectors.engines.sglang.probe.counts import SglangCounter, verified_width
from specprof.collectors.probe.burst.support import Idling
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
from specprof.collectors.probe.torch_hooks import (
    IN_COMPILED_CODE,
    coordinator_hooks,
    distributed_hooks,
    model_shape,
    rank_and_world_size,
)
from specprof.collectors.probe.tracker import Tracker
from specprof.records import ALL_PARTS, Op, Part, Phase

SIGNATURE = Signature(
    rank_title=r"sglang::scheduler(_DP(?P<replica>\d+))?",
    # The second renders /metrics.
    helper_title=r"sglang::|\S+ -c \s*import (?s:.*)\.MultiProcessCollector\(",
    launch_command=r"(\S*python\S* (-\w )*)?(-m sglang\.launch_server|(\S*/)?sglang serve\b)",
)
SETTINGS = (
    "tp_size",
    "pp_size",
    "dp_size",
    "ep_size",
    "enable_dp_attention",
    "attn_dp_size",
    "dtype",
    "quantization",
    "max_running_requests",
    "disable_overlap_schedule",
    "disable_custom_all_reduce",
    "enable_torch_compile",
    "disable_cuda_graph",
    "disable_decode_cuda_graph",
    "disable_prefill_cuda_graph",
    "moe_a2a_backend",
    "speculative_moe_a2a_backend",
)
SPECULATION_SETTINGS = ("speculative_num_steps", "speculative_num_draft_tokens", "topk")
COLLECTIVES = {"all_reduce": Op.ALL_REDUCE, "all_gather": Op.ALL_GATHER}
# Each generation of workers accepts drafts somewhere else: a module, a class in it, a function.
ACCEPTANCE = (
    ("eagle_info", "EagleVerifyInput", "verify"),
    ("eagle_info", "EagleVerifyInput", "sample"),
    ("ngram_utils", "NgramVerifyInput", "verify"),
    ("ngram_info", "NgramVerifyInput", "verify"),
    ("eagle_worker_v2", "", "eagle_sample"),
    ("multi_layer_eagle_worker_v2", "", "eagle_sample"),
    ("eagle_worker_common", "", "eagle_sample"),
    ("eagle_worker_common", "", "accept_draft_tree"),
    ("eagle_post_verify_graphs", "EaglePostVerifyGraphs", "run"),
    ("ngram_worker", "", "eagle_sample"),
    ("ngram_worker", "", "accept_draft_tree"),
)


def locate() -> Any:
    return self_of_running("event_loop", "sglang.srt.")


def describe(scheduler: Any) -> dict[str, Any]:
    worker, method = scheduler.draft_worker, scheduler.spec_algorithm.name.lower()
    settings = allowed_settings(worker, SPECULATION_SETTINGS)
    settings |= allowed_settings(look_up(scheduler, "server_args"), SETTINGS)
    settings |= model_shape(look_up(scheduler, "model_config"))
    # With data-parallel attention, the replicas share one process group.
    replicas_in_world = settings.get("attn_dp_size") or 1
    if settings.get("enable_dp_attention"):
        replicas_in_world = settings.get("dp_size") or 1
    depth = None if worker is None else verified_width(scheduler) - 1
    # A drafter's tree is as deep as it has steps. An n-gram tree can be one chain.
    if method != "ngram" and settings.get("topk", 1) > 1:
        depth = settings.get("speculative_num_steps")
    return {
        "version": look_up(sys.modules["sglang"], "__version__"),
        "method": None if worker is None else method,
        "draft_depth": depth,
        "model": str(look_up(scheduler, "server_args.model_path") or ""),
        "device": str(look_up(scheduler, "tp_worker.device") or "unknown").partition(":")[0],
        "rank": rank_and_world_size()[0],
        "ranks": max(rank_and_world_size()[1] // replicas_in_world, 1),
        "settings": settings,
    }


def hooks(scheduler: Any, installer: Hooks) -> Iterator[Hook]:
    steps = installer.tracker
    steps.bursts.idling = Idling.WAKEFUL
    idle = name_on(scheduler, "on_idle", "self_check_during_idle")
    counter = SglangCounter(steps, scheduler, sees_idling=hasattr(scheduler, idle))
    yield Watch(scheduler, "run_batch", counter.before_launch, counter.after_launch)
    yield Watch(scheduler, "process_batch_result", counter.before_result, counter.after_result)
    for name in (idle, "_record_scheduler_state_for_paused_engine"):
        if hasattr(scheduler, name):
            yield Watch(scheduler, name, lambda *_, **__: steps.idle())
    if hasattr(scheduler.draft_worker, "_prepare_draft_tokens"):  # or coverage is absent
        yield Watch(scheduler.draft_worker, "_prepare_draft_tokens", after=counter.after_lookup)

    settings = steps.facts["settings"]
    if settings.get("pp_size", 1) > 1:
        yield Absent(ALL_PARTS, PIPELINED)
    if look_up(scheduler, "tp_worker.forward_thread"):
        yield Absent(ALL_PARTS, "a second thread runs the model; add --disable-overlap-schedule")
    yield from _phase_hooks(scheduler, steps)
    if rank_and_world_size()[1] > 1:
        if settings.get("enable_torch_compile"):
            yield Absent(Part.COLLECTIVES, IN_COMPILED_CODE)
        groups = sys.modules.get("sglang.srt.distributed.parallel_state")
        yield from coordinator_hooks(look_up(groups, "GroupCoordinator"), COLLECTIVES)
        yield from distributed_hooks()


def _phase_hooks(scheduler: Any, steps: Tracker) -> Iterator[Hook]:
    runner, worker = look_up(scheduler, "tp_worker.model_runner"), scheduler.draft_worker
    drafting = list(_draft_hooks(worker))
    if worker is not None and not drafting:
        reason = f"specprof does not know how {type(worker).__name__} drafts and accepts"
        yield Absent(Part.DRAFT | Part.SAMPLE, reason)
        yield Watch(runner, "forward", lambda *_, **__: _expect_one_pass(steps), None, Part.VERIFY)
    yield Timed(runner, "forward", Phase.VERIFY)
    yield Timed(runner, "sample", Phase.SAMPLE)
    yield from drafting
    if drafting:
        moved = Absent(Part.SAMPLE, "this version accepts drafts where specprof does not look")
        yield from list(_acceptance_hooks()) or [moved]


def _acceptance_hooks() -> Iterator[Hook]:
    for module_name, class_name, name in ACCEPTANCE:
        module = sys.modules.get(f"sglang.srt.speculative.{module_name}")
        owner = look_up(module, class_name) if class_name else module
        if hasattr(owner, name):
            yield Timed(owner, name, Phase.SAMPLE)


def _draft_hooks(worker: Any) -> Iterator[Hook]:
    """Draft-extend and the n-gram cache's update are drafting too: a plain server has neither."""
    names: tuple[str, ...] = ()
    if hasattr(worker, "_prepare_for_speculative_decoding"):
        update = name_on(worker, "_update_ngram_corpus", "_update_ngram_cache")
        names = ("_prepare_for_speculative_decoding", update)
    elif hasattr(worker, "forward_draft_extend_after_decode"):
        names = ("draft", "forward_draft_extend_after_decode", "forward_draft_extend")
    elif look_up(worker, "draft_worker.draft"):
        worker = worker.draft_worker
        names = ("draft", "_draft_extend_for_decode", "_draft_extend_for_prefill")
    return (Timed(worker, name, Phase.DRAFT) for name in names)


def _expect_one_pass(steps: Tracker) -> None:
    if steps.lane.spans:
        reason = "this worker runs the target more than once a step, so it may draft with it"
        steps.notice(reason, Part.VERIFY)
