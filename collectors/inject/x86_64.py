"""All that the injector needs to know of a stopped thread on x86-64."""

from __future__ import annotations

import ctypes
import errno
from collections.abc import Sequence

from specprof.collectors.inject.tracee import NT_PRSTATUS, RESTART_CODES, Tracee

NT_X86_XSTATE = 0x202
DIRECTION_FLAG = 0x400
NOT_IN_SYSCALL = -1
ARGUMENT_REGISTERS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
REGISTER_NAMES = (
    "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss "
    "fs_base gs_base ds es fs gs"
)


class Registers(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in REGISTER_NAMES.split()]


class Context:
    """The thread's general registers, as they were when this was made."""

    # The kernel decides whether to restart a system call only when the thread goes on.
    is_before_syscall = False
    can_make_calls = True

    def __init__(self, thread: Tracee) -> None:
        self._thread = thread
        self._saved = saved = Registers.from_buffer_copy(thread.register_set(NT_PRSTATUS))
        self.pc: int = saved.rip
        self.sp: int = saved.rsp
        self.result: int = saved.rax
        self.is_in_syscall: bool = saved.orig_rax >= 0

    def vector_state(self) -> tuple[int, bytes]:
        return NT_X86_XSTATE, self._thread.register_set(NT_X86_XSTATE)

    def start_call(self, function: int, arguments: Sequence[int], sp: int) -> None:
        """It returns to address 0."""
        registers = Registers.from_buffer_copy(self._saved)
        registers.rsp = sp - 8
        self._thread.write(registers.rsp, bytes(8))
        for name, value in zip(ARGUMENT_REGISTERS, arguments, strict=False):
            setattr(registers, name, value)
        registers.rip, registers.rax, registers.orig_rax = function, 0, NOT_IN_SYSCALL
        registers.eflags &= ~DIRECTION_FLAG
        self._thread.set_register_set(NT_PRSTATUS, bytes(registers))

    def restore(self) -> None:
        self._thread.set_register_set(NT_PRSTATUS, bytes(self._saved))

    def end_wait(self) -> None:
        """Where the thread leaves an interrupted system call: fail it, as a signal would."""
        if self.is_in_syscall and self.result in RESTART_CODES:
            self._saved.rax, self._saved.orig_rax = -errno.EINTR, NOT_IN_SYSCALL
            self.restore()
