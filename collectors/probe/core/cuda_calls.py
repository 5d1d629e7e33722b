"""What the core needs of torch to time phases on a GPU, and its limits there."""

from collections.abc import Callable
from typing import Any, NamedTuple

MOST_MARKS_A_STEP = 512
MOST_STEPS_UNREAD = 64  # engines launch a step or two ahead; more means that the device hangs


class CudaCalls(NamedTuple):
    is_capturing: Callable[[], bool]
    stream_handle: Callable[[], Any]  # of the current stream
    stream_with: Callable[[Any], Any]  # that handle
    new_event: Callable[[], Any]
    record: Callable[[Any, Any], object]  # an event, on a stream
    query: Callable[[Any], bool]
    elapsed_ms: Callable[[Any, Any], float]


CUDA_CALL_FIELDS = CudaCalls._fields
