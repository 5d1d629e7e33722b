"""From the hits on the server's main thread to its steps.

A step drafts, decodes one batch on the target, lets a draft model catch up, and samples each
slot in turn. A draft model calls the same functions as the target, but inside drafting.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from ctypes import c_int32
from dataclasses import dataclass, field

from specprof.collectors.engines.llamacpp.options import MAP_K, MAP_K4V, OLD_NAMES
from specprof.collectors.engines.llamacpp.uprobes.plan import DRAFTER, Plan, Role
from specprof.collectors.uprobes.cpus import NATIVE as CPU
from specprof.collectors.uprobes.perf import Hit
from specprof.records import ABSENT, Phase


@dataclass
class SeenSlot:
    """One request's share of a forward pass. Its sampler's address tells it from the others."""

    sampler: int
    first_row: int  # in the batch
    ends_prompt: bool
    samples: int = 0
    delivered: int = 0
    told_accepted: int | None = None  # what the server told its drafters
    drafter: str | None = None


@dataclass
class SeenStep:
    """What the probes saw of one step, before it is checked and counted."""

    start_ns: int
    previous_end_ns: int  # ABSENT unless the step before it was seen
    end_ns: int = ABSENT
    ordinal: int | None = None  # of its hit on the probe that counts steps
    is_whole: bool = True
    has_decoded: bool = False
    tokens: int = ABSENT
    outputs: int = ABSENT  # rows of the batch whose logits are kept
    has_waiting_prompt: bool = False
    slots: list[SeenSlot] = field(default_factory=list)
    spans: list[tuple[Phase, int, int]] = field(default_factory=list)
    drafter_calls: Counter[str] = field(default_factory=Counter)
    drafter_ns: Counter[str] = field(default_factory=Counter)
    phase: Phase = Phase.HOST
    _phase_since_ns: int = 0

    def enter(self, phase: Phase, at_ns: int) -> None:
        """Phases are exclusive: entering one ends the one before."""
        if phase is not self.phase:
            if self.phase is not Phase.HOST:
                self.spans.append((self.phase, self._phase_since_ns, at_ns - self._phase_since_ns))
            self.phase, self._phase_since_ns = phase, at_ns
        self.end_ns = at_ns


class DrafterChain:
    """Tells its drafters apart by the object that each call is made on."""

    def __init__(self, configured: Sequence[str]) -> None:
        self._configured = configured
        self._name_by_object: dict[int, str] = {}
        self._last_asked_by_owner: dict[int, str] = {}
        self._owner = 0
        self._asked: list[str] = []  # in this round of drafting
        self._asked_at_ns = 0

    def start_round(self, owner: int) -> None:
        self._owner, self._asked = owner, []

    def ask(self, step: SeenStep, function: str, drafter: int, at_ns: int) -> None:
        """A drafter's time runs until the next one is asked, which saves probing its returns."""
        self.stop_clock(step, at_ns)
        name = self._name(function)
        self._name_by_object[drafter] = self._last_asked_by_owner[self._owner] = name
        self._asked.append(name)
        self._asked_at_ns = at_ns
        step.drafter_calls[name] += 1

    def stop_clock(self, step: SeenStep, at_ns: int) -> None:
        if self._asked:
            step.drafter_ns[self._asked[-1]] += at_ns - self._asked_at_ns

    def name_of(self, drafter: int) -> str | None:
        return self._name_by_object.get(drafter)

    def last_asked_by(self, owner: int) -> str | None:
        return self._last_asked_by_owner.get(owner)

    def _name(self, function: str) -> str:
        found = re.fullmatch(DRAFTER, function)
        assert found is not None
        name = OLD_NAMES.get(found[1], found[1].replace("_", "-"))
        # One class serves both of these, and the plain one is asked first.
        is_taken = MAP_K in self._asked or MAP_K not in self._configured
        return MAP_K4V if name == MAP_K and MAP_K4V in self._configured and is_taken else name


class StepBuilder:
    """Hits that come before the first start of a step are ignored."""

    def __init__(self, plan: Plan, drafter_types: Sequence[str]) -> None:
        self.step: SeenStep | None = None
        self._plan, self._chain = plan, DrafterChain(drafter_types)
        self._handlers = [getattr(self, f"_on_{probe.role.name.lower()}") for probe in plan.probes]
        self._counter = plan.step_counter
        # Without the server's own loop, a step starts with its first call that cannot be nested.
        self._openers = {Role.STEP} & plan.roles or {Role.DRAFT, Role.TARGET}
        if Role.STEP not in plan.roles and not plan.has_draft_model:
            self._openers.add(Role.DECODE)
        # These may come again within a step. Any other opener starts a new one.
        self._repeated = {Role.TARGET, Role.DECODE}
        if plan.drafts_per_slot:
            self._repeated.add(Role.DRAFT)
        self._ended: list[SeenStep] = []
        self._previous_end_ns = ABSENT
        self._target = 0
        self._is_decoding = self._is_result_pending = False
        self._drafting: Phase | None = None
        self._after_wait: Phase | None = None
        self._ending_prompts: set[int] = set()  # samplers
        self._waiting_prompts: set[int] = set()  # slots

    def add(self, hit: Hit) -> None:
        role = self._plan.probes[hit.site].role
        if role in self._openers and (self.step is None or role not in self._repeated):
            self._start_step(hit.at_ns)
        if self.step is not None or role in (Role.LAUNCH, Role.RELEASE, Role.PROMPT_DONE):
            self._handlers[hit.site](self.step, hit)
        elif role is Role.SAMPLE:  # in a step whose start was missed
            self._ending_prompts.discard(hit.arguments[0])
        if hit.site == self._counter and self.step is not None:
            self.step.ordinal = hit.ordinal

    def end_step(self) -> None:
        step, self.step = self.step, None
        if step is not None:
            step.is_whole &= self._drafting is None and not self._is_decoding
            step.enter(Phase.HOST, step.end_ns)
            self._ended.append(step)
            self._previous_end_ns = step.end_ns if step.has_decoded else ABSENT

    def take(self) -> list[SeenStep]:
        ended, self._ended = self._ended, []
        return ended

    def _start_step(self, at_ns: int) -> SeenStep:
        self.end_step()
        self.step = SeenStep(at_ns, self._previous_end_ns, end_ns=at_ns)
        self._drafting = self._after_wait = None
        self._is_decoding = self._is_result_pending = False
        return self.step

    def _before_decode(self, step: SeenStep, at_ns: int) -> SeenStep:
        """A step has one forward pass, so another one starts the next step."""
        return self._start_step(at_ns) if step.has_decoded else step

    def _on_step(self, step: SeenStep, hit: Hit) -> None:
        pass

    def _on_step_end(self, step: SeenStep, hit: Hit) -> None:
        if not step.has_decoded:  # every slot is idle
            self._waiting_prompts.clear()
        step.enter(Phase.HOST, hit.at_ns)
        self.end_step()

    def _on_draft(self, step: SeenStep, hit: Hit) -> None:
        step = self._before_decode(step, hit.at_ns)
        # A function that returns tokens may get the place for them as its first argument.
        is_shifted = self._plan.drafts_per_slot and CPU.RESULT_POINTER_IS_ARGUMENT
        owner = hit.arguments[1 if is_shifted else 0]
        self._chain.start_round(owner)
        self._drafting = Phase.DRAFT
        step.enter(Phase.DRAFT if owner else Phase.HOST, hit.at_ns)  # null with speculation off

    def _on_drafter(self, step: SeenStep, hit: Hit) -> None:
        if self._drafting is Phase.DRAFT:
            self._chain.ask(step, self._plan.probes[hit.site].function, hit.arguments[0], hit.at_ns)

    def _on_draft_end(self, step: SeenStep, hit: Hit) -> None:
        self._chain.stop_clock(step, hit.at_ns)
        self._drafting = None
        step.enter(Phase.HOST, hit.at_ns)

    def _on_catch_up(self, step: SeenStep, hit: Hit) -> None:
        self._drafting = Phase.CATCH_UP
        # N-gram drafters have nothing to catch up with.
        step.enter(Phase.CATCH_UP if self._plan.has_draft_model else Phase.HOST, hit.at_ns)

    def _on_catch_up_end(self, step: SeenStep, hit: Hit) -> None:
        self._drafting = None
        step.enter(Phase.HOST, hit.at_ns)

    def _on_target(self, step: SeenStep, hit: Hit) -> None:
        self._target = hit.arguments[0]

    def _on_decode(self, step: SeenStep, hit: Hit) -> None:
        is_foreign = Role.TARGET in self._plan.roles and hit.arguments[0] != self._target
        if self._drafting:
            step.enter(self._drafting, hit.at_ns)  # also if the options named no draft model
        if self._drafting or is_foreign:
            return
        step = self._before_decode(step, hit.at_ns)
        self._target, self._is_decoding = hit.arguments[0], True
        step.tokens = c_int32(hit.stack_argument).value if self._plan.sees_batch_size else ABSENT
        step.outputs, step.has_waiting_prompt = ABSENT, bool(self._waiting_prompts)
        step.enter(Phase.VERIFY, hit.at_ns)

    def _on_outputs(self, step: SeenStep, hit: Hit) -> None:
        if self._is_decoding and step.outputs == ABSENT:
            step.outputs = c_int32(hit.arguments[1]).value

    def _on_decode_end(self, step: SeenStep, hit: Hit) -> None:
        if self._is_decoding:
            # If it failed, as with a full cache, the server tries again with a smaller batch.
            step.has_decoded = self._is_result_pending = c_int32(hit.result).value == 0
            self._is_decoding = False
            step.enter(Phase.HOST, hit.at_ns)

    def _on_wait(self, step: SeenStep, hit: Hit) -> None:
        if hit.arguments[0] == self._target:
            self._wait_for_result(step, hit.at_ns)

    def _wait_for_result(self, step: SeenStep, at_ns: int) -> None:
        """On an asynchronous device the decode only queues work, and this is where it is done."""
        if self._is_result_pending:
            self._is_result_pending, self._after_wait = False, step.phase
            step.enter(Phase.VERIFY, at_ns)

    def _on_wait_end(self, step: SeenStep, hit: Hit) -> None:
        if self._after_wait is not None:
            step.enter(self._after_wait, hit.at_ns)
            self._after_wait = None

    def _on_prompt_done(self, step: SeenStep | None, hit: Hit) -> None:
        if step is None or not self._drafting:
            self._ending_prompts.add(hit.arguments[0])

    def _on_sample(self, step: SeenStep, hit: Hit) -> None:
        sampler, context, row = hit.arguments[:3]
        if self._drafting or context != self._target or not step.has_decoded:
            return
        if not step.slots or step.slots[-1].sampler != sampler:
            step.slots.append(
                SeenSlot(sampler, c_int32(row).value, sampler in self._ending_prompts)
            )
            self._ending_prompts.discard(sampler)
        step.slots[-1].samples += 1
        step.enter(Phase.SAMPLE, hit.at_ns)
        if Role.WAIT_END in self._plan.roles and Role.WAIT not in self._plan.roles:
            self._wait_for_result(step, hit.at_ns)  # sampling begins with the wait

    def _on_sample_end(self, step: SeenStep, hit: Hit) -> None:
        if step.phase is Phase.SAMPLE:
            step.enter(Phase.HOST, hit.at_ns)

    def _on_accept(self, step: SeenStep, hit: Hit) -> None:
        if step.slots:
            slot, per_slot = step.slots[-1], self._plan.drafts_per_slot
            slot.told_accepted = hit.arguments[1 if per_slot else 2] & 0xFFFF
            if per_slot:
                slot.drafter = self._chain.last_asked_by(hit.arguments[0])

    def _on_drafter_accept(self, step: SeenStep, hit: Hit) -> None:
        if step.slots and (name := self._chain.name_of(hit.arguments[0])):
            step.slots[-1].drafter = name

    def _on_any_drafter_accept(self, step: SeenStep, hit: Hit) -> None:
        is_anothers_draft = hit.arguments[3] & 0xFF
        if not is_anothers_draft:
            self._on_drafter_accept(step, hit)

    def _on_token(self, step: SeenStep, hit: Hit) -> None:
        self._waiting_prompts.discard(hit.arguments[2])
        step.enter(Phase.HOST, hit.at_ns)
        if step.slots:
            step.slots[-1].delivered += 1
        else:
            step.is_whole = False  # the token was sampled by a function that has no probe

    def _on_piece(self, step: SeenStep, hit: Hit) -> None:
        if step.slots and not self._drafting:
            step.enter(Phase.HOST, hit.at_ns)
            slot = step.slots[-1]  # `n_probs` has a lone token's rivals turned into text too
            slot.delivered = min(slot.delivered + 1, slot.samples)

    def _on_launch(self, step: SeenStep | None, hit: Hit) -> None:
        self._waiting_prompts.add(hit.arguments[1])

    def _on_release(self, step: SeenStep | None, hit: Hit) -> None:
        self._waiting_prompts.discard(hit.arguments[0])
