"""Commands and extensions, which work alike for every collector."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from specprof.collectors.attach.bursts import BurstRunner
from specprof.collectors.attach.search import ServerSearch
from specprof.collectors.collector import Extension
from specprof.collectors.discovery.servers import Evidence
from specprof.errors import SpecprofError
from specprof.model.commands import (
    Command,
    CommandStage,
    CommandStatus,
    ContinuousKernels,
    KernelBurst,
)
from specprof.model.facts import Facts
from specprof.session.live.recorder import Recorder
from tests.support.collector import ScriptedCollector

BURST, CONTINUOUS = KernelBurst(5), ContinuousKernels()


@dataclass(frozen=True)
class Other(Command):
    name, is_brief, risks = "other", True, ""


@pytest.mark.parametrize(
    ("first", "stage", "has_run", "may_follow"),
    [
        (BURST, CommandStage.WAITING, False, []),
        (CONTINUOUS, CommandStage.RUNNING, False, []),
        (BURST, CommandStage.DONE, True, [Other()]),
        (BURST, CommandStage.REFUSED, True, [Other()]),
        (BURST, CommandStage.REFUSED, False, [BURST, CONTINUOUS, Other()]),
        (CONTINUOUS, CommandStage.DONE, True, [Other()]),
        (CONTINUOUS, CommandStage.REFUSED, False, [BURST, Other()]),
        (Other(), CommandStage.DONE, True, [BURST, CONTINUOUS, Other()]),
    ],
)
@pytest.mark.parametrize("second", [BURST, CONTINUOUS, Other()], ids=lambda each: each.name)
def test_kernels_are_traced_once_and_one_command_runs_at_a_time(
    first, stage, has_run, may_follow, second
):
    collector = ScriptedCollector(KernelBurst, ContinuousKernels, Other)
    collector.give(first)
    collector.runners[type(first)].tell(stage, "why", has_run)
    before = collector.statuses
    assert collector.can_take(second) == (second in may_follow)
    collector.give(second)
    assert collector.statuses[-1] == (CommandStatus(second) if second in may_follow else before[0])


def test_a_command_without_a_runner_is_refused_with_the_reason():
    collector = ScriptedCollector()
    collector.why_no_runner = "it has no torch"
    assert not collector.can_take(BURST)
    collector.give(BURST)
    (status,) = collector.statuses
    assert (status.stage, status.line) == (
        CommandStage.REFUSED,
        "burst: not measured: it has no torch",
    )


@pytest.mark.parametrize("polls_before", [0, 1])
def test_a_search_passes_a_command_on_whenever_its_server_is_found(polls_before):
    server, found = SimpleNamespace(processes=[]), ScriptedCollector(KernelBurst)
    candidate = SimpleNamespace(key=1, evidence=Evidence.CERTAIN, server=server)
    search = ServerSearch(lambda: [candidate], lambda _: found, why_over=str)
    for _ in range(polls_before):
        search.poll()
    search.give(BURST)
    assert not search.can_take(BURST)
    search.poll()
    found.runners[KernelBurst].tell(CommandStage.RUNNING, "profiling")
    assert [status.line for status in search.statuses] == ["burst: profiling"]


def test_a_search_that_fails_keeps_the_lines_of_any_error_after_its_first(monkeypatch):
    def refuse(server):
        raise SpecprofError("it is denied.\n  Try sudo.")

    monkeypatch.setattr("specprof.collectors.attach.search.PATIENCE_S", -1)
    server = SimpleNamespace(processes=["rank"])
    candidate = SimpleNamespace(key=1, evidence=Evidence.CERTAIN, server=server)
    recorder = Recorder(ServerSearch(lambda: [candidate], refuse, str), [], lambda: True)
    recorder.run()
    told = "it is denied. The process was left running and unhooked.\n  Try sudo"
    assert str(recorder.error) == told


def test_a_ranks_refusal_is_told_and_not_the_others_being_called_off():
    def rank(**outcome):
        idle = dict.fromkeys(("order_burst", "forget_burst"), lambda *_: None)
        return SimpleNamespace(replica=0, burst_outcome=outcome, **idle)

    runner = BurstRunner(has_every_step=lambda: True)
    runner.status = CommandStatus(BURST)
    ranks = {0: rank(problem="it was ended", was_called_off=True), 1: rank(problem="no room")}
    assert runner.poll(ranks, Facts())[1].burst["problem"] == "no room"


def test_an_extension_sees_every_poll_and_the_end_even_of_a_failed_detach():
    seen = []

    class Watching(Extension):
        def after_poll(self, collector, tables):
            seen.append(collector.newest_step)

        def before_detach(self):
            seen.append("before")

        def after_detach(self, collector, tables):
            seen.append("after")

        def take_rows(self):
            return {"gpu_samples": []}

    collector = ScriptedCollector(polls=[{}, {"steps": [np.array([[7]])]}])
    collector.extend(Watching())
    assert [list(collector.poll()) for _ in range(2)] == [[], ["steps", "gpu_samples"]]
    collector._detach = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        collector.detach()
    assert seen == [None, 7, "before", "after"]
