"""Naming the rank and node that others wait for, in every view."""

from dataclasses import replace

import pytest

import specprof
from specprof.analysis.measure.parallel.link_use import RankTime
from specprof.analysis.measure.parallel.ranks import late_ranks
from specprof.analysis.report import analyse
from specprof.model.facts import Facts, Node
from specprof.model.figure import measured
from specprof.model.state import State
from specprof.reports.report import as_markdown
from specprof.tui.tabbed_view import conditions
from tests.support.recordings import Step, write_recording

NODES = [Node("a", [0], clock_from="round trips"), Node("*b*", [1], clock_from="round trips")]


@pytest.mark.parametrize(
    ("waits_ms", "late"),
    [
        ([9, 0.1], [1]),
        ([5, 4], []),
        ([9, 9, 0.3, 9.2], [2]),
        ([9, 8, 0.1, 0.5], [2, 3]),
        ([9, 0.1, 0.1, 0.1], []),  # one is early, which makes nobody late
        ([3], []),
    ],
)
def test_only_ranks_that_stand_out_are_late(waits_ms, late):
    times = [RankTime(rank, measured(1), measured(ms)) for rank, ms in enumerate(waits_ms)]
    assert sorted(each.rank for each in late_ranks(times)) == late


def test_the_report_names_the_rank_and_its_node(report_of, recorded):
    report = report_of([Step(wait_ms=5)] * 30, nodes=NODES)
    late = {"ranks": [1], "nodes": ["*b*"], "replica": 0, "wait_ms": 10, "is_upper_bound": False}
    assert report["waited_for"] == [late]
    assert [(r["node"], r["wait_ms"]) for r in report["by_rank"]] == [("a", 10), ("*b*", 0)]
    assert "The others wait for rank 1 on *b*." in report["verdict"]["summary"]
    assert "rank 1 on *b*: the others wait 10.00 ms longer a step" in report["text"]
    markdown = as_markdown(analyse(recorded([Step(wait_ms=5)] * 30, nodes=NODES)))
    assert r"waited for: rank 1 on \*b\*" in markdown


def test_a_wait_that_hardly_matters_names_nobody(report_of):
    report = report_of([Step(wait_ms=0.1)] * 30)
    assert (report["waited_for"], report["nodes"], report["by_replica"]) == ([], None, None)
    assert "waited for" not in report["text"]


def test_the_dashboard_shows_a_lost_node_on_every_tab(path):
    nodes = [NODES[0], replace(NODES[1], lost="its collector died", lost_at_step=7)]
    report = analyse(specprof.load(write_recording(path, [Step()] * 30, nodes=nodes)))
    assert conditions(State.RECORDING, report, False) == [
        "*b* was lost at step 7: its collector died. "
        "Later steps lack rank 1, so their transfer is an upper bound."
    ]


def test_after_a_node_is_lost_the_wait_is_not_said_to_be_of_the_last_steps(report_of):
    nodes = [NODES[0], replace(NODES[1], lost="its collector died", lost_at_step=30)]
    text = report_of([Step(wait_ms=5)] * 30, nodes=nodes)["text"]
    assert "longer a step, over 30 steps" in " ".join(text.split())


def test_a_files_nodes_are_checked():
    node = {"name": "a\x1b", "ranks": [1, "2", -3, True], "lost": 4, "clock_offset_ns": 1e3, "x": 1}
    assert Facts().updated({"nodes": [node, 5]}).nodes == [Node("a ", [1])]
