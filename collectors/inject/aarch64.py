"""All that the injector needs to know of a stopped thread on aarch64.

Before a tracer sees a thread that was waiting, the kernel has already wound it back to its `svc`
instruction and forgotten the call's number. So such a thread looks like one that is about to call.
"""

from __future__ import annotations

import ctypes
import errno
import struct
from collections.abc import Sequence

from specprof.collectors.inject.permissions import RESTART_UNDER_RUN
from specprof.collectors.inject.tracee import NT_PRSTATUS, RESTART_CODES, InjectionError, Tracee

NT_PRFPREG, NT_ARM_SVE, NT_ARM_SSVE, NT_ARM_ZA, NT_ARM_GCS = 2, 0x405, 0x40B, 0x40C, 0x410
HEADER = struct.Struct("<I8xH2x")  # the size and flags that start the SVE and SME sets
HAS_SVE_REGISTERS = GCS_ENABLED = 1
SVC = bytes.fromhex("010000d4")
LINK_REGISTER = 30
BRANCH_TYPE = 0b11 << 10  # in pstate: the kind of landing pad that BTI demands next


class Registers(ctypes.Structure):
    _fields_ = [("x", ctypes.c_int64 * 31), *((n, ctypes.c_int64) for n in ("sp", "pc", "pstate"))]


class Context:
    """The thread's general registers, as they were when this was made."""

    def __init__(self, thread: Tracee) -> None:
        self._thread = thread
        self._saved = saved = Registers.from_buffer_copy(thread.register_set(NT_PRSTATUS))
        self.pc: int = saved.pc
        self.sp: int = saved.sp
        self.result: int = saved.x[0]

    @property
    def is_before_syscall(self) -> bool:
        return self._is_svc(self.pc)

    @property
    def is_in_syscall(self) -> bool:
        return self.is_before_syscall or self._is_svc(self.pc - len(SVC))

    @property
    def can_make_calls(self) -> bool:
        """Ordinary code is illegal in SME's streaming mode, and may not find its matrix in use."""
        if self._start_of(NT_ARM_GCS)[0] & GCS_ENABLED:
            raise InjectionError(
                "has a guarded control stack, which forbids the injector's calls. "
                + RESTART_UNDER_RUN.removesuffix(".")
            )
        _, streaming_flags = HEADER.unpack(self._start_of(NT_ARM_SSVE))
        matrix_bytes, _ = HEADER.unpack(self._start_of(NT_ARM_ZA))
        return not streaming_flags & HAS_SVE_REGISTERS and matrix_bytes <= HEADER.size

    def vector_state(self) -> tuple[int, bytes]:
        """Any system call wipes what SVE adds to the SIMD registers. Its set includes those."""
        size, _ = HEADER.unpack(self._start_of(NT_ARM_SVE))
        if not size:
            return NT_PRFPREG, self._thread.register_set(NT_PRFPREG)
        return NT_ARM_SVE, self._thread.register_set(NT_ARM_SVE, size)

    def start_call(self, function: int, arguments: Sequence[int], sp: int) -> None:
        """It returns to address 0. A function that signs that address also authenticates it."""
        registers = Registers.from_buffer_copy(self._saved)
        registers.x[: len(arguments)] = arguments
        registers.x[LINK_REGISTER], registers.sp, registers.pc = 0, sp, function
        registers.pstate &= ~BRANCH_TYPE
        self._thread.set_register_set(NT_PRSTATUS, bytes(registers))

    def restore(self) -> None:
        self._thread.set_register_set(NT_PRSTATUS, bytes(self._saved))

    def end_wait(self) -> None:
        """Where the thread leaves an interrupted system call: fail it, as a signal would."""
        if self._is_svc(self.pc - len(SVC)) and self.result in RESTART_CODES:
            self._saved.x[0] = -errno.EINTR
            self.restore()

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
