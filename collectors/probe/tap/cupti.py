"""The server's own CUPTI, with the tap as its client. Only a flush may wait for the GPU.

CUPTI is never finalized: that can deadlock, and later profiles would record nothing.
"""

from __future__ import annotations

from contextlib import suppress
from ctypes import byref, c_size_t, c_uint32, c_void_p, sizeof
from typing import Any

from specprof.collectors.probe.libraries import loaded_library
from specprof.collectors.probe.tap.library import Tap, TapError

# 13.0 Update 1 mended a deadlock in switching kernel records off, and a crash in flushing.
OLDEST_VERSION = 130001
NEWEST_MAJOR = 13  # whose records the tap has been checked against
ALREADY_SUBSCRIBED = 39
KERNELS, COPIES, FILLS = 10, 1, 2  # kinds of record. Tracing a graph's kernels alone leaks memory
POOL_LIMIT = 2  # the attribute for the number of buffers that CUPTI may put on the GPU
POOL_BUFFERS, DEFAULT_POOL_BUFFERS = 8, 250  # of about 3 MB
DRIVER, RUNTIME = 1, 2
# The calls that put work on a stream, by domain. Each has a twin for per-thread streams.
LAUNCHES = {
    DRIVER: {
        "cuLaunchKernel": (307, 442),
        "cuLaunchKernelEx": (652, 653),
        "cuLaunchCooperativeKernel": (477, 478),
        "cuGraphLaunch": (514, 515),
    },
    RUNTIME: {
        "cudaLaunchKernel": (211, 214),
        "__cudaLaunchKernel": (505, 506),
        "cudaLaunchKernelExC": (430, 431),
        "cudaLaunchCooperativeKernel": (269, 270),
        "cudaGraphLaunch": (311, 312),
        "cudaMemcpyAsync": (41, 225),
        "cudaMemsetAsync": (51, 235),
    },
}
USE_A_BURST = "use --kernels 20"
TAKEN = (
    "another profiler holds CUPTI in the server. torch's keeps it after one use, as in a burst, "
    f"until the server restarts; {USE_A_BURST}"
)


class Cupti:
    def __init__(self, tap: Tap, torch: Any, kinds: tuple[int, ...] = (KERNELS, COPIES, FILLS)):
        if getattr(torch.version, "hip", None):
            raise TapError("it needs NVIDIA's CUPTI, and the server runs on ROCm")
        major = str(torch.version.cuda).partition(".")[0]
        library = loaded_library(f"libcupti.so.{major}")
        if library is None:
            raise TapError(f"the server's torch has not loaded libcupti.so.{major}")
        self._tap, self._library, self._kinds = tap, library, kinds
        self._subscriber = c_void_p()
        self._own_pool_buffers = DEFAULT_POOL_BUFFERS
        self.next_record = library.cuptiActivityGetNextRecord
        self._call("cuptiGetVersion", byref(version := c_uint32()))
        self.version = version.value
        if self.version < OLDEST_VERSION:
            raise TapError(
                f"the server's CUPTI (API version {self.version}) is older than CUDA 13.0 "
                f"Update 1, and can deadlock when tracing is switched off; {USE_A_BURST}"
            )
        if self.version // 10000 > NEWEST_MAJOR:
            raise TapError(
                f"the server's CUPTI (API version {self.version}) is newer than this specprof "
                f"can read; update specprof, or {USE_A_BURST}"
            )

    def subscribe(self) -> None:
        """Nothing of another profiler's is touched unless this succeeds."""
        code = self._tap.code
        # Straight into place, or a signal's exception could leave a subscription unknown.
        try:
            self._call("cuptiSubscribe", byref(self._subscriber), code.tap_on_launch, None)
        except TapError:
            self._subscriber = c_void_p()
            raise
        limit = c_size_t()
        if not self._library.cuptiActivityGetAttribute(POOL_LIMIT, _size_of(limit), byref(limit)):
            self._own_pool_buffers = limit.value
        self._limit_pool(POOL_BUFFERS)  # which caps any leak
        callbacks = (code.tap_on_buffer_wanted, code.tap_on_buffer_filled)
        self._call("cuptiActivityRegisterCallbacks", *callbacks)
        self._take_dropped_count()  # of an earlier client

    def switch_on(self) -> None:
        self._tap.begin_window()
        for arguments in self._callbacks():
            self._call("cuptiEnableCallback", 1, *arguments)
        for kind in self._kinds:
            self._call("cuptiActivityEnable", kind)

    def switch_off(self) -> None:
        """One that fails must not leave the rest on."""
        failures = [self._library.cuptiActivityDisable(kind) for kind in self._kinds]
        failures += [self._library.cuptiEnableCallback(0, *each) for each in self._callbacks()]
        if any(failures):
            raise TapError(f"CUPTI could not switch tracing off (error {max(failures)})")

    def flush(self) -> int:
        """Take the buffers whose kernels have all ended. Gives the records lost since last time."""
        self._call("cuptiActivityFlushAll", 0)
        return self._take_dropped_count()

    def leave(self, may_flush: bool = True) -> None:
        """Undo `subscribe`, as far as it got."""
        if self._subscriber:
            with suppress(TapError):
                self.switch_off()
            if may_flush and self._tap.buffers_with_cupti():
                self._library.cuptiActivityFlushAll(0)
            with suppress(TapError):
                self._limit_pool(self._own_pool_buffers)
            subscriber, self._subscriber = self._subscriber, c_void_p()
            self._library.cuptiUnsubscribe(subscriber)

    def _take_dropped_count(self) -> int:
        self._call("cuptiActivityGetNumDroppedRecords", None, 0, byref(dropped := c_size_t()))
        return dropped.value

    def _callbacks(self) -> list[tuple[c_void_p, int, int]]:
        return [
            (self._subscriber, domain, number)
            for domain, calls in LAUNCHES.items()
            for twins in calls.values()
            for number in twins
        ]

    def _limit_pool(self, buffers: int) -> None:
        limit = c_size_t(buffers)
        self._call("cuptiActivitySetAttribute", POOL_LIMIT, _size_of(limit), byref(limit))

    def _call(self, name: str, *arguments: object) -> None:
        status = getattr(self._library, name)(*arguments)
        if status == ALREADY_SUBSCRIBED:
            raise TapError(TAKEN)
        if status:
            raise TapError(f"CUPTI's {name} failed with error {status}")


def _size_of(value: c_size_t) -> Any:
    return byref(c_size_t(sizeof(value)))
