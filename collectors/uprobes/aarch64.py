"""All that uprobes need to know of aarch64: its registers, and where a probe may go.

Instructions are four bytes each, so none can be split. The dangers are data among them, the
instructions that the kernel refuses, and the inside of an atomic loop, which would never end.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import capstone

from specprof.collectors.uprobes.binary import Binary, Symbol

MACHINE, ELF_MACHINE = "aarch64", "EM_AARCH64"
PERF_EVENT_OPEN = 241
# The kernel's numbers, from asm/perf_regs.h.
RESULT_REGISTER, STACK_POINTER = 0, 31
ARGUMENT_REGISTERS = (0, 1, 2, 3)
RESULT_POINTER_IS_ARGUMENT = False  # the place for a large result comes in x8
# A large structure is passed as a pointer to a copy, somewhere in the caller's frame.
STACK_ARGUMENT_WINDOW_BYTES = 8192
INSTRUCTION_BYTES, LINK_STUB_BYTES = 4, 24

LANDING_PAD = re.compile(r"bti|paci[ab]sp")
RETURN = re.compile(r"ret(a[ab])?")
DIRECT_BRANCH = re.compile(r"bl?|b\.\w+|[ct]bn?z")
BRANCH = re.compile(rf"{DIRECT_BRANCH.pattern}|{RETURN.pattern}|bl?r(a[ab]z?)?|bc\.\w+")
EXCLUSIVE_LOAD, EXCLUSIVE_STORE = re.compile(r"lda?x[rp][bh]?"), re.compile(r"stl?x[rp][bh]?|clrex")
# What the kernel neither steps nor emulates, and `blr`, which older ones emulate wrongly for x30.
UNPROBED = re.compile(
    r"\.byte|hint|aut\w+|reta[ab]|bra[ab]z?|blr\w*|bc\.\w+|svc|brk|hlt|udf|msr|mrs|wf[ie]t?|sevl?"
    r"|yield|sm(start|stop)|(cpy|set)\w+"
)


class ArmInstruction(NamedTuple):
    address: int
    mnemonic: str
    operands: str
    can_be_probed: bool

    @property
    def target(self) -> int | None:
        """Of a direct branch or call."""
        return self.last_number if DIRECT_BRANCH.fullmatch(self.mnemonic) else None

    @property
    def literal(self) -> int | None:
        """The address of the constant that it loads from among the code."""
        is_literal_load = self.mnemonic in ("ldr", "ldrsw") and "[" not in self.operands
        return self.last_number if is_literal_load else None

    @property
    def last_number(self) -> int:
        return int(self.operands.rpartition("#")[2], 0)


def stack_argument_offset(arguments: Sequence[int], stack_pointer: int) -> int:
    """Of a large structure that is the second argument."""
    return arguments[1] - stack_pointer


class ArmFunction:
    """Raises ValueError unless it holds nothing but instructions."""

    def __init__(self, binary: Binary, name: str) -> None:
        self.binary = binary
        self._body = _decode_whole(binary, binary.functions[name])
        cold = binary.functions.get(f"{name}.cold")  # where the compiler moved rare paths
        self._cold = _decode_whole(binary, cold) if cold else []
        self._targets = {i.target for i in (*self._body, *self._cold) if i.mnemonic != "bl"}

    def entry(self) -> int:
        # BTI's landing pad stays in place, and changes neither the arguments nor the stack.
        first, *rest = self._body
        if rest and LANDING_PAD.fullmatch(first.mnemonic) and rest[0].address not in self._targets:
            first = rest[0]
        if first.address in self._targets:
            raise ValueError("its first instruction is also the start of a loop")
        return _probed(first)

    def returns(self) -> list[int]:
        """Probing these needs no uretprobe. A tail call is none: its result is not known yet."""
        return [
            self._site_of_return(part, at)
            for part in (self._body, self._cold)
            for at, instruction in enumerate(part)
            if RETURN.fullmatch(instruction.mnemonic)
        ]

    def after_calls_to(self, callee: str) -> list[int]:
        return [
            _cheapest_of_run(self._body[at + 1 :])
            for at, instruction in enumerate(self._body)
            if instruction.mnemonic in ("bl", "blr") and self._calls(self._body[: at + 1], callee)
        ]

    def _site_of_return(self, part: list[ArmInstruction], at: int) -> int:
        """The kernel cannot probe `retaa`. The epilogue's last instruction can stand in for it."""
        last = part[at]
        if at and not last.can_be_probed and last.address not in self._targets:
            before = part[at - 1]
            if before.mnemonic in ("ldp", "ldr", "add") and not re.search(
                r"\b[xw]0\b", before.operands
            ):
                return _probed(before)
        return _probed(last)

    def _calls(self, through_call: list[ArmInstruction], callee: str) -> bool:
        target, local = through_call[-1].target, self.binary.functions.get(callee)
        if target is not None:
            if local is not None and target == local.address:
                return True
            stub = _decode(self.binary, Symbol(target, LINK_STUB_BYTES))
            through_call = _through_first_branch(stub)
        slot = _slot(through_call)
        return slot is not None and self.binary.imports.get(slot) == callee


def _probed(instruction: ArmInstruction) -> int:
    if not instruction.can_be_probed:
        raise ValueError(f"`{instruction.mnemonic}` cannot be probed safely")
    return instruction.address


def _through_first_branch(instructions: list[ArmInstruction]) -> list[ArmInstruction]:
    ends = (at + 1 for at, i in enumerate(instructions) if BRANCH.fullmatch(i.mnemonic))
    return instructions[: next(ends, None)]


def _cheapest_of_run(instructions: list[ArmInstruction]) -> int:
    """The kernel emulates a direct branch, for a fraction of what single-stepping costs."""
    run = _through_first_branch(instructions)
    if run[-1].target is not None and all(instruction.can_be_probed for instruction in run):
        return run[-1].address
    return _probed(run[0])


def _slot(through_branch: list[ArmInstruction]) -> int | None:
    """Where an indirect branch's target was loaded from: `adrp` for the page, then `ldr`."""
    *earlier, branch = through_branch
    if branch.mnemonic not in ("br", "blr"):
        return None
    register, offset = branch.operands, None
    for instruction in reversed(earlier):
        written, _, source = instruction.operands.partition(", ")
        if BRANCH.fullmatch(instruction.mnemonic):
            return None
        if written != register:
            continue
        if offset is not None:
            return instruction.last_number + offset if instruction.mnemonic == "adrp" else None
        load = re.fullmatch(r"\[(x\d+)(?:, #(\w+))?\]", source)
        if instruction.mnemonic != "ldr" or not load:
            return None
        register, offset = load[1], int(load[2] or "0", 0)
    return None


def _decode(binary: Binary, symbol: Symbol) -> list[ArmInstruction]:
    if symbol.address % INSTRUCTION_BYTES or symbol.size % INSTRUCTION_BYTES:
        raise ValueError("its instructions could not be decoded with certainty")
    decoder = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
    decoder.skipdata = True  # an instruction too new for it comes as `.byte`
    instructions, is_atomic = [], False
    for address, _, mnemonic, operands in decoder.disasm_lite(binary.code(*symbol), symbol.address):
        is_atomic |= bool(EXCLUSIVE_LOAD.fullmatch(mnemonic))
        can_be_probed = not is_atomic and not UNPROBED.fullmatch(mnemonic)
        instructions.append(ArmInstruction(address, mnemonic, operands, can_be_probed))
        is_atomic &= not EXCLUSIVE_STORE.fullmatch(mnemonic)
    return instructions


def _decode_whole(binary: Binary, symbol: Symbol) -> list[ArmInstruction]:
    instructions = _decode(binary, symbol)
    inside = range(symbol.address, symbol.address + symbol.size)
    if any(i.literal is not None and i.literal in inside for i in instructions):
        raise ValueError("it holds data, so its instructions could not be decoded with certainty")
    return instructions
