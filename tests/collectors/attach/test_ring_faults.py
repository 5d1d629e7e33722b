"""Whatever a server leaves in the shared memory gives an error, and costs no step before it."""

import itertools
import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import specprof
from specprof.analysis.report import analyse
from specprof.collectors.attach import local
from specprof.collectors.channel.memory import SharedMemory
from specprof.collectors.discovery.servers import Server
from specprof.collectors.inject.payload import Adapter
from specprof.collectors.probe import ring
from specprof.collectors.probe.tracker import Tracker
from specprof.errors import SpecprofError
from specprof.model.state import State
from specprof.recording.stores import FileStore
from specprof.records import TABLES, Phase, StepKind
from specprof.reports.report import as_text
from specprof.session.live.recorder import Recorder
from specprof.session.sinks.recording import RecordingSink
from tests.support.step_records import copies_record, timing_record, words

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="recording needs Linux")
GOOD_STEPS = 5
EXTREMES = [-(2**63), -2, -1, 0, 1, 7, 4097, 2**31, 2**40, 2**62, 2**63 - 1]
junk = st.one_of(st.sampled_from(EXTREMES).map(words), st.binary(min_size=1, max_size=24))
# Two requests that each have 2 of 3 drafts accepted, by each engine's COLUMNS.
COPIES = {
    "vllm": [
        *([1, 4, 2, 4], [1, 3, 2, 3], [1, 0], [1, 2], [3, 3], [3, 3]),
        *([5, 15, 0, 0, 0] * 2, [1, 500, 0], [8, 8], [6, 4]),
    ],
    "sglang": [
        *([1, -1, -1, 4, 0], [], [5, 5], [1, 500, 0], [], [5, 0] * 2),
        *([1, 10, 8, -1, 0, 2, 10, 8, -1, 0], [2, 2], [4, 0]),
    ],
}


def take_steps(tracker, keys):
    for key in keys:
        tracker.begin(key)
        for phase in (Phase.DRAFT, Phase.VERIFY):
            tracker.enter(int(phase))
            tracker.leave()
        tracker.count(key, int(StepKind.DECODE), 1, 4, 10, [1, 10, 0, 3, 3, 2, 3])
    tracker.idle()


@contextmanager
def server_with_good_steps(core):
    """Gives the probe's end of a real ring, and an attachment at the other."""
    with tempfile.TemporaryFile() as memory:
        memory.truncate(ring.RING_OFFSET + 2 * ring.RESERVED_BYTES)
        ours = SharedMemory(psutil.Process(), os.dup(memory.fileno()))
        with mock.patch.object(local, "put_probe_in", return_value=ours):
            attachment = local.LocalCollector(Server("toy", [psutil.Process()]), Adapter(""))
        attachment._channels[0].has_hooks = lambda: False  # no probe is there to be waited for
        shared = ring.Ring(memory.fileno())
        tracker = Tracker(shared, core)
        tracker.describe(method="toy", draft_depth=3, device="cpu", rank=0, ranks=1)
        shared.words[ring.STATE] = ring.HOOKED
        take_steps(tracker, range(GOOD_STEPS))
        yield shared, tracker, attachment
        tracker.stamper.close()
        shared.close()


def record_and_report(attachment):
    """Returns the number of steps in the file, and the error's text."""
    with tempfile.TemporaryDirectory() as folder:
        recorder = Recorder(
            attachment,
            [RecordingSink(FileStore(Path(folder, "run"), reserves_space=True))],
            lambda: True,
        )
        recorder.run()
        assert isinstance(recorder.error, SpecprofError | None), repr(recorder.error)
        recording = specprof.load(Path(folder, "run"))
        assert as_text(analyse(recording))
        # A step that was left out can leave a gap, which a reader warns of.
        assert not recording.damaged or "numbers are impossible" in str(recorder.error)
    assert (recording.steps["accepted"] == 2).sum() >= GOOD_STEPS
    return len(recording.steps), str(recorder.error)


@pytest.mark.slow
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_no_damage_to_later_records_gives_a_traceback_or_costs_the_earlier(core, data):
    with server_with_good_steps(core) as (shared, tracker, attachment):
        first = shared.words[ring.WRITTEN]
        take_steps(tracker, [GOOD_STEPS])
        places = st.integers(0, (shared.words[ring.WRITTEN] - first) // 8)
        for word, text in data.draw(st.lists(st.tuples(places, junk), min_size=1, max_size=3)):
            at = ring.RING_OFFSET + first + 8 * word
            shared._memory[at : at + len(text)] = text
        record_and_report(attachment)


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (9, b"{}"),
        (ring.FACTS, b"[" * 5000),
        (ring.FACTS, b"\xff"),
        (ring.COUNTS, b""),
        (ring.COUNTS, bytes(75)),
        (ring.TIMING, b"\xff" * 96),
        (ring.TIMING, b"\xff" * 112),
        (ring.COPIES, bytes(112)),
    ],
    ids=["kind", "deep", "not text", "empty", "ragged", "short", "header", "no engine"],
)
def test_a_bad_record_ends_the_recording_where_it_is(core, kind, body):
    with server_with_good_steps(core) as (shared, tracker, attachment):
        shared.write(kind, body)
        take_steps(tracker, [GOOD_STEPS])
        steps, error = record_and_report(attachment)
    assert (steps, "sent garbage" in error) == (GOOD_STEPS, True)


def test_a_result_from_before_all_time_leaves_no_gap_among_the_good_steps(core):
    with server_with_good_steps(core) as (shared, _, attachment):
        shared.write(ring.COUNTS, words(GOOD_STEPS) + words(-(2**63)) + bytes(48))
        shared.write(ring.TIMING, b"\xff" * 112)
        assert record_and_report(attachment)[0] == GOOD_STEPS


def state_after(core, engine, copies, timing):
    """The good steps must have been kept, whatever these two records hold."""
    with server_with_good_steps(core) as (shared, tracker, attachment):
        tracker.describe(counted_by=engine)
        shared.write(ring.COPIES, copies)
        shared.write(ring.TIMING, timing)
        accepted = [
            row[TABLES["steps"].index("accepted")]
            for tables in (attachment.poll(), attachment.detach())
            for rows in tables.get("steps", ())
            for row in rows
        ]
    assert accepted.count(2) >= GOOD_STEPS
    assert attachment.state is not State.FAILED or "sent garbage" in attachment.cause
    return attachment.state, sum(accepted)


def spoiled(record):
    for at, number in itertools.product(range(0, len(record), 8), EXTREMES):
        yield record[:at] + words(number) + record[at + 8 :]
    for length in range(0, len(record), 4):
        yield record[:length]


@pytest.mark.lengthy
@pytest.mark.parametrize("core", ["C"], indirect=True)
@pytest.mark.parametrize(("engine", "gaps_ms"), [("vllm", [0, 2, 0.5, 20]), ("sglang", None)])
def test_any_bad_word_in_copies_or_times_is_at_worst_garbage(core, engine, gaps_ms):
    copies, timing = copies_record(7, COPIES[engine]), timing_record(gaps_ms=gaps_ms, key=7)
    state, accepted = state_after(core, engine, copies, timing)
    assert (state is State.FAILED, accepted) == (False, 2 * GOOD_STEPS + 4)
    for each in spoiled(copies):
        state_after(core, engine, each, timing)
    for each in spoiled(timing):
        state_after(core, engine, copies, each)


@pytest.mark.parametrize("row", [(3, 3, -2, 1), (2**40, 3, 2, 3), (3, 3, 2, 2**40)])
def test_counts_that_no_step_can_have_are_not_recorded(core, row):
    with server_with_good_steps(core) as (_, tracker, attachment):
        tracker.count(GOOD_STEPS, int(StepKind.DECODE), 1, 4, 10, [1, 10, 0, *row])
        steps, error = record_and_report(attachment)
    assert (steps, "sent garbage" in error) == (GOOD_STEPS, True)


@pytest.mark.parametrize("byte", [b"\x7f", b"\x80"], ids=["late", "early"])
def test_a_time_that_no_clock_can_show_is_not_recorded(core, byte):
    with server_with_good_steps(core) as (shared, tracker, attachment):
        result_time_at = ring.RING_OFFSET + shared.words[ring.WRITTEN] + ring.FRAME.size + 8
        tracker.count(GOOD_STEPS, int(StepKind.DECODE), 1, 4, 10, [1, 10, 0, 3, 3, 2, 3])
        shared._memory[result_time_at : result_time_at + 8] = byte * 8
        steps, error = record_and_report(attachment)
    assert (steps, "sent garbage" in error) == (GOOD_STEPS, True)


@pytest.mark.parametrize("word", [ring.WRITTEN, ring.READ, ring.STATE])
def test_a_bad_header_ends_the_recording(core, word):
    with server_with_good_steps(core) as (shared, _, attachment):
        assert sum(map(len, attachment.poll()["steps"])) == GOOD_STEPS
        shared.words[word] = 2**63
        attachment.poll()
        attachment.detach()
    assert attachment.state is State.FAILED
    assert "sent garbage" in attachment.cause
