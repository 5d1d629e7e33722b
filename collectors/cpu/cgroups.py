"""The CPU limit of a process's cgroup and of those above it, and how long they were throttled."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from specprof.collectors.procfs import small_file

THROTTLED = re.compile(r"^throttled_(time|usec) (\d{1,20})$", re.MULTILINE)  # version 1, and 2
QUOTA_AND_PERIOD = re.compile(r"([1-9]\d{0,14})\s+([1-9]\d{0,14})\s*")  # "max" or -1 is no limit


class Throttling(NamedTuple):
    limit_cores: float | None  # the tightest
    throttled_ns: dict[Path, int]  # by the file that counts it, summed over the cores

    def throttled_since_ns(self, before: Throttling) -> int:
        """Two limits can throttle at the same time, so their times are not added."""
        shared = self.throttled_ns.keys() & before.throttled_ns.keys()
        return max([0, *(self.throttled_ns[file] - before.throttled_ns[file] for file in shared)])


class CpuCgroups:
    """Those of one process, which may be moved to others."""

    def __init__(self, process_folder: Path) -> None:
        self._process_folder = process_folder
        self._membership = ""
        self._folders: list[Path] = []  # its own first

    def read(self) -> Throttling | None:
        """None where its cgroup cannot be seen from here."""
        if (membership := small_file(self._process_folder / "cgroup")) != self._membership:
            self._membership, self._folders = membership, self._find(membership)
        if not self._folders:
            return None
        limits = {folder: cores for folder in self._folders if (cores := _limit_cores(folder))}
        # Only the first file, of newer kernels, also counts the limits that are out of sight.
        files = [self._folders[0] / "cpu.stat.local", *(folder / "cpu.stat" for folder in limits)]
        throttled_ns = {
            file: int(found[2]) * (1000 if found[1] == "usec" else 1)
            for file in files
            if (found := THROTTLED.search(_cgroup_file(file)))
        }
        if limits and not throttled_ns:
            return None
        return Throttling(min(limits.values(), default=None), throttled_ns)

    def _find(self, membership: str) -> list[Path]:
        """Our own mounts show the most ancestors. From another container, only the server's do."""
        paths: dict[str, PurePosixPath] = {}
        for line in membership.splitlines():
            controllers, _, path = line.partition(":")[2].partition(":")
            paths |= dict.fromkeys(controllers.split(","), PurePosixPath(path))
        is_version_1 = "cpu" in paths
        if (own := paths.get("cpu" if is_version_1 else "")) is None:
            return []
        for viewer in (self._process_folder.with_name("self"), self._process_folder):
            # The kernel gives both paths as seen from the cgroup namespace of whoever reads them.
            for top, mounted_at in sorted(_cpu_mounts(viewer, is_version_1)):
                if own.is_relative_to(top) and ".." not in (below := own.relative_to(top)).parts:
                    folders = [mounted_at / each for each in (below, *below.parents)]
                    if os.path.isdir(folders[0]):
                        return folders
        return []


def _cpu_mounts(viewer: Path, is_version_1: bool) -> Iterator[tuple[PurePosixPath, Path]]:
    """The cgroup at the top of each of that process's mounts, and where we reach it."""
    lines: list[str] = []
    with suppress(OSError):
        lines = (viewer / "mountinfo").read_text(errors="replace").split("\n")
    for line in lines:
        place, _, file_system = (part.split(" ") for part in line.partition(" - "))
        is_cpu = file_system[0] == "cgroup" and "cpu" in file_system[-1].split(",")
        if is_cpu if is_version_1 else file_system[0] == "cgroup2":
            top, mounted_at = map(_unescaped, place[3:5])
            yield PurePosixPath(top), viewer / "root" / mounted_at.lstrip("/")


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)


def _limit_cores(folder: Path) -> float | None:
    text = _cgroup_file(folder / "cpu.max") or " ".join(
        _cgroup_file(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period")
    )
    found = QUOTA_AND_PERIOD.fullmatch(text)
    return int(found[1]) / int(found[2]) if found else None


def _cgroup_file(path: Path) -> str:
    """A server can put anything among its own mounts, such as a pipe or a device."""
    return small_file(path) if os.path.isfile(path) else ""
