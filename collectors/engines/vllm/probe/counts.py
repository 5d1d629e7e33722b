"""What each request of a vLLM step drafted, accepted and got."""

from __future__ import annotations

import zlib
from itertools import repeat
from operator import attrgetter, countOf
from typing import Any

from specprof.collectors.probe.interruptions import is_interruption
from specprof.collectors.probe.tracker import Tracker
from specprof.records import ABSENT, REQUEST_FIELDS, StepKind

PLACEHOLDER = -1  # stands for a draft token that is still on the device
DECODE = int(StepKind.DECODE)
ROW_WORDS = len(REQUEST_FIELDS)
# The columns of a step's rows, in the order of REQUEST_FIELDS.
REQUEST, CONTEXT, GENERATED, DRAFTED, REAL_DRAFTED, ACCEPTED, DELIVERED = (
    slice(at, None, ROW_WORDS) for at in range(ROW_WORDS)
)
STATUS, STALE_TOKENS = attrgetter("status"), attrgetter("num_stale_output_tokens")
LEAST_FOR_COLUMNS = 3  # one or two requests are quicker to read by row

# A step's kind, its context tokens, the requests that count, and their rows but for `delivered`.
StepRows = tuple[int, int, list[Any], list[int]]


def step_key(scheduled: Any) -> int:
    """Steps have no number that workers share with EngineCore, so go by their content."""
    first_request = zlib.crc32(min(scheduled.num_scheduled_tokens).encode())
    progress = scheduled.scheduled_cached_reqs.num_computed_tokens
    return hash((first_request, len(scheduled.num_scheduled_tokens), *progress))


class VllmCounter:
    """Counts in EngineCore. A result comes with its own schedule, also when it is a step late."""

    def __init__(self, steps: Tracker, scheduler: Any) -> None:
        self._steps, self._scheduler = steps, scheduler
        method = str(steps.facts["method"])
        self._looks_up = "ngram" in method or method == "suffix"
        is_v2 = getattr(scheduler, "use_v2_model_runner", None)
        self._drafts_on_device = method == "ngram_gpu" or is_v2

    def before(self, scheduled: Any, output: Any, *_: Any, **__: Any) -> Any:
        """Take the lengths now: the scheduler is about to trim the lists at each stop."""
        tokens = scheduled.total_num_scheduled_tokens
        if not tokens:
            return None
        self._steps.see_queue(getattr(self._scheduler, "waiting", None), self._kv_share)
        batch = len(scheduled.num_scheduled_tokens)
        steady = self._read_steady(scheduled, output) if batch >= LEAST_FOR_COLUMNS else None
        return step_key(scheduled), batch, tokens, steady or self._read(scheduled, output)

    def after(self, outputs: Any, carried: Any) -> None:
        if carried is not None:
            key, batch, tokens, (kind, context_tokens, live, rows) = carried
            rows[DELIVERED] = [
                grown if (grown := request.num_output_tokens - generated) > 0 else 0
                for request, generated in zip(live, rows[GENERATED])  # noqa: B905
            ]
            self._steps.count(key, kind, batch, tokens, context_tokens, rows)
            self._check(outputs, rows)
        if not self._scheduler.has_unfinished_requests():
            self._steps.idle()

    def _read_steady(self, scheduled: Any, output: Any) -> StepRows | None:
        """What `_read` gives, a column at a time. None unless every request simply decoded."""
        ids, sampled = output.req_ids, output.sampled_token_ids or ()
        if (
            not len(ids) == len(sampled) == len(scheduled.num_scheduled_tokens)
            or getattr(scheduled, "num_invalid_spec_tokens", None)
            or getattr(output, "num_drafted_tokens_per_req", None)
        ):
            return None
        try:
            live = [*map(self._scheduler.requests.__getitem__, ids)]
            generated = [len(request._output_token_ids) for request in live]
            contexts = [len(request._all_token_ids) for request in live]
        except (KeyError, AttributeError) as error:
            if is_interruption(error):
                raise
            return None
        slots = [*map(scheduled.scheduled_spec_decode_tokens.get, ids, repeat(()))]
        drafted, accepted = [*map(len, slots)], [len(tokens) - 1 for tokens in sampled]
        first = live[0]
        if (
            sum(drafted) + len(ids) != scheduled.total_num_scheduled_tokens
            or not all(generated)
            or -1 in accepted
            or first.is_finished()
            or countOf(map(STATUS, live), first.status) < len(live)
            or (hasattr(first, "num_stale_output_tokens") and any(map(STALE_TOKENS, live)))
        ):
            return None
        rows = [0] * (ROW_WORDS * len(ids))
        rows[REQUEST], rows[CONTEXT], rows[GENERATED] = map(hash, ids), contexts, generated
        rows[DRAFTED], rows[REAL_DRAFTED], rows[ACCEPTED] = drafted, drafted, accepted
        if self._looks_up:
            rows[REAL_DRAFTED] = [
                ABSENT if each and (self._drafts_on_device or each[0] == PLACEHOLDER) else len(each)
                for each in slots
            ]
        return DECODE, sum(contexts), live, rows

    def _read(self, scheduled: Any, output: Any) -> StepRows:
        sampled = dict(zip(output.req_ids, output.sampled_token_ids or ()))  # noqa: B905
        # Two ways in which versions tell empty slots from drafts.
        invalid = getattr(scheduled, "num_invalid_spec_tokens", None)
        proposed = getattr(output, "num_drafted_tokens_per_req", None)
        proposed = proposed and dict(zip(output.req_ids, proposed))  # noqa: B905
        # On the device, a lookup that misses fills its slots with ordinary tokens.
        looks_up, is_unseen = self._looks_up, self._drafts_on_device or proposed
        requests, all_slots = self._scheduler.requests, scheduled.scheduled_spec_decode_tokens
        live: list[Any] = []
        rows: list[int] = []
        prefills = context_tokens = 0
        unfinished = None  # asking is slow, and requests with one status give one answer
        for request_id, tokens in scheduled.num_scheduled_tokens.items():
            slots = all_slots.get(request_id, ())
            request, drafted = requests.get(request_id), len(slots)
            generated = 1 if request is None else request.num_output_tokens
            is_decode = tokens == 1 + drafted and generated
            if not is_decode:
                prefills += 1
            if request is None:
                continue
            if request.status is not unfinished:
                if request.is_finished():
                    continue
                unfinished = request.status
            context = request.num_tokens
            context_tokens += context
            new_tokens = len(sampled.get(request_id, ()))  # an array in 0.11
            if not (new_tokens and (drafted or is_decode)) or (
                getattr(request, "num_stale_output_tokens", False)
                and getattr(request, "drop_stale_output", False)
            ):
                continue
            if invalid and drafted:
                drafted -= invalid.get(request_id, 0)
            if proposed and slots:
                drafted = proposed.get(request_id, drafted)
            # A new request is padded to the others' shape, with no drafter.
            real = drafted if generated else 0
            if looks_up and real and (is_unseen or slots[0] == PLACEHOLDER):
                real = ABSENT
            live.append(request)
            rows += (hash(request_id), context, generated, drafted, real, new_tokens - 1, 0)
        kind = DECODE
        if prefills:
            is_mixed = prefills < len(scheduled.num_scheduled_tokens)
            kind = StepKind.MIXED if is_mixed else StepKind.PREFILL
        return kind, context_tokens, live, rows

    def _kv_share(self) -> float:
        return float(self._scheduler.kv_cache_manager.usage)

    def _check(self, outputs: Any, rows: list[int]) -> None:
        """A version that counts in a new way must not go unnoticed."""
        for output in outputs.values() if isinstance(outputs, dict) else ():
            own = getattr(getattr(output, "scheduler_stats", None), "spec_decoding_stats", None)
            if own is None:
                continue
            theirs = (
                getattr(own, "num_draft_tokens", None),
                getattr(own, "num_accepted_tokens", None),
            )
            if theirs != (sum(rows[DRAFTED]), sum(rows[ACCEPTED])) and None not in theirs:
                self._steps.notice(
                    "this vLLM counted some steps' drafts differently than specprof did, so "
                    "trust its own metrics for drafted and accepted"
                )
