"""What changes for every adapter when the model is not on the CPU."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from specprof.collectors.probe.declare import Absent, Hook, Watch, look_up
from specprof.collectors.probe.device.clock import ONLY_LAUNCHES
from specprof.collectors.probe.device.timing import DeviceTiming
from specprof.collectors.probe.torch_hooks import rank_and_world_size
from specprof.collectors.probe.tracker import MOST_WORDS_A_STEP, Tracker
from specprof.records import ALL_PARTS, Part

HIDDEN_COLLECTIVES = "on a GPU, only tracing the kernels sees them; add --kernels 20"


def start_device_timing(steps: Tracker) -> Iterator[Absent]:
    """Gives what cannot be timed there."""
    if steps.facts.get("rank", 0) is None:
        return  # this process only schedules
    kind, _, index = str(steps.facts["device"]).partition(":")
    if kind != "cuda":  # ROCm builds of torch say "cuda" too
        yield Absent(ALL_PARTS, f"the model runs on {kind}, {ONLY_LAUNCHES}")
        return
    if max(steps.facts.get("ranks") or 1, rank_and_world_size()[1]) > 1:
        yield Absent(Part.COLLECTIVES, HIDDEN_COLLECTIVES)
    if steps.device is None:
        if index.isdecimal():
            steps.gpu_index = int(index)
        steps.device = DeviceTiming(steps)


def graph_hooks(steps: Tracker) -> Iterator[Hook]:
    def count_replay(*_: Any, **__: Any) -> None:
        lane = steps.lane
        if lane.is_open and len(lane.replays) < MOST_WORDS_A_STEP:
            lane.replays.append(lane.phase)

    def see_capture(*_: Any, **__: Any) -> None:
        steps.lane.measured = 0  # or one that lies wholly inside a phase would be timed as that
        if (windows := steps.tap.windows) is not None:
            windows.begin_capture()

    def see_end_of_capture(*_: Any) -> None:
        if (windows := steps.tap.windows) is not None:
            windows.end_capture()

    if graph := look_up(sys.modules.get("torch.cuda"), "CUDAGraph"):
        yield Watch(graph, "replay", count_replay, serves=Part.VERIFY)
        yield Watch(graph, "capture_begin", see_capture, serves=Part.VERIFY)
        yield Watch(graph, "capture_end", after=see_end_of_capture, serves=Part.VERIFY)
