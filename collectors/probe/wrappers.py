"""The functions that stand in for the server's own. None waits or changes a result.

The only exceptions that leave them are the server's: the original's, and its signal handlers'.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from time import monotonic_ns
from typing import Any

from specprof.collectors.probe.declare import Collective, Timed, Wait, Watch
from specprof.collectors.probe.interruptions import is_interruption
from specprof.collectors.probe.tracker import MOST_WORDS_A_STEP, Tracker
from specprof.records import Part

Function = Callable[..., Any]
Failed = Callable[[Exception], None]


def guard(
    original: Function, hook: Watch | Timed | Collective | Wait, tracker: Tracker, failed: Failed
) -> Function:
    # Dynamo reads this call as True, so a compilation that starts later sees no probe code.
    is_traced = getattr(sys.modules.get("torch.compiler"), "is_dynamo_compiling", bool)
    # One wrapper has a branch for each kind, since a call costs many times what a branch does.
    phase = int(hook.phase) if isinstance(hook, Timed) else None
    watch, after = (hook.before, hook.after) if isinstance(hook, Watch) else (None, None)
    start_call = None
    if not isinstance(hook, (Watch, Timed)):
        start_call, after = _collective(hook, tracker)

    def absorbs(error: BaseException) -> bool:
        if isinstance(error, Exception) and not is_interruption(error):
            failed(error)
            return True
        _clean_up(tracker.recover)
        return False

    # Each `except` first marks the step, since a signal may also interrupt what follows.
    def hooked_by_specprof(*args: Any, **kwargs: Any) -> Any:
        if is_traced() or not tracker.active:
            return original(*args, **kwargs)
        carried, healthy = None, True
        try:
            if phase is not None:
                carried = tracker.enter(phase)
            elif start_call is not None:
                carried = start_call(args, kwargs)
            elif watch is not None:
                carried = watch(*args, **kwargs)
        except BaseException as error:
            tracker.lanes.lane.is_torn, healthy = True, False
            if not absorbs(error):
                raise
        try:
            result = original(*args, **kwargs)
        except BaseException:
            tracker.lanes.lane.is_torn = True
            _clean_up(tracker.discard)
            raise
        if healthy and tracker.active:
            try:
                if after is not None:
                    after(result, carried)
                elif phase is not None and carried:
                    tracker.leave()
            except BaseException as error:
                tracker.lanes.lane.is_torn = True
                if not absorbs(error):
                    raise
        return result

    return hooked_by_specprof


def _clean_up(action: Callable[[], None]) -> None:
    try:
        action()
    except Exception as error:
        if is_interruption(error):
            raise


def _collective(hook: Collective | Wait, tracker: Tracker) -> tuple[Function, Function]:
    lanes = tracker.lanes
    op, read = (int(hook.op), hook.read) if isinstance(hook, Collective) else (0, None)

    def before(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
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
                lane.collectives += call + (lane.phase, start_ns, now - start_ns)  # noqa: RUF005

    return before, after
