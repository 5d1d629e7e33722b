"""What an engine's registration says. Each engine's folder has one subclass.

`--help` imports every registration, and so do Ray's nodes, which have no numpy. So a registration
imports each of its parts only in the method that gives it.
"""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

    from specprof.collectors.collector import Collector
    from specprof.collectors.endpoints.address import Address
    from specprof.collectors.endpoints.client import Reply
    from specprof.collectors.endpoints.poller import Poller
    from specprof.collectors.endpoints.profiler import Profiler
    from specprof.collectors.engines.outline import TraceFormat
    from specprof.collectors.probe.declare import Signature


class Engine:
    name: str  # of its folder, and in recordings
    title: str  # for people
    takes_trace_folder = False  # its profiler can be told where to write

    def poller(self) -> type[Poller] | None:
        """For `attach --url`. Its `counters` also read a saved /metrics."""
        return None

    def refuse_polling(self, address: Address, owner: str | None, metrics: Reply | None) -> None:
        """Raises NoReply where the replies so far show a server of its own that cannot be polled.

        `owner` is from /v1/models. It is asked before /metrics, and again if that has no counters.
        """

    def profiler(self) -> type[Profiler] | None:
        """For `attach --url --kernels`."""
        return None

    def trace_format(self) -> TraceFormat | None:
        """For the traces of its own profiler."""
        return None


class PythonEngine(Engine):
    """The probe enters its processes, with the adapter in the folder's probe/adapter.py."""

    @property
    def adapter_module(self) -> str:
        return f"specprof.collectors.engines.{self.name}.probe.adapter"

    @property
    def signature(self) -> Signature:
        signature: Signature = importlib.import_module(self.adapter_module).SIGNATURE
        return signature


class NativeEngine(Engine, ABC):
    """No code enters it. Its one process is watched from outside, through uprobes."""

    @abstractmethod
    def is_server(self, process: psutil.Process) -> bool:
        """This is asked of every process of the machine."""

    @abstractmethod
    def attach(self, process: psutil.Process) -> Collector: ...
