"""The functions that stand in for the server's own. None raises, waits or changes a result."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from time import monotonic_ns
from typing import Any

from specprof.collectors.probe.declare import Collective, Timed, Wait, Watch
from specprof.collectors.probe.tracker import MOST_WORDS_A_STEP, Tracker
from specprof.records import Part

Before = Callable[[tuple[Any, ...], dict[str, Any]], Any]
After = Callable[[Any, Any], object]


def guard(
    original: Callable[..., Any],
    before: Before,
    after: After,
    tracker: Tracker,
    failed: Callable[[Exception], None],
) -> Callable[..., Any]:
    # Dynamo reads this call as True, so a compilation that starts later sees no probe code.
    is_traced = getattr(sys.modules.get("torch.compiler"), "is_dynamo_compiling", bool)

    def hooked_by_specprof(*args: Any, **kwargs: Any) -> Any:
        if is_traced() or not tracker.active:
            return original(*args, **kwargs)
        try:
            carried, healthy = before(args, kwargs), True
        except Exception as error:
            carried, healthy = None, False
            failed(error)
        try:
            result = original(*args, **kwargs)
        except BaseException:
            with suppress(Exception):
                tracker.discard()
            raise
        if healthy and tracker.active:
            try:
                after(result, carried)
            except Exception as error:
                failed(error)
        return result

    return hooked_by_specprof


def callbacks(hook: Watch | Timed | Collective | Wait, tracker: Tracker) -> tuple[Before, After]:
    if isinstance(hook, Watch):
        return _watch(hook)
    if isinstance(hook, Timed):
        return _timed(int(hook.phase), tracker)
    return _collective(hook, tracker)


def _watch(hook: Watch) -> tuple[Before, After]:
    own = hook.before

    def before(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return None if own is None else own(*args, **kwargs)

    return before, hook.after or (lambda result, carried: None)


def _timed(phase: int, tracker: Tracker) -> tuple[Before, After]:
    def after(result: Any, entered: bool) -> None:
        if entered:
            tracker.leave()

    return (lambda args, kwargs: tracker.enter(phase)), after


def _collective(hook: Collective | Wait, tracker: Tracker) -> tuple[Before, After]:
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
