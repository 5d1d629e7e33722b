"""Choosing between the modules that describe an architecture."""

from __future__ import annotations

from specprof.collectors import architectures
from specprof.collectors.uprobes import aarch64, x86_64
from specprof.collectors.uprobes.binary import Binary

NATIVE = aarch64 if architectures.is_aarch64() else x86_64


def function_in(binary: Binary, name: str) -> aarch64.ArmFunction | x86_64.X86Function:
    if binary.machine == aarch64.ELF_MACHINE:
        return aarch64.ArmFunction(binary, name)
    return x86_64.X86Function(binary, name)
