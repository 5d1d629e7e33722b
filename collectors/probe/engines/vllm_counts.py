"""What each request of a vLLM step drafted, accepted and got."""

from __future__ import annotations

import zlib
from typing import Any

from specprof.collectors.probe.declare import (
    look_up,
)
from specprof.collectors.probe.tracker import Tracker
from specprof.records import ABSENT, StepKind

PLACEHOLDER = -1  # stands for a draft token that is still on the device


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
        self._steps.see_queue(getattr(self._scheduler, "waiting", None), self._kv_share)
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

    def _kv_share(self) -> float:
        return float(self._scheduler.kv_cache_manager.usage)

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
