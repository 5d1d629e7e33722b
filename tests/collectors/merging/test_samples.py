"""The nodes' waits for a core, in the merged recording."""

from dataclasses import replace

import pytest

from specprof.analysis.report import analyse
from tests.support.cpu_samples import S, cpu_samples
from tests.support.merging import A, B, merged
from tests.support.nodes import TOY, run_of


def test_each_nodes_waits_are_kept_on_the_merged_clock(tmp_path):
    events, paths = run_of(requests=30, idle_ms=0), []
    for part, waited_ns in ((A, S // 10), (B, S // 2)):
        own = {"rank": part.ranks[0], "waited_ns": waited_ns}
        samples = [
            own | {"step": 80 * n, "at_ns": (1000 + n) * S + part.ahead_ns} for n in (1, 2, 3)
        ]
        paths.append(
            part.write(tmp_path, events, replace(TOY, cpu_problem=""), cpu_samples(*samples))
        )
    recording = merged(*paths)
    at_s = (recording.cpu_samples["at_ns"] / S).tolist()
    assert at_s == pytest.approx([1001, 1001, 1002, 1002, 1003, 1003], abs=0.01)
    cpu = analyse(recording).cpu
    assert (cpu.rank, cpu.waited_share.value) == (1, pytest.approx(0.5, abs=0.01))
