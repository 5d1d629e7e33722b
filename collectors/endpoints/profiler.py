"""Controlling an engine's own torch profiler through /start_profile, and finding its traces."""

from __future__ import annotations

import os
import re
import secrets
import stat
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from specprof.collectors.endpoints.client import ADMIN_KEY, DENIED, Client
from specprof.collectors.endpoints.local_server import LocalServer
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.redaction import plain_text

CALL_TIMEOUT_S = 180.0  # the server writes its traces before it answers
LEAN = {"with_stack": False, "record_shapes": False}  # options of torch's profiler
TRACE_NAME = re.compile(r"\.trace\.json(\.gz)?$")


class Profiler(ABC):
    replica_in_name: ClassVar[str]  # a pattern for a trace file's name
    front_end_in_name: ClassVar[str] = ""  # of the trace of a process that runs no model
    stopped_statuses: ClassVar[tuple[int, ...]] = (200,)  # of /stop_profile

    def __init__(self, client: Client, facts: Facts, steps: int) -> None:
        self._client, self._facts, self._steps = client, facts, steps

    @abstractmethod
    def folder(self, server: LocalServer) -> str:
        """Where it writes unless it is told otherwise. Raises SpecprofError if nowhere."""

    @abstractmethod
    def request(self, mark: str, folder: str | None) -> dict[str, Any]:
        """The body of /start_profile, for traces with `mark` in their names.

        It gives the number of steps, so that the engine stops by itself even if specprof is killed.
        """

    def refusal(self, status: int) -> str:
        """What it means that /start_profile answers with this."""
        if status in DENIED:
            return f"/start_profile needs a key: set {ADMIN_KEY}"
        return f"/start_profile answers with status {status}, as when a profiler is running"

    def has_overrun(self, steps_seen: float) -> bool:
        """Whether it has ignored the number of steps, and so waits to be stopped."""
        return False

    def wait_until_stopped(self) -> bool:
        """Once it has had all its steps. False where it must still be told to stop."""
        return False


@dataclass(frozen=True)
class TracePlace:
    """What the user said of it."""

    here: Path | None = None
    on_server: str | None = None


class TraceFolder:
    def __init__(self, path: Path, front_end_in_name: str) -> None:
        self.path, self._front_end_in_name = path, front_end_in_name
        self.mark = f"specprof-{secrets.token_hex(8)}"  # the server puts it in each file's name
        try:
            self._earlier = set(os.listdir(path))
        except FileNotFoundError:  # the server makes it
            self._earlier = set()
        except OSError as error:
            raise SpecprofError(f"cannot read {plain_text(str(path))}: {error.strerror}") from None

    def traces(self) -> list[Path]:
        """Older releases ignore the mark, and then any new trace is taken."""
        new = [path for path in self._new() if TRACE_NAME.search(path.name)]
        if self._front_end_in_name:
            new = [path for path in new if self._front_end_in_name not in path.name]
        return [path for path in new if self.mark in path.name] or new

    def has_ours(self) -> bool:
        return any(self.mark in path.name for path in self.traces())

    def remove_ours(self) -> int:
        """Gives the number of new traces that stay."""
        taken = self.traces()
        for path in self._new():
            if self.mark in path.name:
                with suppress(OSError):
                    path.unlink()
        return sum(map(os.path.lexists, taken))

    def _new(self) -> list[Path]:
        """Plain files alone: a link could lead anywhere, and a pipe would block."""
        found = []
        with suppress(OSError):
            for name in sorted(set(os.listdir(self.path)) - self._earlier):
                with suppress(OSError):
                    if stat.S_ISREG((self.path / name).lstat().st_mode):
                        found.append(self.path / name)
        return found


def find_folder(profiler: Profiler, server: LocalServer | None, place: TracePlace) -> Path:
    """Raises SpecprofError unless the traces will be readable, as far as can be told."""
    if place.here is not None:
        if not place.here.is_dir():
            raise SpecprofError(f"--trace-dir {place.here} is not a folder")
        return place.here
    if server is None:
        raise SpecprofError(
            "the server writes its traces to its own disk, and its process is not visible from "
            "here; give --trace-dir with the path at which its profiler's folder is mounted"
        )
    path = profiler.folder(server)
    if path.startswith("~/"):
        path = server.environment.get("HOME", "") + path[1:]
    if not _can_write(server, server.path_here(path)):
        raise SpecprofError(f"the server cannot write to {plain_text(path)}, its profiler's folder")
    return server.path_here(path)


def _can_write(server: LocalServer, path: Path) -> bool:
    """SGLang's scheduler dies where it cannot."""
    with suppress(OSError, StopIteration):
        existing = next(folder for folder in (path, *path.parents) if folder.exists())
        about = existing.stat()
        bit = stat.S_IWUSR if about.st_uid == server.user_id else stat.S_IWOTH
        is_allowed = server.user_id in (0, os.geteuid()) or about.st_mode & bit
        return bool(is_allowed and existing.is_dir() and os.access(existing, os.W_OK))
    return False
