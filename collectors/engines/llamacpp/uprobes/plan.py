"""Which functions to probe, chosen by the symbols that the server has and never by its version."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from specprof.collectors.uprobes.binary import MALFORMED, Binary
from specprof.collectors.uprobes.cpus import function_in
from specprof.collectors.uprobes.perf import Site

# A mangled name spells out the arguments, so a pattern fixes those that are read and no others.
UPDATE_SLOTS = r"_ZN19server_context_impl12update_slotsEv(\.(isra|constprop|lto_priv)\.\d+)*"
PROCESS_TOKEN = r"_ZN19server_context_impl13process_tokenER23completion_token_outputR11server_slot"
LAUNCH_SLOT = r"_ZN19server_context_impl21launch_slot_with_taskER11server_slot\w*"
RELEASE_SLOT = r"_ZN11server_slot7releaseEv"
DECODE_BY_VALUE = r"llama_decode"
DECODE_BY_POINTER = r"_ZN13llama_context6decodeE\w*llama_batch_ext\w*"
OUTPUT_RESERVE = r"_ZN13llama_context14output_reserveEi\w*"
SYNCHRONIZE = r"_ZN13llama_context11synchronizeEv"
CALLED_TO_WAIT = "llama_synchronize"
SET_EMBEDDINGS = r"llama_set_embeddings"
TOKEN_TO_PIECE = r"_Z21common_token_to_piece(B5cxx11)?PK13llama_contextib"
SAMPLE = r"_Z21common_sampler_sampleP14common_samplerP13llama_contexti\w*"
SAMPLE_DRAFT = r"_Z34common_sampler_sample_and_accept_nP14common_samplerP13llama_context\w*S7_\w*"
RESET_SAMPLER = r"_Z20common_sampler_resetP14common_sampler"
DRAFT_ALL_SLOTS = r"_Z24common_speculative_draftP18common_speculative"
DRAFT_ONE_SLOT = r"_Z\d+common_speculative_(gen_)?draftP18common_speculative\w+params\w+"
CATCH_UP = r"_Z26common_speculative_processP18common_speculative\w*"
ACCEPT_IN_SLOT = r"_Z25common_speculative_acceptP18common_speculativeit"
ACCEPT_ONE_SLOT = r"_Z25common_speculative_acceptP18common_speculativet"
DRAFTER = r"_ZN\d+common_speculative_(?:impl|state)_(\w+?)5draftE\w*"
DRAFTER_ACCEPT = r"_ZN\d+common_speculative_(?:impl|state)_\w+?6acceptEit"
# How all those names start. No other symbol is kept.
WANTED = (
    *(b"llama_", b"LLAMA_", b"_ZN13llama_context", b"_ZN19server_context", b"_ZN11server_slot"),
    *(b"%s%dcommon_" % (start, size) for start in (b"_Z", b"_ZN") for size in range(20, 64)),
)
MOST_SITES = 256


class Role(Enum):
    """What a hit means. steps.py has a method for each."""

    STEP = auto()
    STEP_END = auto()
    DRAFT = auto()
    DRAFT_END = auto()
    DRAFTER = auto()
    CATCH_UP = auto()
    CATCH_UP_END = auto()
    TARGET = auto()
    DECODE = auto()
    DECODE_END = auto()
    OUTPUTS = auto()
    WAIT = auto()
    WAIT_END = auto()
    SAMPLE = auto()
    SAMPLE_END = auto()
    ACCEPT = auto()
    DRAFTER_ACCEPT = auto()
    ANY_DRAFTER_ACCEPT = auto()
    TOKEN = auto()
    PIECE = auto()
    PROMPT_DONE = auto()
    LAUNCH = auto()
    RELEASE = auto()


class Uprobe(NamedTuple):
    role: Role
    site: Site
    function: str


@dataclass
class Plan:
    has_draft_model: bool
    probes: list[Uprobe] = field(default_factory=list)
    roles: set[Role] = field(default_factory=set)
    sees_batch_size: bool = False
    sees_all_drafting: bool = False
    drafts_per_slot: bool = False  # older builds call a slot's own drafters, once for each slot

    @property
    def step_counter(self) -> int:
        """The probe whose count of hits comes closest to the number of steps."""
        roles = [probe.role for probe in self.probes]
        wanted = (Role.CATCH_UP, Role.STEP, Role.DECODE) if self.has_draft_model else (Role.DECODE,)
        return next(roles.index(role) for role in wanted if role in roles)


class MissingFunctionError(Exception):
    """One without which no step can be counted."""


def choose_probes(binaries: Sequence[Binary], drafter_types: Sequence[str]) -> Plan:
    models = [name for name in drafter_types if name.startswith("draft")]
    plan = Plan(has_draft_model=bool(models))
    add = _Finder(binaries, plan).add

    # Where both exist, the server uses the first, whose batch size is out of a uprobe's reach.
    if not add(DECODE_BY_POINTER, Role.DECODE, Role.DECODE_END):
        plan.sees_batch_size = add(DECODE_BY_VALUE, Role.DECODE, Role.DECODE_END)
    add(OUTPUT_RESERVE, Role.OUTPUTS)
    add(SAMPLE, Role.SAMPLE)
    add(RESET_SAMPLER, Role.PROMPT_DONE)
    add(UPDATE_SLOTS, Role.STEP, Role.STEP_END)
    add(SAMPLE_DRAFT, None, Role.SAMPLE_END)
    if not add(PROCESS_TOKEN, Role.TOKEN):
        add(TOKEN_TO_PIECE, Role.PIECE)  # exported, so a stripped server has it

    # Every getter synchronises, six times a token. Uprobe that only if a wait can come earlier
    # than sampling: in a drafter that reads the target's hidden states, or in a newer server.
    waits_early = not plan.sees_batch_size or bool(set(models) - {"draft-simple"})
    if waits_early or not add(SAMPLE, None, Role.WAIT_END, CALLED_TO_WAIT):
        add(SYNCHRONIZE, Role.WAIT, Role.WAIT_END)
    if waits_early and add(RELEASE_SLOT, Role.RELEASE) and Role.TOKEN in plan.roles:
        add(LAUNCH_SLOT, Role.LAUNCH)

    if add(DRAFT_ALL_SLOTS, Role.DRAFT, Role.DRAFT_END):
        add(CATCH_UP, Role.CATCH_UP, Role.CATCH_UP_END)
    else:
        plan.drafts_per_slot = add(DRAFT_ONE_SLOT, Role.DRAFT, Role.DRAFT_END)
    has_catch_up = plan.drafts_per_slot or Role.CATCH_UP in plan.roles
    plan.sees_all_drafting = has_catch_up if models else Role.DRAFT in plan.roles
    is_nesting_known = plan.sees_all_drafting and Role.STEP in plan.roles
    if models and not is_nesting_known:
        add(SET_EMBEDDINGS, Role.TARGET)  # only the target's context is given to it
    add(ACCEPT_ONE_SLOT if plan.drafts_per_slot else ACCEPT_IN_SLOT, Role.ACCEPT)
    if drafter_types and {Role.DRAFT, Role.ACCEPT} <= plan.roles:
        # One slot's draft comes from the last drafter that was asked. Otherwise it takes a probe.
        sees_author = (
            plan.drafts_per_slot
            or add(DRAFTER_ACCEPT, Role.DRAFTER_ACCEPT)
            or add(DRAFTER_ACCEPT + "b", Role.ANY_DRAFTER_ACCEPT)
        )
        if sees_author:
            add(DRAFTER, Role.DRAFTER)

    needed = {
        "llama_decode": Role.DECODE in plan.roles,
        "llama_context::output_reserve": Role.OUTPUTS in plan.roles,
        "common_sampler_sample": Role.SAMPLE in plan.roles,
        "common_token_to_piece": bool({Role.TOKEN, Role.PIECE} & plan.roles),
        "common_sampler_reset": Role.PROMPT_DONE in plan.roles,
        "llama_set_embeddings": not models or is_nesting_known or Role.TARGET in plan.roles,
    }
    for name, is_found in needed.items():
        if not is_found:
            raise MissingFunctionError(name)
    return plan


class _Finder:
    def __init__(self, binaries: Sequence[Binary], plan: Plan) -> None:
        self._binaries, self._plan = binaries, plan

    def add(
        self, pattern: str, entry: Role | None, end: Role | None = None, callee: str = ""
    ) -> bool:
        """Probe every function that matches, or none.

        `end` goes where the function returns, or else where its calls to `callee` return.
        """
        probes = []
        try:
            for binary in self._binaries:
                for name in filter(re.compile(pattern, re.ASCII).fullmatch, binary.functions):
                    probes += _probes_in(binary, name, entry, end, callee)
                    if len(self._plan.probes) + len(probes) > MOST_SITES:
                        return False
        except MALFORMED:
            return False
        # The linker may have folded equal functions into one.
        self._plan.probes += {(probe.role, probe.site): probe for probe in probes}.values()
        self._plan.roles |= {probe.role for probe in probes}
        return bool(probes)


def _probes_in(
    binary: Binary, name: str, entry: Role | None, end: Role | None, callee: str
) -> list[Uprobe]:
    function = function_in(binary, name)
    has_batch = name == DECODE_BY_VALUE
    probes = [Uprobe(entry, Site(binary, function.entry(), has_batch), name)] if entry else []
    if end:
        ends = function.after_calls_to(callee) if callee else function.returns()
        if not ends:
            raise LookupError(f"the end of {name} cannot be probed")
        probes += [Uprobe(end, Site(binary, address, False), name) for address in ends]
    return probes
