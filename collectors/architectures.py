"""The architectures on which the injector and the uprobes have run. Any other is refused."""

import platform

ELF_MACHINES = {"x86_64": "EM_X86_64", "aarch64": "EM_AARCH64"}
SUPPORTED = "x86-64 and aarch64"


def is_supported() -> bool:
    return platform.machine() in ELF_MACHINES


def is_aarch64() -> bool:
    return platform.machine() == "aarch64"
