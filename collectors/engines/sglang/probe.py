"""The part that runs inside SGLang.

Each rank is a scheduler process that runs a batch and then processes its result.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import Any, NamedTuple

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
from specprof.collectors.probe.lane import VERIFY
from specprof.collectors.probe.torch_hooks import (
    IN_COMPILED_CODE,
    coordinator_hooks,
    distributed_hooks,
    model_shape,
    rank_and_world_size,
)
from specprof.collectors.probe.tracker import Tracker
from specprof.records import ABSENT, ALL_PARTS, Op, Part, Phase, StepKind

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
DECODE = int(StepKind.DECODE)
MOST_STEPS_IN_FLIGHT = 64
# These know their free room from lengths on the host. Others have several pools.
PLAIN_ALLOCATORS = ("TokenToKVPoolAllocator", "PagedTokenToKVPoolAllocator")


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


def verified_width(scheduler: Any) -> int:
    """The tokens verified for each request: its drafts, and the token that they follow."""
    return int(
        getattr(scheduler.draft_worker, "speculative_num_draft_tokens", None)
        or getattr(scheduler.draft_worker, "draft_token_num", None)
        or scheduler.server_args.speculative_num_draft_tokens
    )


class LaunchedStep(NamedTuple):
    """A step as it was launched. Workers change its batch, and so does the next scheduling."""

    key: int
    kind: int
    requests: list[Any]
    prefilling: list[int]  # rows of `requests`
    prefill_tokens: int | None
    drafted: int
    real_drafted: list[int]  # filled in by the n-gram lookup


class SglangCounter:
    """Reads each request's counts from lists that are on the host already.

    The overlap scheduler takes a result one launch late, so the two are paired by identity.
    """

    def __init__(self, steps: Tracker, scheduler: Any, sees_idling: bool) -> None:
        self._steps, self._scheduler, self._sees_idling = steps, scheduler, sees_idling
        # A pipeline's stages rebuild the result, and keep the batch.
        self._pairs_by_batch = steps.facts["settings"].get("pp_size", 1) > 1
        self._in_flight: dict[int, LaunchedStep] = {}
        self._real_drafted: list[int] = []
        self._width = 1  # of the latest step that verified
        # The first generation's workers hand out their tokens before `run_batch` returns.
        self._lengths_at_launch: tuple[int, list[int]] | None = None

    def before_launch(self, batch: Any, *_: Any, **__: Any) -> tuple[int, LaunchedStep] | None:
        requests, is_decode = list(batch.reqs), batch.forward_mode.is_decode()
        if not requests or not (is_decode or batch.forward_mode.is_extend()):
            self._steps.idle()  # it only keeps step with other replicas, or takes over a prefill
            return None
        key = self._scheduler.forward_ct + 1
        self._steps.begin(key)
        if is_decode:
            # With data-parallel attention, it can be in lockstep with another replica's prefill.
            kind = StepKind.MIXED if getattr(batch, "is_extend_in_batch", None) else DECODE
            prefilling = []
        else:
            riding = set(map(id, batch.decoding_reqs or ()))
            prefilling = [row for row, request in enumerate(requests) if id(request) not in riding]
            kind = StepKind.MIXED if len(prefilling) < len(requests) else StepKind.PREFILL
        if not self._in_flight:
            self._lengths_at_launch = key, [len(request.output_ids) for request in requests]
        is_verify = is_decode and self._scheduler.draft_worker is not None
        drafted = 0
        if is_verify:
            self._width = verified_width(self._scheduler)
            drafted = self._width - 1
        prefill_tokens = None if is_decode else batch.extend_num_tokens or ABSENT
        self._real_drafted = []
        launch = key, kind, requests, prefilling, prefill_tokens, drafted, self._real_drafted
        return id(batch), tuple.__new__(LaunchedStep, launch)  # its own constructor is slow

    def after_launch(self, result: Any, carried: tuple[int, LaunchedStep] | None) -> None:
        if getattr(result, "can_run_cuda_graph", None) and VERIFY not in self._steps.lane.replays:
            self._steps.lane.stated_graph_mode = ABSENT  # it replayed a graph without torch's class
        if carried is not None:
            batch_id, launch = carried
            self._in_flight[batch_id if self._pairs_by_batch else id(result)] = launch
            if len(self._in_flight) > MOST_STEPS_IN_FLIGHT:
                raise AttributeError("the results of run_batch do not reach process_batch_result")

    def after_lookup(self, drafts_and_mask: Any, _: None) -> None:
        # The n-gram worker fills its unmatched slots with token 0, and verifies them too.
        is_real, width = drafts_and_mask[0].astype(bool).tobytes(), self._width
        if len(is_real) % width:
            raise ValueError("the drafts are not rows of the verified width")
        # Each row is counted without its first token, which is no draft. numpy would take longer.
        starts, ends = range(1, len(is_real) + 1, width), range(width, len(is_real) + 1, width)
        self._real_drafted[:] = map(is_real.count, repeat(1), starts, ends)

    def before_result(self, batch: Any, result: Any, *_: Any, **__: Any) -> Any:
        launch = self._in_flight.pop(id(batch if self._pairs_by_batch else result), None)
        early, self._lengths_at_launch = self._lengths_at_launch, None
        if launch is None:
            return None  # it began before the probe did
        self._steps.see_queue(getattr(self._scheduler, "waiting_queue", None), self._kv_share)
        # Each request's output ahead of this step's tokens. None where the step does not count.
        starts: list[int | None]
        requests, emitted = launch.requests, getattr(result, "emitted_accept_tokens", None)
        if launch.kind != DECODE and len(launch.prefilling) == len(requests):
            starts = [None] * len(requests)
        elif emitted is not None:  # they were streamed ahead of this call
            starts = [
                None if emitted[row] is None else len(request.output_ids) - len(emitted[row])
                for row, request in enumerate(requests)
            ]
        elif early is not None and early[0] == launch.key:
            starts = [
                at_launch
                if at_launch < (generated := len(request.output_ids))
                else (None if request.finished() or request.is_retracted else generated)
                for request, at_launch in zip(requests, early[1])  # noqa: B905
            ]
        else:
            starts = [
                None if request.finished() or request.is_retracted else len(request.output_ids)
                for request in requests
            ]
        for row in launch.prefilling:
            starts[row] = None
        return launch, starts, result

    def after_result(self, _: None, carried: Any) -> None:
        if carried is None:
            return
        launch, starts, result = carried
        drafted, accepted_by_row = launch.drafted, None
        if drafted:
            accepted_by_row = getattr(result, "num_correct_drafts_per_req_cpu", None)
            if accepted_by_row is None:
                accepted_by_row = getattr(result, "accept_length_per_req_cpu", None)
            # An adaptive worker chooses its width inside the step.
            drafted = (getattr(result, "speculative_num_draft_tokens", None) or drafted + 1) - 1
        real_by_row: Iterable[int] = repeat(drafted)
        if drafted and self._steps.facts["method"] == "ngram":
            real_by_row = chain(launch.real_drafted, repeat(ABSENT))
        accepted_by_row = chain(() if accepted_by_row is None else accepted_by_row, repeat(None))
        rows: list[int] = []
        context_tokens = 0
        by_row = zip(launch.requests, starts, accepted_by_row, real_by_row)  # noqa: B905
        for request, generated, accepted, real in by_row:
            if generated is None:
                context_tokens += request.seqlen
                continue
            context = len(request.origin_input_ids) + generated
            context_tokens += context
            delivered = len(request.output_ids) - generated
            if accepted is None:
                accepted = delivered - 1 if delivered > 0 else 0
            if delivered != accepted + 1 and not request.finished():
                self._steps.notice(
                    "a request got other tokens than its accepted drafts and one more, so tok/s "
                    "is right, but tokens per step is not"
                )
            if (kept := getattr(request, "finished_len", None)) is not None:
                delivered = max(kept - generated, 0)
            rows += (hash(request.rid), context, generated, drafted, real, accepted, delivered)
        batch = len(launch.requests)
        tokens = launch.prefill_tokens or batch * (drafted + 1)
        self._steps.count(launch.key, launch.kind, batch, tokens, context_tokens, rows)
        if not self._sees_idling and all(request.finished() for request in launch.requests):
            self._steps.idle()

    def _kv_share(self) -> float | None:
        """Cached prefixes make way for a new request, so they count as free."""
        scheduler = self._scheduler
        allocator = scheduler.token_to_kv_pool_allocator
        if type(allocator).__name__ not in PLAIN_ALLOCATORS:
            return None
        free_tokens = allocator.available_size() + scheduler.tree_cache.evictable_size()
        return float(1 - free_tokens / scheduler.max_total_num_tokens)
