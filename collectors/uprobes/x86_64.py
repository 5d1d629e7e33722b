"""All that uprobes need to know of x86-64: its registers, and where a probe may go.

A probe inside an instruction would corrupt the process. So every address given here comes from
decoding a whole function from its first byte, and a function that does not decode gives none.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import capstone

from specprof.collectors.uprobes.binary import Binary, Symbol

MACHINE, ELF_MACHINE = "x86_64", "EM_X86_64"
PERF_EVENT_OPEN = 298
# The kernel's numbers, from asm/perf_regs.h.
RESULT_REGISTER, STACK_POINTER = 0, 7  # ax, sp
ARGUMENT_REGISTERS = (5, 4, 3, 2)  # di, si, dx, cx
RESULT_POINTER_IS_ARGUMENT = True  # the place for a large result comes first
STACK_ARGUMENT_OFFSET = 8  # at entry, past the return address
STACK_ARGUMENT_WINDOW_BYTES = STACK_ARGUMENT_OFFSET + 8
# Some kernels take these for other instructions: `vzeroupper`, for one, is emulated as a jump.
VECTOR_PREFIXES = (0xC4, 0xC5, 0x62)
LINK_STUB_BYTES = 16


class X86Instruction(NamedTuple):
    address: int
    size: int
    mnemonic: str  # without prefixes such as `rep` and `bnd`
    operands: str
    can_be_probed: bool

    @property
    def target(self) -> int | None:
        """Of a direct jump or call."""
        is_branch = self.mnemonic.startswith(("j", "call"))
        if is_branch and re.fullmatch(r"0x[0-9a-f]+|\d", self.operands):
            return int(self.operands, 16)
        return None

    @property
    def slot(self) -> int | None:
        """Where an indirect jump or call reads its target, if that place is fixed."""
        found = re.fullmatch(r"qword ptr \[rip ([+-]) (\w+)\]", self.operands)
        return self.address + self.size + int(found[1] + found[2], 0) if found else None


def stack_argument_offset(arguments: Sequence[int], stack_pointer: int) -> int:
    """Of a large structure that is the second argument."""
    return STACK_ARGUMENT_OFFSET


class X86Function:
    """Raises ValueError unless the boundaries of all its instructions are certain."""

    def __init__(self, binary: Binary, name: str) -> None:
        self.binary = binary
        self._body = _decode_whole(binary, binary.functions[name])
        cold = binary.functions.get(f"{name}.cold")  # where the compiler moved rare paths
        self._cold = _decode_whole(binary, cold) if cold else []

    def entry(self) -> int:
        # `endbr64` changes nothing, and the `push` that often follows is cheaper to probe.
        skips = self._body[0].mnemonic == "endbr64" and len(self._body) > 1
        if skips and all(other.target != self._body[1].address for other in self._body):
            return _probed(self._body[1])
        return _probed(self._body[0])

    def returns(self) -> list[int]:
        """Probing these needs no uretprobe, which aborts a process when an exception passes."""
        return [_probed(i) for i in (*self._body, *self._cold) if i.mnemonic == "ret"]

    def after_calls_to(self, callee: str) -> list[int]:
        sites = []
        for at, instruction in enumerate(self._body):
            if instruction.mnemonic == "call" and self._calls(instruction, callee):
                sites.append(_cheapest_of_run(self._body[at + 1 :]))
        return sites

    def _calls(self, call: X86Instruction, callee: str) -> bool:
        slot, local = call.slot, self.binary.functions.get(callee)
        if call.target is not None:
            if local is not None and call.target == local.address:
                return True
            stub = _decode(self.binary, Symbol(call.target, LINK_STUB_BYTES))
            first = next((i for i in stub if i.mnemonic != "endbr64"), None)
            slot = first.slot if first and first.mnemonic == "jmp" else None
        return slot is not None and self.binary.imports.get(slot) == callee


def _probed(instruction: X86Instruction) -> int:
    if not instruction.can_be_probed:
        raise ValueError(f"`{instruction.mnemonic}` cannot be probed safely")
    return instruction.address


def _cheapest_of_run(instructions: list[X86Instruction]) -> int:
    """The kernel emulates a direct branch, for a fraction of what single-stepping costs.

    So take the branch that ends the straight run of code, if it is one.
    """
    branch = next((i for i in instructions if i.mnemonic.startswith(("j", "call", "ret"))), None)
    if branch is not None and branch.target is not None:
        return _probed(branch)
    return _probed(next((i for i in instructions if i.can_be_probed), instructions[0]))


def _decode(binary: Binary, symbol: Symbol) -> list[X86Instruction]:
    code = binary.code(*symbol)
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    return [
        X86Instruction(
            address,
            size,
            mnemonic.rpartition(" ")[2],
            operands,
            code[address - symbol.address] not in VECTOR_PREFIXES,
        )
        for address, size, mnemonic, operands in decoder.disasm_lite(code, symbol.address)
    ]


def _decode_whole(binary: Binary, symbol: Symbol) -> list[X86Instruction]:
    instructions = _decode(binary, symbol)
    starts = {instruction.address for instruction in instructions}
    inside = range(symbol.address, symbol.address + symbol.size)
    targets = {i.target for i in instructions if i.target is not None and i.target in inside}
    if sum(instruction.size for instruction in instructions) != symbol.size or targets - starts:
        raise ValueError("its instructions could not be decoded with certainty")
    return instructions
