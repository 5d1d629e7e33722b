"""All that the injector needs to know of a stopped thread on x86-64."""

from __future__ import annotations

import ctypes
import errno
import struct

from specprof.collectors.inject.borrowed_thread.calls import SAME_SIGNAL_STACK, Call, Stack
from specprof.collectors.inject.borrowed_thread.snippets import Snippets
from specprof.collectors.inject.borrowed_thread.tracee import NT_PRSTATUS, Tracee
from specprof.collectors.inject.syscalls import (
    FAIL_WHEN_PAUSED,
    NUMBERS,
    RESTART_CODES,
    RESTART_UNLESS_HANDLED,
    RESTART_WITH_TIME_LEFT,
    original_call,
)

NT_X86_XSTATE = 0x202
DIRECTION_FLAG = 0x400
NOT_IN_SYSCALL, SYSCALL_BYTES = -1, 2
FUNCTION_ARGUMENTS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
SYSCALL_ARGUMENTS = ("rdi", "rsi", "rdx", "r10", "r8", "r9")
EXCHANGED_WITH = {0x92: "rdx", 0x93: "rbx", 0x95: "rbp", 0x96: "rsi", 0x97: "rdi"}
REGISTER_NAMES = (
    "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss "
    "fs_base gs_base ds es fs gs"
)
# struct ucontext, struct sigcontext and struct _fpx_sw_bytes of <asm/sigcontext.h>
FRAME_REGISTERS = "r8 r9 r10 r11 r12 r13 r14 r15 rdi rsi rbp rbx rdx rax rcx rsp rip eflags"
UCONTEXT, HAS_XSTATE_AND_SS = struct.Struct("<Q8x24s18qH4xH32xQ64xQ"), 7
XSTATE_NOTE, XSTATE_NOTE_AT, XSTATE_IN_USE_AT = struct.Struct("<IIQI"), 464, 512
XSTATE_START_MAGIC, XSTATE_END_MAGIC = 0x46505853, struct.pack("<I", 0x46505845)
AMX_TILES, AMX_TILES_BYTES = 1 << 18, 8192


class Registers(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in REGISTER_NAMES.split()]


class Context:
    """The thread's general registers, as they were when this was made."""

    # The kernel decides whether to restart a system call only when the thread goes on.
    is_before_syscall = False
    can_make_calls = True
    call_before_restoring = None

    def __init__(self, thread: Tracee) -> None:
        self._thread = thread
        self._saved = saved = Registers.from_buffer_copy(thread.register_set(NT_PRSTATUS))
        self.pc: int = saved.rip
        self.sp: int = saved.rsp
        self.result: int = saved.rax
        self.is_in_syscall: bool = saved.orig_rax >= 0

    @property
    def waits_in(self) -> int | None:
        """The number of the system call that the thread will go back into."""
        if not (self.is_in_syscall and self._saved.rax in RESTART_CODES):
            return None
        arguments = [getattr(self._saved, name) for name in SYSCALL_ARGUMENTS]
        return original_call(self._saved.orig_rax, arguments)

    def mend_wait(self) -> None:
        """Have a wait go on, if pausing the thread has made it fail."""
        if self._saved.orig_rax in FAIL_WHEN_PAUSED and self._saved.rax == -errno.EINTR:
            self._saved.rax = RESTART_UNLESS_HANDLED
            self.restore()

    def start_wait_over(self) -> None:
        """A timed wait then needs no restart_syscall, but forgets the time that has passed."""
        if self.is_in_syscall and self._saved.rax == RESTART_WITH_TIME_LEFT:
            self._saved.rax = RESTART_UNLESS_HANDLED
            self.restore()

    def end_wait(self) -> None:
        """Once restored, the wait fails as if a signal had come."""
        if self.waits_in is not None:
            self._saved.rax, self._saved.orig_rax = -errno.EINTR, NOT_IN_SYSCALL

    def restore(self) -> None:
        self._thread.set_register_set(NT_PRSTATUS, bytes(self._saved))

    def vector_state(self) -> tuple[int, bytes]:
        return NT_X86_XSTATE, self._thread.register_set(NT_X86_XSTATE)

    def push_way_back(self, stack: Stack, snippets: Snippets, mask: int) -> int:
        """A signal frame with all of the thread's state. Gives the stack pointer for it."""
        registers = Registers.from_buffer_copy(self._saved)
        if (number := self.waits_in) is not None:
            registers.rax, registers.rip = number, registers.rip - SYSCALL_BYTES
        xstate_at = stack.push(_xstate_for_frame(self.vector_state()[1]), alignment=64)
        return self.push_frame(stack, snippets, bytes(registers), mask, xstate_at)

    @staticmethod
    def push_frame(
        stack: Stack, snippets: Snippets, registers: bytes, mask: int, xstate_at: int = 0
    ) -> int:
        named = Registers.from_buffer_copy(registers)
        values = (getattr(named, name) for name in FRAME_REGISTERS.split())
        ucontext = UCONTEXT.pack(
            HAS_XSTATE_AND_SS, SAME_SIGNAL_STACK, *values, named.cs, named.ss, xstate_at, mask
        )
        returns = struct.pack("<QQ", snippets["keep_result"][0], snippets["sigreturn"][0])
        return stack.push(bytes(8) + returns + ucontext) + 8  # aligned as at a function's entry

    def registers_for(self, call: Call, snippets: Snippets, sp: int) -> bytes:
        """After the call, the thread goes on through the frame that `sp` leads to."""
        registers = Registers.from_buffer_copy(self._saved)
        names = SYSCALL_ARGUMENTS if call.is_syscall else FUNCTION_ARGUMENTS
        for name, value in zip(names, call.arguments, strict=False):
            setattr(registers, name, value)
        if call.is_syscall:
            registers.rip, registers.rax = snippets["syscall"][0], call.target
        else:
            registers.rip, registers.rax = call.target, 0
        registers.rsp, registers.orig_rax = sp, NOT_IN_SYSCALL
        registers.eflags &= ~DIRECTION_FLAG
        return bytes(registers)

    def take_result_and_stay(self, snippets: Snippets) -> int:
        """At the entry into sigreturn after a function: put a harmless call in its place."""
        (opcode,) = self._thread.read(snippets["keep_result"][0], 1)
        self._saved.orig_rax, self._saved.rip = NUMBERS["getpid"], snippets["sigreturn"][0]
        self.restore()
        return ctypes.c_int32(getattr(self._saved, EXCHANGED_WITH[opcode])).value


def _xstate_for_frame(xstate: bytes) -> bytes:
    """ptrace gives the processor's whole area, but a frame holds only what the thread may use.

    With a wrong size the kernel would silently drop all but the SSE registers. AMX's tiles come
    last, and count once a thread has used them. Some kernels go by the note and others by the
    thread, so an area with idle tiles is marked at both of its possible ends.
    """
    (features,) = struct.unpack_from("<Q", xstate, XSTATE_NOTE_AT)
    (in_use,) = struct.unpack_from("<Q", xstate, XSTATE_IN_USE_AT)
    area, size = bytearray(xstate + XSTATE_END_MAGIC), len(xstate)
    if features & ~in_use & AMX_TILES:
        size -= AMX_TILES_BYTES
        area[size : size + len(XSTATE_END_MAGIC)] = XSTATE_END_MAGIC
    extended_size = size + len(XSTATE_END_MAGIC)
    XSTATE_NOTE.pack_into(area, XSTATE_NOTE_AT, XSTATE_START_MAGIC, extended_size, features, size)
    return bytes(area)
