"""The recorder, with sinks that only note their calls."""

import pytest

from specprof.errors import SpecprofError
from specprof.model.state import State
from specprof.session.live.options import RecordOptions
from specprof.session.live.recorder import Recorder
from specprof.session.live.run import LiveRun
from specprof.session.signals import StopRequest
from specprof.session.sinks.base import Ending, Sink
from tests.support.collector import ScriptedCollector


class Noting(Sink):
    def __init__(self, closed, *answers):
        self.ended, self._closed, self._answers = [], closed, iter(answers)

    def take(self, tables, facts, state):
        self.ended.append(facts.ended)
        if isinstance(answer := next(self._answers, None), Exception):
            raise answer
        return answer

    def close(self):
        self._closed.append(self)


def recorded(collector, *sinks):
    recorder = Recorder(collector, sinks, should_stop=lambda: True)
    recorder.run()
    assert collector.is_detached
    return recorder.error


def test_a_sink_can_end_the_run_and_every_sink_hears_why():
    closed, error = [], SpecprofError("make room")
    first, second = Noting(closed, None, Ending("it is full", error)), Noting(closed)
    assert recorded(ScriptedCollector(), first, second) is error
    assert first.ended == second.ended == [None, None, "it is full"]
    assert closed == [second, first]


def test_a_sink_that_fails_leaves_the_server_detached_and_every_sink_closed():
    closed, error = [], OSError()
    assert recorded(ScriptedCollector(), Noting(closed, None, error), Noting(closed)) is error
    assert len(closed) == 2


def test_a_failure_says_that_the_server_is_unharmed_before_it_lists_the_fixes():
    collector = ScriptedCollector(state=State.FAILED)
    collector.cause = "it is denied.\n  Try sudo."
    told = "it is denied. The process was left running and unhooked.\n  Try sudo."
    assert str(recorded(collector)) == told


def test_a_file_that_cannot_be_made_leaves_the_server_detached(path):
    run, collector = LiveRun(RecordOptions(path), analyser=None), ScriptedCollector()
    path.touch()
    with pytest.raises(SpecprofError, match="exists"):
        run.record(collector, StopRequest())
    assert collector.is_detached
