"""Running seccomp's filters, which are classic BPF, on a call whose arguments are partly known.

The kernel has checked each program: it jumps only forwards, and stays within its data.
"""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Sequence

KILL_PROCESS, KILL_THREAD, TRAP, ERRNO = 0x80000000, 0, 0x30000, 0x50000
USER_NOTIF, TRACE, LOG, ALLOW = 0x7FC00000, 0x7FF00000, 0x7FFC0000, 0x7FFF0000
ACTION_BITS, WORD = 0xFFFF0000, 0xFFFFFFFF

INSTRUCTION = struct.Struct("HBBI")
LOAD, LOAD_X, STORE, STORE_X, COMPUTE, JUMP, RETURN, MOVE = range(8)
CONSTANT, DATA, SCRATCH, LENGTH = 0x00, 0x20, 0x60, 0x80
FROM_X, FROM_A, TO_A, NEGATE, DIVIDE, AND = 0x08, 0x10, 0x80, 0x80, 0x30, 0x50
DATA_WORDS = SCRATCH_WORDS = 16
MOST_STEPS = 50_000  # the server wrote the program, and could make its paths countless

Operation = Callable[[int, int], int]
OPERATIONS: dict[int, Operation] = {
    0x00: operator.add,
    0x10: operator.sub,
    0x20: operator.mul,
    DIVIDE: operator.floordiv,
    0x40: operator.or_,
    AND: operator.and_,
    0x60: lambda value, bits: value << (bits & 31),
    0x70: lambda value, bits: value >> (bits & 31),
    NEGATE: lambda value, _: -value,
    0xA0: operator.xor,
}
TESTS: dict[int, Operation] = {
    0x10: operator.eq,
    0x20: operator.gt,
    0x30: operator.ge,
    0x40: operator.and_,
}

Word = int | None  # None could be any value


def call_data(architecture: int, number: int, arguments: Sequence[Word]) -> list[Word]:
    """The words of `struct seccomp_data`. The caller's address is not known."""
    words = [number, architecture, None, None]
    for value in arguments:
        words += [None, None] if value is None else [value & WORD, value >> 32 & WORD]
    return words + [None] * (DATA_WORDS - len(words))


def worst_verdict(programs: Sequence[bytes], data: Sequence[Word]) -> int:
    """As in the kernel, the harshest action counts, and among equals the first program's."""
    verdicts = (verdict for program in programs for verdict in _verdicts(program, data))
    return min(verdicts, key=lambda verdict: verdict & ACTION_BITS ^ 0x80000000, default=ALLOW)


def _verdicts(program: bytes, data: Sequence[Word]) -> set[int]:
    """Where a test depends on what is not known, both of its branches are followed."""
    verdicts: set[int] = set()
    paths: list[tuple[int, Word, Word, tuple[Word, ...]]] = [(0, 0, 0, (0,) * SCRATCH_WORDS)]
    seen = set()
    while paths:
        if (path := paths.pop()) in seen:
            continue
        seen.add(path)
        if len(seen) > MOST_STEPS:
            return {KILL_PROCESS}
        at, a, x, scratch = path
        code, if_true, if_false, k = INSTRUCTION.unpack_from(program, at * INSTRUCTION.size)
        kind, mode, operation = code & 0x07, code & 0xE0, code & 0xF0
        operand = x if code & FROM_X else k
        skips = [0]
        if kind == RETURN:
            verdict = a if code & FROM_A else k
            verdicts.add(KILL_PROCESS if verdict is None else verdict)
            skips = []
        elif kind in (LOAD, LOAD_X):
            value = {CONSTANT: k, LENGTH: 4 * DATA_WORDS}.get(mode)
            if mode in (DATA, SCRATCH):
                value = data[k // 4] if mode == DATA else scratch[k]
            a, x = (value, x) if kind == LOAD else (a, value)
        elif kind in (STORE, STORE_X):
            scratch = (*scratch[:k], a if kind == STORE else x, *scratch[k + 1 :])
        elif kind == MOVE:
            a = x = x if code & TO_A else a
        elif kind == COMPUTE:
            if operation == DIVIDE and not operand:  # a division by zero returns 0
                verdicts.add(KILL_THREAD)
                operand = None
            a = _computed(operation, a, operand)
        elif operation not in TESTS:
            skips = [k]
        elif a is None or operand is None:
            skips = [if_true, if_false]
        else:
            skips = [if_true if TESTS[operation](a, operand) else if_false]
        paths += [(at + 1 + skip, a, x, scratch) for skip in skips]
    return verdicts


def _computed(operation: int, a: Word, operand: Word) -> Word:
    if operation == AND and 0 in (a, operand):  # libseccomp masks off upper halves this way
        return 0
    return None if a is None or operand is None else OPERATIONS[operation](a, operand) & WORD
