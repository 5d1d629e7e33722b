"""Controlling an engine's own torch profiler through /start_profile."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from specprof.collectors.endpoints.client import ADMIN_KEY, DENIED, Client
from specprof.collectors.endpoints.local_server import LocalServer
from specprof.model.facts import Facts

CALL_TIMEOUT_S = 180.0  # the server writes its traces before it answers
LEAN = {"with_stack": False, "record_shapes": False}  # options of torch's profiler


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
    """Where the user said that the traces go."""

    here: Path | None = None
    on_server: str | None = None
