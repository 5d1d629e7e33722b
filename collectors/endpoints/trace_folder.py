"""Where a server's profiler writes, as seen from here, and which files there are ours."""

from __future__ import annotations

import os
import re
import secrets
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from specprof.collectors.endpoints.local_server import LocalServer
from specprof.collectors.endpoints.profiler import Profiler
from specprof.errors import SpecprofError
from specprof.redaction import plain_text

TRACE_NAME = re.compile(r"\.trace\.json(\.gz)?$")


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
