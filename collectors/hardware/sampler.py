"""The thread that finds a server's GPUs, and reads them through NVML."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from specprof.records import ABSENT

if TYPE_CHECKING:
    from specprof.collectors.hardware.nvml import Driver, Gpu
    from specprof.model.facts import HardwareFacts

INTERVAL_S = 1.0
MOST_WAITING_ROWS = 1024  # of an idle server, the older ones go
# A process can leave an empty CUDA context on a GPU that it does not compute on.
CONTEXT_BYTES, CONTEXT_SHARE = 2**30, 0.25
NOT_FOUND = (
    "NVML shows none of the server's GPUs. If specprof is in a container, run it on the host"
)


class ServerView(NamedTuple):
    uuids: tuple[str, ...]  # by rank; "" where unknown
    pids: frozenset[int]
    newest_step: int | None


class GpuSampler:
    """Only its thread calls NVML, and nobody waits for that: a sick GPU can block it for good.

    The two threads share values that are replaced whole and never changed, so they need no lock.
    """

    _server: ServerView

    def __init__(self, interval_s: float = INTERVAL_S) -> None:
        self.hardware: HardwareFacts = {}
        self._interval_s = interval_s
        self._thread = threading.Thread(target=self._run, name="nvml", daemon=True)
        self._stopping = threading.Event()
        self._rows: deque[tuple[int, ...]] = deque(maxlen=MOST_WAITING_ROWS)

    def watch(self, uuids: Iterable[str], pids: Iterable[int], newest_step: int | None) -> None:
        """The first call starts the sampling, and later ones bring the server up to date."""
        self._server = ServerView(tuple(uuids), frozenset(pids), newest_step)
        if self._thread.ident is None:
            self.hardware = {"problem": "the NVIDIA driver had not answered yet"}
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()

    def take_rows(self) -> list[tuple[int, ...]]:
        return [self._rows.popleft() for _ in range(len(self._rows))]

    def _run(self) -> None:
        from specprof.collectors.hardware.nvml import NoDriver, open_driver

        try:
            with open_driver() as driver:
                self._keep_sampling(driver)
        except NoDriver as reason:
            self.hardware = {"problem": str(reason)}
        except Exception as error:  # the recording matters more than its hardware samples
            self.hardware = self.hardware | {"problem": f"reading NVML failed: {error!r}"}

    def _keep_sampling(self, driver: Driver) -> None:
        from specprof.collectors.hardware.nvml import bare_uuid, describe

        gpus: list[Gpu] = []
        described: HardwareFacts = {"problem": "; ".join([*driver.unreachable, NOT_FOUND])}
        cards = {uuid: gpu.uuid for gpu in driver.gpus for uuid in gpu.mig_uuids()}
        settled = None
        while not self._stopping.is_set():
            server = self._server
            uuids = [cards.get(uuid, uuid) for uuid in map(bare_uuid, server.uuids)]
            if (uuids, server.pids) != settled:
                found = _gpus_of(driver.gpus, uuids, server.pids)
                if found and found != gpus:
                    gpus, described = found, describe(driver, found)
                if gpus and server.newest_step is not None:  # until then it may open more
                    settled = (uuids, server.pids)
            index_by_uuid = {gpu.uuid: gpu.index for gpu in gpus if gpu.uuid}
            by_rank: list[int | None] = [index_by_uuid.get(uuid, ABSENT) for uuid in uuids]
            self.hardware = described | {"rank_gpus": by_rank, "lost": _lost(gpus)}
            for gpu in gpus:
                if not (gpu.is_lost or self._stopping.is_set()):
                    self._sample(gpu)
            self.hardware = self.hardware | {"lost": _lost(gpus)}
            self._stopping.wait(self._interval_s)

    def _sample(self, gpu: Gpu) -> None:
        at_ns = time.monotonic_ns()
        values = [ABSENT if value is None else value for value in gpu.read()]
        self._rows.append((self._server.newest_step or 0, at_ns, gpu.index, *values))


def _lost(gpus: list[Gpu]) -> list[int]:
    return [gpu.index for gpu in gpus if gpu.is_lost]


def _gpus_of(everything: list[Gpu], uuids: list[str], pids: frozenset[int]) -> list[Gpu]:
    named = [gpu for gpu in everything if gpu.uuid and gpu.uuid in uuids]
    if named and all(uuids):
        return named
    held_bytes = {}
    for gpu in everything:
        sizes = [size for pid, size in (gpu.bytes_by_pid() or {}).items() if pid in pids]
        if sizes:
            held_bytes[gpu] = max(sizes)
    least_bytes = min(CONTEXT_BYTES, CONTEXT_SHARE * max(held_bytes.values(), default=0))
    return [gpu for gpu in everything if gpu in named or held_bytes.get(gpu, -1) >= least_bytes]
