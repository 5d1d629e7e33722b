"""A kernel burst by the engine's own profile endpoint, from its start to the traces' rows."""

from __future__ import annotations

import os
import re
import secrets
import stat
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from specprof.collectors.endpoints.client import Client, NoReply
from specprof.collectors.endpoints.local_server import LocalServer, local_server
from specprof.collectors.endpoints.profiler import CALL_TIMEOUT_S, Profiler, TracePlace
from specprof.collectors.engines.registry import (
    ENGINES,
    PYTHON_ENGINES,
    TAKES_TRACE_FOLDER,
    traits_of,
)
from specprof.collectors.probe.declare import PIPELINED
from specprof.collectors.probe.hazards import are_graphs_off, graph_hazard, stall_hazard
from specprof.collectors.user_files import open_user_file
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.model.tables import Tables
from specprof.redaction import plain_text

SPARE_STEPS = 1  # a step is timed up to the next
LONGEST_BURST_S = 30.0
IDLE_S = 2.0
STOP_TRIES = 3
LATE_FILES_S = 5.0
WAIT_S = 0.05
CUDA_IN_VERSION = re.compile(r"[+.]cu(\d\d)(\d)")  # as in 0.8.5+cu121
TRACE_NAME = re.compile(r"\.trace\.json(\.gz)?$")
KEPT_ABSENT = ("draft", "verify", "sample", "collectives")
COMPLETE = "it had all its steps"


@dataclass
class BurstOutcome:
    tables: Tables = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)  # for `Facts.updated`
    notices: list[str] = field(default_factory=list)
    steps: int = 0
    ended: str = ""
    problem: str = ""


class EngineBurst(threading.Thread):
    """Start it under traffic. Whatever happens, it ends by stopping the engine's profiler."""

    def __init__(self, client: Client, facts: Facts, place: TracePlace, steps: int) -> None:
        """Raises SpecprofError where it cannot work. The server is not touched yet."""
        super().__init__(name="burst")
        engine = ENGINES[facts.engine or ""]
        if (profiler := engine.profiler()) is None:
            raise SpecprofError(f"it runs torch's profiler, and {engine.title} has no torch")
        if traits_of(facts).parallelism.is_pipelined:
            raise SpecprofError(PIPELINED)
        server = local_server(client.address, PYTHON_ENGINES[engine.name].signature.launch_command)
        if hazard := _hazard(facts, server):
            raise SpecprofError(hazard)
        if place.on_server and not engine.takes_trace_folder:
            raise SpecprofError(
                f"only {TAKES_TRACE_FOLDER} can be told where to write; "
                "leave --server-trace-dir out"
            )
        self._profiler = profiler(client, facts, steps + SPARE_STEPS)
        folder = _find_folder(self._profiler, server, place)
        self._folder = TraceFolder(folder, profiler.front_end_in_name)
        self._client, self._facts, self._place = client, facts, place
        self._steps_seen, self._busy_at_s, self._polled_at_s = 0.0, 0.0, 0.0
        self.called_off = threading.Event()
        self.is_in_server, self.has_profiled = True, False
        self.outcome = BurstOutcome(problem="it failed")

    def see(self, steps: float, is_busy: bool) -> None:
        """What a poll found."""
        self._steps_seen += steps
        now_s = time.monotonic()
        if is_busy:
            self._busy_at_s = now_s
        self._polled_at_s = now_s

    def run(self) -> None:
        outcome = self.outcome
        try:
            try:
                self._profile()
            finally:
                self.is_in_server = False
            self._read()
        except SpecprofError as error:
            outcome.problem = str(error).rstrip(".")
        finally:
            if self.has_profiled and (left := self._folder.remove_ours()):
                outcome.notices.append(f"traces left in the server's profiler folder: {left}")

    def _profile(self) -> None:
        request = self._profiler.request(self._folder.mark, self._place.on_server)
        try:
            reply = self._client.post("/start_profile", request, CALL_TIMEOUT_S)
        except NoReply:
            self.has_profiled = True  # it may have arrived
            self._stop_profiler()
            raise
        if reply.status in (502, 504):  # a proxy gave up on it
            self._stop_profiler()
        if reply.status != 200:
            raise SpecprofError(self._profiler.refusal(reply.status))
        self.has_profiled, self._steps_seen = True, 0
        try:
            self.outcome.ended = self._wait()
        finally:
            if not (self.outcome.ended == COMPLETE and self._profiler.wait_until_stopped()):
                self._stop_profiler()

    def _wait(self) -> str:
        began_s = self._busy_at_s = time.monotonic()
        while not self._folder.has_ours():
            if self._profiler.has_overrun(self._steps_seen):
                break
            if self._polled_at_s - self._busy_at_s > IDLE_S:  # a slow step can hold up a poll
                return "the server went idle"
            if time.monotonic() - began_s > LONGEST_BURST_S:
                return f"{LONGEST_BURST_S:g} s passed"
            if self.called_off.wait(WAIT_S):
                return "the recording ended"
        return COMPLETE

    def _stop_profiler(self) -> None:
        for _ in range(STOP_TRIES):
            with suppress(NoReply):
                status = self._client.post("/stop_profile", {}, CALL_TIMEOUT_S).status
                if status in self._profiler.stopped_statuses:
                    return
            time.sleep(1)
        self.outcome.notices.append(
            f"the server's profiler may still run: POST to {self._client.address}/stop_profile"
        )

    def _read(self) -> None:
        from specprof.collectors.traces.reading import read_traces  # it imports pandas

        deadline_s = time.monotonic() + LATE_FILES_S  # a shared disk can show them late
        while not (paths := self._folder.traces()) and time.monotonic() < deadline_s:
            time.sleep(WAIT_S)
        if not paths:
            raise SpecprofError(
                "no trace appeared in the folder; check that --trace-dir is where the server's "
                "profiler writes, and remove the traces there"
            )
        with ExitStack() as stack:
            own = (open_user_file(path, path.name) for path in self._of_one_replica(paths))
            tables, facts = read_traces(map(stack.enter_context, own))
        self.outcome.tables, self.outcome.problem = tables, ""
        self.outcome.steps = sum(map(len, tables.get("steps", [])))
        self.outcome.notices += facts.notices
        self.outcome.facts = {
            "kernels": facts.kernels,
            "ranks": facts.ranks,
            "device": facts.device,
            "absent": {key: why for key, why in facts.absent.items() if key in KEPT_ABSENT},
        }
        if not self.outcome.steps:
            self.outcome.problem = facts.absent["step_ms"]

    def _of_one_replica(self, paths: list[Path]) -> list[Path]:
        """The one that traced most, since light traffic can leave a replica idle."""
        if traits_of(self._facts).parallelism.splits_attention:
            return paths  # these replicas are ranks of one group
        by_replica = defaultdict(list)
        for path in paths:
            by_replica["".join(re.findall(self._profiler.replica_in_name, path.name))].append(path)
        if self._facts.replicas > 1 and list(by_replica) == [""]:
            return max(([path] for path in paths), key=_size_bytes)  # names do not tell whose
        return max(by_replica.values(), key=_size_bytes)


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


def _find_folder(profiler: Profiler, server: LocalServer | None, place: TracePlace) -> Path:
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


def _hazard(facts: Facts, server: LocalServer | None) -> str:
    """As far as the server's settings and version show one, or its process where that is here."""
    hazard = stall_hazard(facts.settings, server.environment if server else {})
    if hazard or facts.device == "cpu" or are_graphs_off(facts.settings):
        return hazard
    version = facts.version or ""
    is_rocm = "rocm" in version or (server is not None and server.has_loaded("libamdhip64"))
    cuda = CUDA_IN_VERSION.search(version)
    return graph_hazard(is_rocm, f"{cuda[1]}.{cuda[2]}" if cuda else None)


def _size_bytes(paths: list[Path]) -> int:
    with suppress(OSError):
        return sum(path.stat().st_size for path in paths)
    return 0
