"""NVIDIA's management library, through nvidia-ml-py. It reads only, and makes no CUDA context."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pynvml

from specprof.model.gpus import GpuReading
from specprof.redaction import plain_text

if TYPE_CHECKING:  # it needs msgspec, which Ray's nodes lack
    from specprof.model.facts import CardFacts, HardwareFacts

PCI_DEVICES = Path("/sys/bus/pci/devices")
P2P_READ = 0  # nvidia-ml-py 13.620 has its own constant as a tuple, with which the call fails


class NoDriver(Exception):
    """Why NVML cannot be used here."""


class MemoryUse(NamedTuple):
    used_bytes: int
    free_bytes: int


class Gpu:
    def __init__(self, index: int) -> None:
        self.index = index
        self.is_lost = False
        self._handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        self.uuid = bare_uuid(self._ask(pynvml.nvmlDeviceGetUUID) or "")
        self.name = plain_text(self._ask(pynvml.nvmlDeviceGetName) or "")

    def describe(self) -> CardFacts:
        """`max_` is the best of the card in its slot, and `card_` the best of the card alone."""
        links = range(pynvml.NVML_NVLINK_MAX_LINKS)
        return {
            "index": self.index,
            "uuid": self.uuid,
            "name": self.name,
            "max_generation": self._ask(pynvml.nvmlDeviceGetMaxPcieLinkGeneration),
            "max_width": self._ask(pynvml.nvmlDeviceGetMaxPcieLinkWidth),
            "card_generation": self._ask(pynvml.nvmlDeviceGetGpuMaxPcieLinkGeneration),
            "card_width": self._card_width(),
            "max_sm_clock_mhz": self._ask(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_SM),
            "nvlinks": sum(self._ask(pynvml.nvmlDeviceGetNvLinkState, n) == 1 for n in links),
        }

    def read(self) -> GpuReading:
        """Takes 40 ms: the driver counts the bytes of each direction for 20."""
        throughput = pynvml.nvmlDeviceGetPcieThroughput
        reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
        if reasons is None:  # its name in older drivers
            reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons)
        return GpuReading(
            link_generation=self._ask(pynvml.nvmlDeviceGetCurrPcieLinkGeneration) or None,
            link_width=self._ask(pynvml.nvmlDeviceGetCurrPcieLinkWidth) or None,
            busy_percent=self.busy_percent(),
            sm_clock_mhz=self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
            throttle_reasons=None if reasons is None else reasons & 0xFFFF_FFFF,
            replays=self._ask(pynvml.nvmlDeviceGetPcieReplayCounter),
            tx_kb_per_s=self._ask(throughput, pynvml.NVML_PCIE_UTIL_TX_BYTES),
            rx_kb_per_s=self._ask(throughput, pynvml.NVML_PCIE_UTIL_RX_BYTES),
        )

    def busy_percent(self) -> int | None:
        rates = self._ask(pynvml.nvmlDeviceGetUtilizationRates)
        return None if rates is None else int(rates.gpu)

    def memory(self) -> MemoryUse | None:
        # The first version counts what the driver reserves as used.
        ask = pynvml.nvmlDeviceGetMemoryInfo
        memory = self._ask(ask, pynvml.nvmlMemory_v2) or self._ask(ask)
        return None if memory is None else MemoryUse(memory.used, memory.free)

    def bytes_by_pid(self) -> dict[int, int] | None:
        """The processes that compute on it, as the host numbers them. 0 is an unknown amount."""
        processes = self._ask(pynvml.nvmlDeviceGetComputeRunningProcesses)
        return None if processes is None else {p.pid: p.usedGpuMemory or 0 for p in processes}

    def mig_uuids(self) -> list[str]:
        """Of its MIG instances. CUDA gives a process on one of them that UUID, not the card's."""
        uuids = []
        for number in range(self._ask(pynvml.nvmlDeviceGetMaxMigDeviceCount) or 0):
            with suppress(pynvml.NVMLError, UnicodeDecodeError):  # most places hold no instance
                instance = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(self._handle, number)
                uuids.append(bare_uuid(pynvml.nvmlDeviceGetUUID(instance)))
        return uuids

    def path_to(self, other: Gpu) -> int | None:
        level: int | None = self._ask_of_pair(pynvml.nvmlDeviceGetTopologyCommonAncestor, other)
        return level

    def has_p2p_to(self, other: Gpu, kind: int = P2P_READ) -> bool | None:
        status = self._ask_of_pair(pynvml.nvmlDeviceGetP2PStatus, other, kind)
        if status in (None, pynvml.NVML_P2P_STATUS_UNKNOWN):
            return None
        return bool(status == pynvml.NVML_P2P_STATUS_OK)

    def has_nvlink_to(self, other: Gpu) -> bool | None:
        return self.has_p2p_to(other, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)

    def _card_width(self) -> int | None:
        """NVML's own maximum is the slot's, where that is narrower."""
        with suppress(OSError, ValueError, AttributeError):
            pci = self._ask(pynvml.nvmlDeviceGetPciInfo)
            address = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
            width = int((PCI_DEVICES / address / "max_link_width").read_text())
            return width if 0 < width <= 16 else None  # a virtual machine may show 63 or 255
        return None

    def _ask(self, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(self._handle, *arguments)
        except pynvml.NVMLError as error:
            self.is_lost |= error.value == pynvml.NVML_ERROR_GPU_IS_LOST
        except UnicodeDecodeError:  # a name that is not text
            pass
        return None

    def _ask_of_pair(self, function: Callable[..., Any], other: Gpu, *arguments: int) -> Any:
        with suppress(pynvml.NVMLError):  # which does not say whose fault it is
            return function(self._handle, other._handle, *arguments)
        return None


class Driver(NamedTuple):
    version: str
    gpus: list[Gpu]
    unreachable: list[str]  # a line for each GPU that is counted but cannot be opened


@contextmanager
def open_driver() -> Iterator[Driver]:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        is_absent = error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
        raise NoDriver("no NVIDIA driver was found" if is_absent else _failure(error)) from None
    try:
        yield _survey()
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def bare_uuid(uuid: str) -> str:
    """As torch prints it."""
    return plain_text(uuid).lower().removeprefix("gpu-").removeprefix("mig-")


def describe(driver: Driver, gpus: list[Gpu]) -> HardwareFacts:
    def matrix(ask: Callable[[Gpu, Gpu], object]) -> list[list[Any] | None]:
        return [[None if a is b else ask(a, b) for b in gpus] for a in gpus]

    return {
        "driver": driver.version,
        "gpus": [gpu.describe() for gpu in gpus],
        "paths": matrix(Gpu.path_to),
        "p2p": matrix(Gpu.has_p2p_to),
        "nvlink": matrix(Gpu.has_nvlink_to),
    }


def _survey() -> Driver:
    try:
        count, version = pynvml.nvmlDeviceGetCount(), pynvml.nvmlSystemGetDriverVersion()
    except pynvml.NVMLError as error:
        raise NoDriver(_failure(error)) from None
    driver = Driver(plain_text(version), [], [])
    for index in range(count):
        try:
            driver.gpus.append(Gpu(index))
        except pynvml.NVMLError as error:
            driver.unreachable.append(f"GPU {index} cannot be opened: {plain_text(str(error))}")
    return driver


def _failure(error: Exception) -> str:
    return f"the NVIDIA driver did not answer ({plain_text(str(error)).rstrip('.')})"
