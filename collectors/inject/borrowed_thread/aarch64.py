"""All that the injector needs to know of a stopped thread on aarch64.

Before a tracer sees a thread that was waiting, the kernel has already wound it back to its `svc`
instruction and forgotten that it was in a call. So such a thread looks like one that is about to
call, and only entering the call again shows whether it waits.
"""

from __future__ import annotations

import ctypes
import errno
import struct
import time

from specprof.collectors.inject.borrowed_thread.calls import SAME_SIGNAL_STACK, Call, Stack, syscall
from specprof.collectors.inject.borrowed_thread.sighting import Sighting, count_sleeps
from specprof.collectors.inject.borrowed_thread.snippets import Snippets
from specprof.collectors.inject.borrowed_thread.tracee import (
    INTERRUPT,
    NT_PRSTATUS,
    SYSCALL,
    SYSCALL_STOP,
    InjectionError,
    Tracee,
)
from specprof.collectors.inject.permissions import RESTART_UNDER_RUN
from specprof.collectors.inject.syscalls import (
    FAIL_WHEN_PAUSED,
    NUMBERS,
    RESTART_CODES,
    RESTART_UNLESS_HANDLED,
    RESTART_WITH_TIME_LEFT,
    original_call,
)

NT_PRFPREG, NT_ARM_SYSTEM_CALL, NT_ARM_SVE = 2, 0x404, 0x405
NT_ARM_SSVE, NT_ARM_ZA, NT_ARM_GCS = 0x40B, 0x40C, 0x410
HEADER = struct.Struct("<I4xH2xH2x")  # the size, vector length and flags of the SVE and SME sets
HAS_SVE_REGISTERS = GCS_ENABLED = 1
SVC = bytes.fromhex("010000d4")
NUMBER_REGISTER, LINK_REGISTER = 8, 30
BRANCH_TYPE = 0b11 << 10  # in pstate: the kind of landing pad that BTI demands next
# struct rt_sigframe up to its records, and those records, of <asm/sigcontext.h>
FRAME_START, RECORDS_BYTES = struct.Struct("<144x24sQ136x272s8x"), 4096
SIMD_RECORD, SIMD_MAGIC, SIMD_BYTES = struct.Struct("<II8s512s"), 0x46508001, 512
SVE_RECORD, SVE_MAGIC = struct.Struct("<IIH6x"), 0x53564501
ENTRY_TIMEOUT_S = 5.0
LONGEST_VECTOR_BYTES = 64  # of any processor so far. Longer ones do not fit among the records


class Registers(ctypes.Structure):
    _fields_ = [("x", ctypes.c_int64 * 31), *((n, ctypes.c_int64) for n in ("sp", "pc", "pstate"))]


class Context:
    """The thread's general registers, as they were when this was made."""

    def __init__(self, thread: Tracee) -> None:
        self._thread = thread
        self._saved = saved = Registers.from_buffer_copy(thread.register_set(NT_PRSTATUS))
        self._wait_result: int | None = None  # if known: what pausing made the call at pc return
        self.pc: int = saved.pc
        self.sp: int = saved.sp
        self.result: int = saved.x[0]

    @property
    def is_before_syscall(self) -> bool:
        """And it is not yet known whether the thread waits there."""
        return self._wait_result is None and self._is_svc(self.pc)

    @property
    def is_in_syscall(self) -> bool:
        return self._is_svc(self.pc) or self._is_svc(self.pc - len(SVC))

    @property
    def waits_in(self) -> int | None:
        """The number of the system call that the thread will go back into."""
        if self._wait_result is None:
            return None
        return original_call(self._saved.x[NUMBER_REGISTER], self._saved.x[:6])

    @property
    def can_make_calls(self) -> bool:
        """Ordinary code is illegal in SME's streaming mode, and may not find its matrix in use."""
        if self._start_of(NT_ARM_GCS)[0] & GCS_ENABLED:
            raise InjectionError(
                "has a guarded control stack, which forbids the injector's calls. "
                + RESTART_UNDER_RUN.removesuffix(".")
            )
        _, _, streaming_flags = HEADER.unpack(self._start_of(NT_ARM_SSVE))
        matrix_bytes, _, _ = HEADER.unpack(self._start_of(NT_ARM_ZA))
        return (
            not streaming_flags & HAS_SVE_REGISTERS
            and matrix_bytes <= HEADER.size
            and self._live_vector_bytes() <= LONGEST_VECTOR_BYTES
        )

    def mend_wait(self, sighting: Sighting | None) -> None:
        """Have a wait go on, if pausing the thread has made it fail."""
        saved = self._saved
        number = saved.x[NUMBER_REGISTER]
        if sighting is None or self.result != -errno.EINTR or number not in FAIL_WHEN_PAUSED:
            return
        seen_number, first_argument, *others = (ctypes.c_int64(n).value for n in sighting.words)
        if [seen_number, *others] != [number, *saved.x[1:6], saved.sp, saved.pc]:
            return
        # If it has woken since, it may be at its next socket; a loop keeps its one poller.
        if (
            number == NUMBERS["epoll_pwait"]
            or count_sleeps(self._thread.pid) <= sighting.sleeps + 1
        ):
            saved.x[0] = first_argument
            self.pc = saved.pc = self.pc - len(SVC)
            self.restore()
            self._wait_result = RESTART_UNLESS_HANDLED

    def learn_whether_it_waits(self) -> bool:
        """At the exit from the call that the thread was before, which has been interrupted."""
        now = Context(self._thread)
        if now.pc != self.pc + len(SVC):
            return False
        if now.result == -errno.EINTR and self._saved.x[NUMBER_REGISTER] in FAIL_WHEN_PAUSED:
            now.result = now._saved.x[0] = RESTART_UNLESS_HANDLED
            now.restore()
        if now.result in RESTART_CODES:
            self._wait_result = now.result
        return now.result in RESTART_CODES

    def start_wait_over(self) -> None:
        """A timed wait then needs no restart_syscall, but forgets the time that has passed.

        The kernel puts that call in after the pause, but asks seccomp only after the stop at its
        entry. There the thread's own call takes its place, and is interrupted anew.
        """
        if not self.is_before_syscall:
            return
        thread, deadline = self._thread, time.monotonic() + ENTRY_TIMEOUT_S
        while (stop := thread.run(SYSCALL, deadline)).signal != SYSCALL_STOP:
            if stop.is_signal:
                thread.held_signals.append(stop.signal)
        number = self._saved.x[NUMBER_REGISTER]
        thread.set_register_set(NT_ARM_SYSTEM_CALL, struct.pack("<i", number))
        thread.request(INTERRUPT)
        thread.run(SYSCALL, deadline)
        now = Context(thread)
        self.learn_whether_it_waits()  # which mends one that has failed
        if now.result == RESTART_WITH_TIME_LEFT:
            now._saved.x[0], now._saved.x[NUMBER_REGISTER] = RESTART_UNLESS_HANDLED, number
            now.restore()
        thread.run_to_pause(deadline)

    def end_wait(self) -> None:
        """Once restored, the wait fails as if a signal had come."""
        if self._wait_result is not None:
            self._wait_result = -errno.EINTR

    @property
    def call_before_restoring(self) -> Call | None:
        """Restored at the exit from this call, the thread seems to be leaving its own wait.

        The kernel then restarts that with this first argument, or lets a signal interrupt it.
        """
        return None if self._wait_result is None else syscall("getpid", self._saved.x[0])

    def restore(self) -> None:
        registers = Registers.from_buffer_copy(self._saved)
        if self._wait_result is not None:
            registers.x[0], registers.pc = self._wait_result, self.pc + len(SVC)
        self._thread.set_register_set(NT_PRSTATUS, bytes(registers))

    def vector_state(self) -> tuple[int, bytes]:
        """Any system call wipes what SVE adds to the SIMD registers. Its set includes those."""
        size, _, _ = HEADER.unpack(self._start_of(NT_ARM_SVE))
        if not size:
            return NT_PRFPREG, self._thread.register_set(NT_PRFPREG)
        return NT_ARM_SVE, self._thread.register_set(NT_ARM_SVE, size)

    def push_way_back(self, stack: Stack, snippets: Snippets, mask: int) -> int:
        """A signal frame with all of the thread's state. Gives the stack pointer for it."""
        registers = Registers.from_buffer_copy(self._saved)
        if (number := self.waits_in) is not None:
            registers.x[NUMBER_REGISTER] = number
        records = _simd_record(self._thread.register_set(NT_PRFPREG))
        if vector_bytes := self._live_vector_bytes():
            records += _sve_record(self.vector_state()[1], vector_bytes)
        return self.push_frame(stack, snippets, bytes(registers), mask, records)

    @staticmethod
    def push_frame(
        stack: Stack, snippets: Snippets, registers: bytes, mask: int, records: bytes = b""
    ) -> int:
        start = FRAME_START.pack(SAME_SIGNAL_STACK, mask, registers)
        return stack.push(start + (records or _simd_record(b"")).ljust(RECORDS_BYTES, b"\0"))

    def registers_for(self, call: Call, snippets: Snippets, sp: int) -> bytes:
        """After the call, the thread goes on through the frame that `sp` leads to."""
        registers = Registers.from_buffer_copy(self._saved)
        registers.x[: len(call.arguments)] = call.arguments
        if call.is_syscall:
            registers.pc, registers.x[NUMBER_REGISTER] = snippets["syscall"][0], call.target
        else:
            registers.pc = call.target
        registers.x[LINK_REGISTER], registers.sp = snippets["sigreturn"][0], sp
        registers.pstate &= ~BRANCH_TYPE
        return bytes(registers)

    def take_result_and_stay(self, snippets: Snippets) -> int:
        """At the entry into sigreturn after a function: put a harmless call in its place."""
        self._saved.pc = snippets["sigreturn"][0]  # first, so that either call leads back
        self.restore()
        self._thread.set_register_set(NT_ARM_SYSTEM_CALL, struct.pack("<i", NUMBERS["getpid"]))
        return ctypes.c_int32(self.result).value

    def _live_vector_bytes(self) -> int:
        """0 where SVE holds nothing beyond the SIMD registers."""
        _, vector_bytes, flags = HEADER.unpack(self._start_of(NT_ARM_SVE))
        return int(vector_bytes) if flags & HAS_SVE_REGISTERS else 0

    def _is_svc(self, address: int) -> bool:
        try:
            return self._thread.read(address, len(SVC)) == SVC
        except OSError:  # before the start of a mapping
            return False

    def _start_of(self, kind: int) -> bytes:
        """Zeros if the processor or the kernel lacks that register set."""
        try:
            return self._thread.register_set(kind, HEADER.size)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENODEV):
                raise
            return bytes(HEADER.size)


def _simd_record(register_set: bytes) -> bytes:
    vectors, status_and_control = register_set[:SIMD_BYTES], register_set[SIMD_BYTES:]
    return SIMD_RECORD.pack(SIMD_MAGIC, SIMD_RECORD.size, status_and_control, vectors)


def _sve_record(register_set: bytes, vector_bytes: int) -> bytes:
    """32 vectors and 17 predicates, laid out as ptrace gives them."""
    size = 32 * vector_bytes + 17 * vector_bytes // 8
    values = register_set[HEADER.size :][:size] + bytes(-size % 16)
    return SVE_RECORD.pack(SVE_MAGIC, SVE_RECORD.size + len(values), vector_bytes) + values
