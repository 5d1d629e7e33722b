"""What /proc says of a process where psutil does not: its raw status, identity and memory map."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

DEVICE_FILES = {"/dev/nvidia": "cuda", "/dev/kfd": "rocm", "/dev/dri/render": "gpu"}

Status = dict[str, str]


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    path: str
    is_code: bool


def small_file(path: Path | str) -> str:
    """Its first page, or nothing if it cannot be read. It is quicker than `open`."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(descriptor, 4096).decode(errors="replace")
        finally:
            os.close(descriptor)
    except OSError:
        return ""


def stat_fields(process_folder: Path) -> list[bytes]:
    """Those after its name, so the first is its state."""
    return (process_folder / "stat").read_bytes().rpartition(b")")[2].split()


def process_status(pid: int) -> Status:
    lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def inner_pid(status: Status) -> int:
    """The pid that a process sees for itself, which differs in a container."""
    return int(status.get("NSpid", status["Pid"]).split()[-1])


def has_handler(status: Status, signal_number: int) -> bool:
    return bool(int(status["SigCgt"], 16) >> (signal_number - 1) & 1)


def filters_of(status: Status) -> str:
    """A text that changes when the main thread takes on a seccomp filter."""
    return status.get("Seccomp", "0") + status.get("Seccomp_filters", "")


def identity_of(pid: int) -> dict[str, object]:
    """What tells a process from a later one with its pid, and from another program that it runs."""
    fields = stat_fields(Path(f"/proc/{pid}"))
    return {
        "pid": pid,
        "start_ticks": int(fields[19]),
        "program_addresses": [int(field) for field in fields[23:26]],  # of its code and stack
    }


def read_mappings(pid: int) -> list[Mapping]:
    mappings = []
    with open(f"/proc/{pid}/maps", errors="surrogateescape") as maps:
        for line in maps:
            span, access, offset, _, _, *path = line.rstrip("\n").split(maxsplit=5)
            start, end = (int(address, 16) for address in span.split("-"))
            mappings.append(
                Mapping(start, end, int(offset, 16), "".join(path), access[::2] == "rx")
            )
    return mappings


def open_files(pid: int) -> list[str]:
    """Empty if it has gone or is not ours to read."""
    opened = []
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                opened.append(os.readlink(link))
    return opened


def open_device(pid: int) -> str:
    """The kind of GPU that it has open, or else "cpu"."""
    opened = open_files(pid)
    kinds = (kind for start, kind in DEVICE_FILES.items() for f in opened if f.startswith(start))
    return next(kinds, "cpu")
