"""The steps of TensorRT-LLM's executor loop, and the counts of their requests."""

from __future__ import annotations

import itertools
from time import monotonic_ns
from typing import Any, NamedTuple

from specprof.collectors.probe.hooks import Hooks
from specprof.records import ABSENT, Phase, StepKind

MOST_STEPS_IN_FLIGHT = 256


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
