"""From what was seen of a step to its records, checked against each other.

The server puts each generating slot's token and draft into the batch, one slot after another,
and prompts last. So a draft's length is the distance from its slot's first row to the next.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from specprof.collectors.channel.messages import Counts, Timing
from specprof.collectors.engines.llamacpp.uprobes.steps import SeenSlot, SeenStep
from specprof.model.facts import DEEPEST_DRAFT
from specprof.model.tables import Rows
from specprof.records import (
    ABSENT,
    COLLECTIVE_FIELDS,
    DRAFTER_FIELDS,
    REQUEST_FIELDS,
    SPAN_FIELDS,
    StepKind,
)

MOST_SAMPLERS = 4096


@dataclass
class SeenRequest:
    number: int
    generated_tokens: int = ABSENT  # where its start was not seen
    unsettled: tuple[int, int] | None = None  # drafted and accepted, of a draft to be replayed


class StepCounter:
    def __init__(self, measured_parts: int) -> None:
        self.drafters: list[str] = []
        self.has_seen_replay = False
        self._measured_parts = measured_parts
        self._numbers, self._keys = itertools.count(), itertools.count()
        self._by_sampler: dict[int, SeenRequest] = {}
        self._replaying: list[SeenRequest] = []

    def forget_requests(self) -> None:
        """After a gap, a sampler may have passed to another request."""
        self._by_sampler, self._replaying = {}, []

    def count(self, step: SeenStep) -> tuple[Counts, Timing]:
        """Raises ValueError if the hits contradict the order of work that is assumed here."""
        generating = [slot for slot in step.slots if not slot.ends_prompt]
        prompt_ends = {slot.first_row for slot in step.slots if slot.ends_prompt}
        generating_rows = step.outputs - len(prompt_ends) if generating else 0
        lengths = self._draft_lengths(step, generating, generating_rows)

        replaying, self._replaying = self._replaying, []
        totals = {name: Counter(calls=calls) for name, calls in step.drafter_calls.items()}
        rows = [
            self._settle(slot, lengths[slot.first_row], replaying, totals) for slot in generating
        ]
        for slot in step.slots:
            if slot.ends_prompt:
                self._remember(slot, SeenRequest(next(self._numbers), generated_tokens=1))

        if step.tokens == ABSENT:
            has_open_prompt = not prompt_ends and (step.has_waiting_prompt or not generating)
        else:
            has_open_prompt = step.tokens > max(prompt_ends, default=generating_rows - 1) + 1
        prompts = len(prompt_ends) + has_open_prompt
        kind = (StepKind.MIXED if rows else StepKind.PREFILL) if prompts else StepKind.DECODE
        # A request that goes on generating kept the server busy since the step before.
        follows = rows and step.previous_end_ns != ABSENT
        start_ns = step.previous_end_ns if follows else step.start_ns

        key, shape = next(self._keys), (kind, len(rows) + prompts, step.tokens, ABSENT)
        requests, drafters = _table(rows, REQUEST_FIELDS), self._drafter_rows(step, totals)
        spans, collectives = _table(step.spans, SPAN_FIELDS), _table([], COLLECTIVE_FIELDS)
        return (
            Counts(key, step.end_ns, ABSENT, *shape, requests, drafters),
            Timing(key, step.end_ns, start_ns, 0, self._measured_parts, spans, collectives),
        )

    def _draft_lengths(
        self, step: SeenStep, slots: list[SeenSlot], row_count: int
    ) -> dict[int, int]:
        """By each slot's first row."""
        starts = sorted(slot.first_row for slot in slots)
        lengths = {a: b - a - 1 for a, b in itertools.pairwise([*starts, row_count])}
        # If a prompt's rows all have outputs, nothing shows where the last draft ends.
        is_ambiguous = slots and step.has_waiting_prompt and step.outputs == step.tokens
        if not step.is_whole or is_ambiguous or len(lengths) < len(slots) or any(starts[:1]):
            raise ValueError("the batch's rows cannot be dealt to its slots")
        for slot in slots:
            drafted, accepted = lengths[slot.first_row], slot.samples - 1
            is_told_otherwise = slot.told_accepted not in (None, accepted)
            if is_told_otherwise or not accepted <= drafted <= DEEPEST_DRAFT:
                raise ValueError("a slot's samples do not fit its draft")
            may_be_replayed = accepted < drafted and slot.told_accepted is None
            if slot.delivered > slot.samples or not (slot.delivered or may_be_replayed):
                raise ValueError("a slot's tokens do not fit its samples")
        return lengths

    def _settle(
        self,
        slot: SeenSlot,
        drafted: int,
        replaying: list[SeenRequest],
        totals: dict[str, Counter[str]],
    ) -> tuple[int, ...]:
        """The slot's row of REQUEST_FIELDS.

        A recurrent model cannot drop rejected tokens. The server then restores a checkpoint and
        a copy of the sampler, and verifies the good tokens again in the next step.
        """
        request = self._by_sampler.pop(slot.sampler, None)
        if request is None:
            request = replaying.pop(0) if replaying else SeenRequest(next(self._numbers))
        accepted, delivered = slot.samples - 1, slot.delivered
        draft = request.unsettled or (drafted, accepted)
        if request.unsettled:
            drafted = accepted = 0  # they were counted in the step that first verified them
        if delivered:
            request.unsettled = None
            self._remember(slot, request)
            if slot.drafter is not None and draft[0]:  # older builds also accept empty drafts
                total = totals.setdefault(slot.drafter, Counter())
                total.update(drafts=1, drafted=draft[0], accepted=draft[1])
        else:
            request.unsettled, self.has_seen_replay = draft, True
            self._replaying.append(request)
        generated = request.generated_tokens
        if generated != ABSENT:
            request.generated_tokens += delivered
        return (request.number, ABSENT, generated, drafted, drafted, accepted, delivered)

    def _remember(self, slot: SeenSlot, request: SeenRequest) -> None:
        self._by_sampler.pop(slot.sampler, None)
        self._by_sampler[slot.sampler] = request
        if len(self._by_sampler) > MOST_SAMPLERS:
            del self._by_sampler[next(iter(self._by_sampler))]

    def _drafter_rows(self, step: SeenStep, totals: dict[str, Counter[str]]) -> Rows:
        self.drafters += [name for name in totals if name not in self.drafters]
        for name, total in totals.items():
            total.update(drafter=self.drafters.index(name), draft_ns=step.drafter_ns[name])
        rows = [tuple(total[name] for name in DRAFTER_FIELDS) for total in totals.values()]
        return _table(rows, DRAFTER_FIELDS)


def _table(rows: Sequence[tuple[int, ...]], fields: tuple[str, ...]) -> Rows:
    return np.array(rows, np.int64).reshape(-1, len(fields))
