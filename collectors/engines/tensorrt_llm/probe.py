"""The part that runs inside TensorRT-LLM's PyTorch back end.

Each rank runs one executor loop, on a thread of its own. This was written from the engine's source,
and has not yet been run against a real server.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from time import monotonic_ns
from typing import Any, NamedTuple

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
from specprof.collectors.probe.tracker import Tracker
from specprof.records import ABSENT, ALL_PARTS, Part, Phase, StepKind

SIGNATURE = Signature(
    launch_command=r"(\S*python\S* (-\w )*)?(-m tensorrt_llm\.|(\S*/)?trtllm-serve\b)",
    libraries=(r"/libtensorrt_llm\.so",),
)
PARALLEL_SETTINGS = ("tp_size", "pp_size", "cp_size", "moe_ep_size")
EXECUTOR_SETTINGS = (
    "enable_attention_dp",
    "disable_overlap_scheduler",
    "max_batch_size",
    "max_beam_width",
)
SPECULATION_SETTINGS = ("max_draft_len", "max_total_draft_tokens", "max_matching_ngram_size")
NOT_SPECULATIVE = ("none", "save_hidden_states")
NOT_YET_RUN = (
    "the TensorRT-LLM adapter was written from the engine's source and has not yet been run "
    "against a real server: check its counts against the engine's own"
)
ONE_MODEL = (
    "this mode drafts, verifies and samples in one forward pass and one CUDA graph, "
    "so draft and verify cannot be told apart"
)
MOST_STEPS_IN_FLIGHT = 256


def locate() -> Any:
    running = _running_functions()
    # Loading runs a throwaway executor to size the cache. A hook would keep its memory alive.
    if "create_py_executor" in running:
        return None
    executor = self_of_running("_event_loop_wrapper", "tensorrt_llm.")
    if executor is None:
        executor = self_of_running("_executor_loop", "tensorrt_llm.")
    if executor is not None:
        return None if getattr(executor, "is_warmup", False) else executor
    if "await_response_task" in running:
        raise ImportError("this server has no executor loop of the PyTorch back end to hook")
    if "dispatch_result_task" in running:
        raise ImportError("this is the front end of TensorRT-LLM; give --pid one of its MPI ranks")
    return None


def describe(executor: Any) -> dict[str, Any]:
    mapping, speculation = executor.dist.mapping, executor.model_engine.spec_config
    mode = "none" if speculation is None else speculation.spec_dec_mode.name.lower()
    is_speculative = mode not in NOT_SPECULATIVE
    return {
        "version": sys.modules["tensorrt_llm"].__version__,
        "method": mode.removesuffix("_one_model") if is_speculative else None,
        "draft_depth": executor.max_draft_len if is_speculative else None,
        "model": str(look_up(executor, "llm_args.model") or ""),
        "device": "cuda",
        "rank": mapping.rank,
        "ranks": mapping.world_size,
        "settings": allowed_settings(mapping, PARALLEL_SETTINGS)
        | allowed_settings(executor, EXECUTOR_SETTINGS)
        | allowed_settings(speculation, SPECULATION_SETTINGS),
    }


def hooks(executor: Any, installer: Hooks) -> Iterator[Hook]:
    # Not a generator: a part keeps the first reason given, and these hold with any clock.
    loop = ExecutorLoop(executor, installer)
    _say_limits(installer.tracker, loop)
    return itertools.chain(_counting_hooks(executor, loop), _timing_hooks(executor, loop))


def _say_limits(steps: Tracker, loop: ExecutorLoop) -> None:
    settings, has_peers = steps.facts["settings"], steps.facts["ranks"] > 1
    steps.notice(NOT_YET_RUN)
    if loop.is_one_model:
        steps.notice(ONE_MODEL, ALL_PARTS)
    if settings.get("pp_size", 1) > 1:
        steps.notice(PIPELINED, ALL_PARTS)
    if has_peers and loop.numbered is None:
        steps.notice("this version has no iter_counter by which to match its ranks", ALL_PARTS)
    if has_peers and settings.get("enable_attention_dp"):
        steps.notice(
            "with attention data parallelism each rank has its own requests: "
            "counts and tok/s are those of one rank"
        )
    if settings.get("max_beam_width", 1) > 1:
        steps.notice("with beam search, only the tokens of the first beam are counted")


def _counting_hooks(executor: Any, loop: ExecutorLoop) -> Iterator[Hook]:
    fetch = name_on(executor, "_fetch_and_activate_new_requests", "_fetch_new_requests")
    yield Watch(executor, fetch, loop.fetch)
    yield Watch(executor, "_forward_step", loop.launch)
    yield Watch(executor, "_sample_async", after=loop.await_result)
    if loop.steps.facts["settings"].get("pp_size", 1) > 1:  # only the last stage samples
        yield Watch(executor, "_forward_step_inter_pp", after=loop.await_result)
    yield Watch(executor, "_update_requests", loop.before_result, loop.after_result)


def _timing_hooks(executor: Any, loop: ExecutorLoop) -> Iterator[Hook]:
    if getattr(executor.model_engine, "enable_in_graph_sampling", False):
        yield Absent(Part.SAMPLE, "it runs inside the CUDA graph of the forward pass")
    yield Timed(executor.model_engine, "forward", Phase.VERIFY)
    yield Timed(executor, "_sample_async", Phase.SAMPLE)
    if loop.steps.facts["method"] is not None and not loop.is_one_model:
        is_plain = getattr(executor, "disable_overlap_scheduler", True)
        name = "prepare_draft_tokens" if is_plain else "generate_draft_tokens_with_overlap"
        yield Watch(executor.drafter, name, loop.start_draft, loop.end_draft, serves=Part.DRAFT)


def _running_functions() -> set[str]:
    """The names of the engine's functions that some thread is in."""
    names = set()
    for top in sys._current_frames().values():
        frame: Any = top
        while frame is not None:
            if str(frame.f_globals.get("__name__")).startswith("tensorrt_llm."):
                names.add(frame.f_code.co_name)
            frame = frame.f_back
    return names


def _real_requests(requests: list[Any]) -> list[Any]:
    return [r for r in requests if not (r.is_attention_dp_dummy or r.is_cuda_graph_dummy)]


def _length_without_padding(draft: list[int], end_id: int | None) -> int:
    """The n-gram drafter fills unmatched slots with token 0, or in 1.0 with the end token."""
    length = len(draft)
    while length and draft[length - 1] in (0, end_id):
        length -= 1
    return length


class LaunchedBatch(NamedTuple):
    """A batch as it went to the device. The engine edits its own before the result is back."""

    key: int
    prefilling: int
    prefill_tokens: int
    prompt_tokens: int
    decoding: list[Any]


class ExecutorLoop:
    """Follows the executor's thread. It reads only integers and lists that are on the host."""

    def __init__(self, executor: Any, installer: Hooks) -> None:
        self._executor, self._installer, self.steps = executor, installer, installer.tracker
        self._method = self.steps.facts["method"]
        self.is_one_model = self._method is not None and getattr(executor, "drafter", None) is None
        owners = (executor, executor.model_engine)
        self.numbered = next((owner for owner in owners if hasattr(owner, "iter_counter")), None)
        self._own_keys = itertools.count(self.steps.facts["rank"] << 48)  # match no other rank's
        self._keeps_real_drafted = hasattr(executor, "_accumulate_spec_dec_stats")
        self._has_begun = False  # in this pass of the loop
        self._launched: LaunchedBatch | None = None
        self._in_flight: dict[int, LaunchedBatch] = {}  # by the identity of the sampler's state

    def fetch(self, *_: Any, **__: Any) -> None:
        """Each pass starts here, and waits here when the server has no request."""
        if not self._executor.active_requests:
            self._in_flight.clear()  # launched ahead, for requests that have since finished
            self.steps.idle()
        elif not (self._has_begun or self._in_flight):  # as while a cache is being transferred
            self.steps.idle()
        self._has_begun = False

    def start_draft(self, *_: Any, **__: Any) -> bool:
        self._begin()
        return self.steps.enter(Phase.DRAFT)

    def end_draft(self, _: Any, entered: bool) -> None:
        if entered:
            self.steps.leave()

    def launch(self, scheduled_requests: Any, *_: Any, **__: Any) -> None:
        self._begin()
        prefilling = _real_requests(scheduled_requests.context_requests)
        self._launched = LaunchedBatch(
            self.steps.lane.key,
            len(prefilling),
            sum(request.context_chunk_size for request in prefilling),
            sum(request.get_num_tokens(0) for request in prefilling),
            _real_requests(scheduled_requests.generation_requests),
        )

    def await_result(self, sample_state: Any, _: None) -> None:
        launched, self._launched = self._launched, None
        if launched is not None and sample_state is not None:
            self._in_flight[id(sample_state)] = launched
            if len(self._in_flight) > MOST_STEPS_IN_FLIGHT:
                self._installer.stop("this version's results do not pass through _update_requests")

    def before_result(self, sample_state: Any, *_: Any, **__: Any) -> Any:
        """Measure the drafts now: the sampler is about to replace them with the next step's."""
        if id(sample_state) not in self._in_flight:
            return None
        while (oldest := next(iter(self._in_flight))) != id(sample_state):
            del self._in_flight[oldest]  # results come in order, so that step failed
        launch = self._in_flight.pop(oldest)
        width = getattr(sample_state, "runtime_draft_len", None) if self.is_one_model else None
        earlier = []
        for request in launch.decoding:
            draft = request.py_draft_tokens  # it may be a tensor, of which only the length is read
            drafted = width if width is not None else 0 if draft is None else len(draft)
            total = request.py_total_draft_tokens if self._keeps_real_drafted else 0
            real_drafted = self._real_drafted(request, drafted)
            earlier.append((request.get_num_tokens(0), drafted, real_drafted, total))
        return launch, earlier

    def after_result(self, _: None, carried: Any) -> None:
        if carried is None:
            if self._launched is not None and not self._launched.prefilling:
                # Launched before the attach. The step behind it has the device from now on.
                self.steps.lane.last_result_ns = monotonic_ns()
            return
        launch, earlier = carried
        tokens, context_tokens = launch.prefill_tokens, launch.prompt_tokens
        rows: list[int] = []
        for request, (length, drafted, real, total) in zip(launch.decoding, earlier, strict=True):
            tokens += 1 + drafted
            context_tokens += length
            delivered = request.get_num_tokens(0) - length
            if delivered <= 0:  # it finished while this step was in flight
                continue
            accepted = self._accepted(request, drafted, delivered)
            if accepted > drafted:
                self._installer.stop("this version does not keep its drafts in py_draft_tokens")
                return
            if self._keeps_real_drafted and self._method != "sa":
                real = request.py_total_draft_tokens - total
            generated = length - request.py_orig_prompt_len
            rows += (request.py_request_id, length, generated, drafted, real, accepted, delivered)
        kind = StepKind.MIXED if launch.decoding else StepKind.PREFILL
        if not launch.prefilling:
            kind = StepKind.DECODE
        if batch := launch.prefilling + len(launch.decoding):
            self.steps.count(launch.key, kind, batch, tokens, context_tokens, rows)

    def _begin(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            numbered = self.numbered
            self.steps.begin(next(self._own_keys) if numbered is None else numbered.iter_counter)

    def _real_drafted(self, request: Any, drafted: int) -> int:
        """The draft's length without padding, for where the engine does not keep that."""
        if drafted and self._method in ("sa", "user_provided"):
            return ABSENT  # padded on the device, or in a way of the user's own
        if drafted and self._method == "ngram":
            draft = request.py_draft_tokens
            is_on_host = type(draft) is list and all(type(token) is int for token in draft)
            return _length_without_padding(draft, request.py_end_id) if is_on_host else ABSENT
        return drafted

    def _accepted(self, request: Any, drafted: int, delivered: int) -> int:
        counted: int = getattr(request, "py_num_accepted_draft_tokens", 0) if drafted else 0
        if drafted and counted < delivered - 1:
            self.steps.notice(
                "this version does not count accepted tokens, so they are taken from the tokens "
                "delivered: those accepted past the end of a request are missing"
            )
        return max(counted, delivered - 1)
