"""Setting the core to time phases on a GPU. If CUDA events fail, steps go on without phases."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache, partial

from specprof.collectors.probe.core.cuda_calls import CudaCalls
from specprof.collectors.probe.core.stamper import Stamper
from specprof.collectors.probe.declare import look_up
from specprof.collectors.probe.interruptions import is_interruption
from specprof.collectors.probe.tap.orders import TapOrders
from specprof.records import ALL_PARTS

ONLY_LAUNCHES = "where a host timer would see only the launch of the work"
MOST_STREAMS = 256


class DeviceTiming:
    def __init__(
        self, stamper: Stamper, tap: TapOrders, notice: Callable[[str, int], None]
    ) -> None:
        self._stamper, self._tap, self._notice = stamper, tap, notice
        self._cuda: CudaCalls | None = None
        self.has_looked = False
        stamper.is_on_gpu = True

    @property
    def is_timing(self) -> bool:
        return self._cuda is not None

    def start(self, named_gpu: int | None, on_found: Callable[[int, str], None]) -> None:
        """On the model's thread. `on_found` is given the GPU's index and UUID."""
        found = _find_gpu(named_gpu)
        if isinstance(found, str):
            self._notice(found, ALL_PARTS)
        else:
            self._cuda = _cuda_calls(found)
            self.start_afresh()
            properties = sys.modules["torch.cuda"].get_device_properties(found)
            on_found(found, str(getattr(properties, "uuid", "")))
        self.has_looked = True

    def start_afresh(self) -> None:
        """An exception can leave an event both free and in use. Unread steps lose their times."""
        self._stamper.use_events(self._cuda)

    def fail(self, error: BaseException) -> None:
        if not isinstance(error, Exception) or is_interruption(error):
            raise error
        self._cuda, self.has_looked = None, True
        self.start_afresh()
        self._notice(f"CUDA events failed ({type(error).__name__})", ALL_PARTS)
        if (windows := self._tap.windows) is not None:
            windows.stop("CUDA events failed")


def _find_gpu(named_index: int | None) -> int | str:
    """The GPU that the model runs on, or why that is unknown. The current one is the thread's."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return f"the model runs on cuda without torch, {ONLY_LAUNCHES}"
    if named_index is not None:
        return named_index
    current: int = cuda.current_device()
    held_bytes = [cuda.memory_reserved(index) for index in range(cuda.device_count())]
    if held_bytes[current] < max(held_bytes):
        return f"the model is not on the thread's current GPU, {ONLY_LAUNCHES}"
    return current


def _cuda_calls(gpu_index: int) -> CudaCalls:
    """torch's own C functions. The Python around them in `torch.cuda` takes longer than they do."""
    cuda, inner = sys.modules["torch.cuda"], look_up(sys.modules.get("torch"), "_C")
    event = look_up(inner, "_CudaEventBase") or cuda.Event
    is_capturing = look_up(inner, "_cuda_isCurrentStreamCapturing")
    stream_handle = look_up(inner, "_cuda_getCurrentRawStream")
    return CudaCalls(
        is_capturing=is_capturing or cuda.is_current_stream_capturing,
        stream_handle=partial(stream_handle or cuda.current_stream, gpu_index),
        stream_with=lru_cache(MOST_STREAMS)(lambda _: cuda.current_stream(gpu_index)),
        new_event=partial(cuda.Event, enable_timing=True),
        record=event.record,
        query=event.query,
        elapsed_ms=event.elapsed_time,
    )
