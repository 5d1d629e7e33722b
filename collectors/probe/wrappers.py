"""The functions that stand in for the server's own. None waits or changes a result.

A wrapper is a Python function, so that Dynamo can trace through it. Its bracket does the work.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from time import monotonic_ns
from typing import Any

from specprof.collectors.probe.core.lane import HOST
from specprof.collectors.probe.core.reach import WHOLE_CALL
from specprof.collectors.probe.declare import Collective, Timed, Wait, Watch
from specprof.collectors.probe.interruptions import is_interruption
from specprof.collectors.probe.step_records import MOST_WORDS_A_STEP
from specprof.collectors.probe.tracker import Tracker
from specprof.records import Part

Function = Callable[..., Any]
# Deals with an exception if it is a failure of the hook's, and says whether it was.
Absorbs = Callable[[BaseException], bool]


class Recovery:
    """A bracket's `Mishaps`."""

    def __init__(self, tracker: Tracker, absorbs: Absorbs) -> None:
        self._tracker, self._absorbs = tracker, absorbs

    def absorbs(self, error: BaseException) -> bool:
        if self._absorbs(error):
            return True
        _clean_up(self._tracker.recover)
        return False

    def drop_step(self) -> None:
        _clean_up(self._tracker.discard)


def guard(
    original: Function, hook: Watch | Timed | Collective | Wait, tracker: Tracker, absorbs: Absorbs
) -> Function:
    # Dynamo reads this call as True, so a compilation that starts later sees no probe code.
    is_traced = getattr(sys.modules.get("torch.compiler"), "is_dynamo_compiling", bool)
    recovery, work = Recovery(tracker, absorbs), _work_of(hook, tracker)
    bracket = tracker.core.bracket(tracker.stamper, recovery, original, *work)

    def hooked_by_specprof(*args: Any, **kwargs: Any) -> Any:
        if is_traced():
            return original(*args, **kwargs)
        return bracket.call(args, kwargs)

    return hooked_by_specprof


def _work_of(
    hook: Watch | Timed | Collective | Wait, tracker: Tracker
) -> tuple[int, Function | None, Function | None, int]:
    if isinstance(hook, Timed):
        return int(hook.phase), None, None, hook.reach
    if isinstance(hook, Watch):
        return HOST, hook.before, hook.after, WHOLE_CALL
    return HOST, *_collective(hook, tracker), WHOLE_CALL


def _clean_up(action: Callable[[], None]) -> None:
    try:
        action()
    except Exception as error:
        if is_interruption(error):
            raise


def _collective(hook: Collective | Wait, tracker: Tracker) -> tuple[Function, Function]:
    lanes = tracker.lanes
    op, read = (int(hook.op), hook.read) if isinstance(hook, Collective) else (0, None)

    def before(*args: Any, **kwargs: Any) -> Any:
        lane = lanes.lane
        if lane.in_collective or not lane.is_open:
            return None
        if len(lane.collectives) > MOST_WORDS_A_STEP:
            lane.measured &= ~Part.COLLECTIVES
            return None
        if read is not None:
            group, group_size, size_bytes, is_async = read(args, kwargs)
            if group_size < 2:
                return None
            call: tuple[int, ...] = (op, group, group_size, size_bytes, 0)
            if is_async:
                lane.unawaited.append((op, group, group_size, size_bytes, 1))
        elif lane.unawaited:
            call = lane.unawaited.pop(0)
        else:
            return None
        lane.in_collective = True
        return lane, call, monotonic_ns()

    def after(result: Any, carried: Any) -> None:
        if carried is not None:
            now = monotonic_ns()
            lane, call, start_ns = carried
            if lane.in_collective:  # unless the step was discarded meanwhile
                lane.in_collective = False
                lane.collectives.extend(call + (lane.phase, start_ns, now - start_ns))  # noqa: RUF005

    return before, after
