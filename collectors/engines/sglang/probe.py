"""The part that runs inside SGLang.

Each rank is a scheduler process that runs a batch and then processes its result. `counts.py` counts
from the numbers that are copied here.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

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
from specprof.collectors.probe.tracker import Tracker, kv_permille
from specprof.records import ABSENT, ALL_PARTS, Op, Part, Phase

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
MOST_STEPS_IN_FLIGHT = 64
# What `StepCopier` copies of a step, in its order. The n-gram lookup's bytes follow.
COLUMNS = (
    *("launch", "riding_ids", "output_at_launch"),
    *("queue", "emitted", "requests_before"),
    *("requests_after", "accepted", "widths"),
)
WORDS_BEFORE, WORDS_AFTER = 2, 5  # for each request, in `requests_before` and `requests_after`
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
    copier = StepCopier(steps, scheduler, sees_idling=hasattr(scheduler, idle))
    yield Watch(scheduler, "run_batch", copier.before_launch, copier.after_launch)
    yield Watch(scheduler, "process_batch_result", copier.before_result, copier.after_result)
    for name in (idle, "_record_scheduler_state_for_paused_engine"):
        if hasattr(scheduler, name):
            yield Watch(scheduler, name, steps.idle)
    if hasattr(scheduler.draft_worker, "_prepare_draft_tokens"):  # or coverage is absent
        yield Watch(scheduler.draft_worker, "_prepare_draft_tokens", after=copier.after_lookup)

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
    if steps.lane.span_words:
        reason = "this worker runs the target more than once a step, so it may draft with it"
        steps.notice(reason, Part.VERIFY)


def verified_width(scheduler: Any) -> int:
    """The tokens verified for each request: its drafts, and the token that they follow."""
    return int(
        getattr(scheduler.draft_worker, "speculative_num_draft_tokens", None)
        or getattr(scheduler.draft_worker, "draft_token_num", None)
        or scheduler.server_args.speculative_num_draft_tokens
    )


# A step's key, its requests, whether it verifies, and its first copy. Workers change its batch,
# and so does the next scheduling.
Launch = tuple[int, list[Any], bool, bytes]


class StepCopier:
    """Copies each request's numbers from lists that are on the host already.

    The overlap scheduler takes a result one launch late, so the two are paired by identity.
    """

    def __init__(self, steps: Tracker, scheduler: Any, sees_idling: bool) -> None:
        self._steps, self._scheduler, self._sees_idling = steps, scheduler, sees_idling
        self._stamper, self._sees_queue = steps.stamper, hasattr(scheduler, "waiting_queue")
        # A pipeline's stages rebuild the result, and keep the batch.
        self._pairs_by_batch = steps.facts["settings"].get("pp_size", 1) > 1
        self._in_flight: dict[int, tuple[Launch, bytes]] = {}
        self._results = 0
        self._is_real_token = b""  # a byte for each slot that the n-gram lookup has just filled
        steps.describe(counted_by="sglang")

    def before_launch(self, batch: Any, *_: Any, **__: Any) -> tuple[int, Launch] | None:
        stamper, scheduler = self._stamper, self._scheduler
        requests, is_decode = [*batch.reqs], batch.forward_mode.is_decode()
        if not requests or not (is_decode or batch.forward_mode.is_extend()):
            stamper.idle()  # it only keeps step with other replicas, or takes over a prefill
            return None
        key, self._is_real_token = scheduler.forward_ct + 1, b""
        stamper.begin(key)
        width = prefill_tokens = riding_ids = None
        if not is_decode:
            prefill_tokens = batch.extend_num_tokens
            riding_ids = [request.rid for request in batch.decoding_reqs or ()]
        elif scheduler.draft_worker is not None:
            width = verified_width(scheduler)
        is_beside_prefill = True if getattr(batch, "is_extend_in_batch", None) else None
        launch = (is_decode, is_beside_prefill, prefill_tokens, width, self._results)
        copy = stamper.copy(launch, riding_ids, [request.output_ids for request in requests])
        return id(batch), (key, requests, width is not None, copy)

    def after_launch(self, result: Any, carried: tuple[int, Launch] | None) -> None:
        if getattr(result, "can_run_cuda_graph", None) and not self._steps.lane.verify_replays:
            self._steps.lane.stated_graph_mode = ABSENT  # it replayed a graph without torch's class
        if carried is not None:
            batch_id, launch = carried
            paired_by = batch_id if self._pairs_by_batch else id(result)
            self._in_flight[paired_by] = launch, self._is_real_token
            if len(self._in_flight) > MOST_STEPS_IN_FLIGHT:
                raise AttributeError("the results of run_batch do not reach process_batch_result")

    def after_lookup(self, drafts_and_mask: Any, _: None) -> None:
        self._is_real_token = drafts_and_mask[0].astype(bool).tobytes()

    def before_result(self, batch: Any, result: Any, *_: Any, **__: Any) -> Any:
        flown = self._in_flight.pop(id(batch if self._pairs_by_batch else result), None)
        scheduler, results = self._scheduler, self._results
        self._results += 1
        if flown is None:
            return None  # it began before the probe did
        requests: list[Any] = []
        for request in flown[0][1]:
            has_left = request.finished_reason is not None or request.is_retracted
            requests += (request.output_ids, has_left)
        waiting = scheduler.waiting_queue if self._sees_queue else None
        queue = (waiting, kv_permille(self._kv_share) if waiting else None, results)
        emitted = getattr(result, "emitted_accept_tokens", None)
        return flown, result, self._stamper.copy(queue, emitted, requests)

    def after_result(self, _: None, carried: Any) -> None:
        if carried is None:
            return
        ((key, launched, verifies, at_launch), is_real_token), result, before = carried
        requests: list[Any] = []
        for request in launched:
            requests += (
                request.rid,
                request.origin_input_ids,
                request.output_ids,
                getattr(request, "finished_len", None),
                request.finished_reason is not None,
            )
        accepted = chosen_width = None
        if verifies:
            accepted = getattr(result, "num_correct_drafts_per_req_cpu", None)
            if accepted is None:
                accepted = getattr(result, "accept_length_per_req_cpu", None)
            chosen_width = getattr(result, "speculative_num_draft_tokens", None)
        widths = (chosen_width, len(is_real_token))
        self._stamper.send_copies(key, at_launch, before, requests, accepted, widths, is_real_token)
        if not self._sees_idling and all(request.finished() for request in launched):
            self._stamper.idle()

    def _kv_share(self) -> float | None:
        """Cached prefixes make way for a new request, so they count as free."""
        scheduler = self._scheduler
        allocator = scheduler.token_to_kv_pool_allocator
        if type(allocator).__name__ not in PLAIN_ALLOCATORS:
            return None
        free_tokens = allocator.available_size() + scheduler.tree_cache.evictable_size()
        return float(1 - free_tokens / scheduler.max_total_num_tokens)
