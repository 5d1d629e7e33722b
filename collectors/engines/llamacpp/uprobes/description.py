"""What can be told of a llama-server from outside."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from specprof.collectors.engines.llamacpp.options import (
    TARGETS,
    draft_depth,
    drafter_types,
    model_name,
)
from specprof.collectors.uprobes.binary import Binary

DEVICE_FILES = {"/dev/nvidia": "cuda", "/dev/kfd": "rocm", "/dev/dri/render": "gpu"}
SPLITS_WITH_COLLECTIVES = ("tensor", "row")


def describe(pid: int, options: Mapping[str, str], binaries: Sequence[Binary]) -> dict[str, Any]:
    """Values for `Facts.updated`, which checks them."""
    return {
        "version": _version(pid, binaries),
        "method": ",".join(drafter_types(options)) or None,
        "draft_depth": draft_depth(options),
        "model": model_name(options),
        "device": device(pid, options),
        "ranks": 1,
        "settings": {
            name: int(value) if value.isdecimal() else value
            for name, value in options.items()
            if name not in TARGETS
        },
    }


def why_collectives_are_absent(options: Mapping[str, str]) -> str | None:
    """None where there are no collectives: on one device, or with the layers dealt out."""
    if "rpc" in options:
        return "with --rpc tensors cross the network inside the forward pass, which is timed whole"
    mode = options.get("split-mode")
    is_one_device = "device" in options and "," not in options["device"]
    if mode not in SPLITS_WITH_COLLECTIVES or is_one_device:
        return None
    return (
        f"with --split-mode {mode} the GPUs exchange tensors, but the host only queues that work, "
        "so uprobes cannot time it; use a GPU profiler, or compare with --split-mode layer"
    )


def device(pid: int, options: Mapping[str, str]) -> str:
    if options.get("device") == "none" or options.get("gpu-layers") == "0":
        return "cpu"
    if named := re.match(r"[A-Za-z]+", options.get("device", "")):
        return named[0].lower()
    opened = []
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                opened.append(os.readlink(link))
    kinds = (kind for start, kind in DEVICE_FILES.items() for f in opened if f.startswith(start))
    return next(kinds, "cpu")


def _version(pid: int, binaries: Sequence[Binary]) -> str:
    """As `llama-server --version` prints it."""
    addresses = {
        name: binary.load_bias + symbol.address
        for binary in reversed(binaries)
        for name, symbol in binary.variables.items()
    }
    with suppress(OSError, KeyError, OverflowError), open(f"/proc/{pid}/mem", "rb", 0) as memory:

        def number_at(address: int, size: int) -> int:
            return int.from_bytes(os.pread(memory.fileno(), size, address), "little")

        number = number_at(addresses["LLAMA_BUILD_NUMBER"], 4)
        text = os.pread(memory.fileno(), 41, number_at(addresses["LLAMA_COMMIT"], 8))
        commit = re.match(rb"([0-9a-f]{7,40})\0", text)
        return f"{number} ({commit[1].decode()})" if commit else str(number)
    return "(build unknown)"
