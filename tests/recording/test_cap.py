"""A recording with a size cap, in a file or in memory."""

import io
import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import specprof
from specprof.analysis.report import analyse
from specprof.collectors.windows import Window, window_tables
from specprof.model.facts import Facts
from specprof.recording.reader import Recording
from specprof.recording.stores import FileStore, MemoryStore
from specprof.recording.stream import Stream
from specprof.recording.writer import SINGLE_TRACE_TABLES, Writer
from specprof.records import TABLES, TRACE_TABLES
from specprof.reports.chrome_trace.export import write_trace
from specprof.reports.json_report import as_json
from tests.support import gpu_recordings
from tests.support.recordings import Step, write_recording
from tests.support.traces import Model

pytestmark = pytest.mark.lengthy
MAX_BYTES = 300_000
FACTS = Facts(engine="toy", method="ngram", ranks=1)


@pytest.fixture(params=["file", "memory"])
def writer(request, path):
    if request.param == "file":
        yield Writer(FileStore(path, max_bytes=MAX_BYTES))
        assert path.stat().st_size <= MAX_BYTES
    else:
        yield Writer(store := MemoryStore(path, MAX_BYTES))
        assert store.snapshot().size_bytes <= MAX_BYTES
        assert not list(path.parent.iterdir())


def noisy_steps(first, count):
    """Rows that do not compress."""
    rows = np.zeros((count, len(TABLES["steps"])), np.int64)
    rows[:, 0] = np.arange(first, first + count)
    rows[:, TABLES["steps"].index("result_ns")] = np.random.default_rng(first).integers(
        0, 2**60, count
    )
    return {"steps": [rows]}


def test_the_newest_steps_stay_whole_and_the_report_says_what_went(writer, path):
    steps = [Step(accepted=0)] * 500 + [Step(accepted=2)] * 1000
    write_recording(path, steps, block_steps=3, writer=writer)
    recording = Recording(writer.store)
    first = recording.facts.trimmed_steps
    assert 500 < first < 1400
    for frame in (recording.steps, recording.step_times, recording.requests, recording.spans):
        assert frame["step"].unique().tolist() == list(range(first, 1500))

    report = as_json(analyse(recording))
    assert (report["trimmed_steps"], report["steps"]) == (first, 1500 - first)
    assert (report["damaged"], report["lost_steps"], report["tokens_per_step"]) == (False, 0, 3)
    assert report["notices"] == [f"The oldest {first:,} steps were left out to stay under 0.3 MB."]
    assert len(Recording(writer.store, last_steps=10_000).steps) == 1500 - first

    with closing(Stream(writer.store)) as stream:
        write_trace(recording, file := io.StringIO(), every_step=stream)
    events = json.loads(file.getvalue())["traceEvents"]
    assert (
        min(event["args"]["step"] for event in events if "step" in event.get("args", ())) == first
    )


def test_under_the_cap_nothing_goes(writer, path):
    write_recording(path, [Step()] * 50, writer=writer)
    recording = Recording(writer.store)
    assert (len(recording.steps), recording.facts.notices) == (50, [])


def test_a_burst_still_gives_its_estimate_when_its_steps_have_gone(writer, path, monkeypatch):
    monkeypatch.setattr(gpu_recordings, "Writer", lambda _: writer)
    close, writer.close = writer.close, lambda: None
    steps = [gpu_recordings.GpuStep()] * 60
    gpu_recordings.write_gpu_recording(path, steps, Model(gemm_us=2000), ranks=2)
    start = Recording(writer.store)
    assert len(start.kernels)
    with closing(Stream(writer.store)) as stream:
        blocks = {
            name: next(stream.batches(name, range(30, 60))) for name in ("steps", "step_times")
        }
    for shift in range(30, 30_000, 30):
        moved = {name: rows | {"step": rows["step"] + shift} for name, rows in blocks.items()}
        writer.append({n: [np.array([*rows.values()]).T] for n, rows in moved.items()}, start.facts)
    close()

    recording = Recording(writer.store)
    report = analyse(recording)
    assert recording.facts.trimmed_steps > 60
    assert recording.kernels.empty
    assert (report.damaged, report.burst.steps) == (False, 5)
    assert report.budget.parts_ms["transfer"].value == pytest.approx(16)


def append_traced_steps(writer, first, count, calls_a_step=50):
    """As continuous kernels do."""
    tables = noisy_steps(first, count)
    for name in TRACE_TABLES:
        steps = np.arange(first, first + count)
        steps = steps.repeat(calls_a_step if name in SINGLE_TRACE_TABLES else 1)
        rows = np.zeros((len(steps), len(TABLES[name])), np.int64)
        rows[:, 0], rows[:, -1] = steps, np.random.default_rng(first).integers(0, 9999, len(steps))
        tables[name] = [rows]
    writer.append(tables, replace(FACTS, continuous={"steps": first + count}))


def test_continuous_kernels_go_with_their_steps(writer):
    for first in range(0, 20_000, 100):
        append_traced_steps(writer, first, 100)
    writer.close()
    recording = Recording(writer.store)
    kept = list(range(recording.facts.trimmed_steps, 20_000))
    assert 1000 < len(kept) < 19_000
    for frame in (recording.traced_sums, recording.kernel_sums, recording.traced_steps):
        assert frame["step"].tolist() == kept
    assert recording.traced_calls["step"].max() == 19_999
    assert Recording(writer.store, last_steps=30).kernel_totals["step"].tolist() == kept[-30:]


def test_without_a_cap_only_the_latest_single_kernels_stay_and_each_step_whole(path, monkeypatch):
    monkeypatch.setattr("specprof.recording.writer.KEPT_CONTINUOUS_ROWS", 70_000)
    with closing(Writer(path)) as writer:
        for first in range(0, 6000, 2000):  # each takes two blocks, which cut a step in two
            append_traced_steps(writer, first, 2000)
    recording = specprof.load(path)
    assert len(recording.traced_sums) == 6000
    assert 70_000 <= len(recording.kernels) < 140_000
    assert set(recording.traced_calls["step"].value_counts()) == {50}


def test_a_burst_too_large_for_the_cap_keeps_its_sums(writer):
    sizes = {"kernels": MAX_BYTES // 10, "kernel_sums": 1}
    burst = {name: [np.zeros((rows, len(TABLES[name])), np.int64)] for name, rows in sizes.items()}
    writer.append(noisy_steps(0, 10) | burst, FACTS)
    writer.close()
    recording = Recording(writer.store)
    assert (len(recording.kernels), len(recording.kernel_sums)) == (0, 1)
    assert "single kernels were left out" in recording.facts.notices[0]


def test_old_windows_go_too(writer):
    facts = replace(FACTS, source="url")
    for number in range(2500):
        counts = {"request_steps": 10, "drafts": 10, "accepted": 20 * (number >= 100)}
        window = Window(at_ns=number * 1e9, by_position=(1, 1), **counts)
        writer.append(window_tables([window], number), facts)
    writer.close()
    recording = Recording(writer.store)
    first = recording.facts.trimmed_windows
    for frame in (recording.windows, recording.window_positions):
        assert frame["window"].unique().tolist() == list(range(first, 2500))
    report = as_json(analyse(recording))
    assert (report["tokens_per_step"], report["trimmed_steps"]) == (3, 0)
    assert f"oldest {first:,} windows" in report["notices"][0]


def test_it_shrinks_again_after_one_commit_that_was_over_the_cap(writer):
    writer.append(noisy_steps(0, 60_000), FACTS)
    assert len(Recording(writer.store).steps) == 60_000
    writer.append(noisy_steps(60_000, 10), FACTS)
    writer.close()
    assert len(Recording(writer.store).steps) == 10


def test_a_reader_keeps_its_view_while_steps_go(writer):
    writer.append(noisy_steps(0, 1000), FACTS)
    with closing(Stream(writer.store)) as stream:
        for first in range(1000, 60_000, 1000):
            writer.append(noisy_steps(first, 1000), FACTS)
        assert sum(len(batch["step"]) for batch in stream.batches("steps")) == 1000
    writer.close()
    assert Recording(writer.store).facts.trimmed_steps > 1000


def test_a_commit_that_fails_drops_nothing(path, monkeypatch):
    writer, first = Writer(FileStore(path, max_bytes=MAX_BYTES)), 9000
    writer.append(noisy_steps(0, first), FACTS)
    with monkeypatch.context() as patch:
        patch.setattr(FileStore, "_shrink_to", lambda store, _: store.newest_step("no_such_table"))
        with pytest.raises(specprof.SpecprofError, match="What was written before is kept"):
            writer.append(noisy_steps(first, 15_000), FACTS)
    writer.append(noisy_steps(first, 1), replace(FACTS, ended="stopped"))
    writer.close()
    recording = specprof.load(path)
    assert (len(recording.steps), recording.facts.trimmed_steps) == (first + 1, 0)


def test_steps_after_a_bad_page_are_still_read(path):
    writer = Writer(FileStore(path, max_bytes=MAX_BYTES))
    for first in range(0, 60_000, 200):
        writer.append(noisy_steps(first, 200), FACTS)
    writer.close()
    with closing(sqlite3.connect(path)) as db:
        (block,) = db.execute("SELECT data FROM steps WHERE last_step = 55199").fetchone()
    data = bytearray(path.read_bytes())
    page_at = data.index(block) // 4096 * 4096
    data[page_at : page_at + 4096] = bytes(4096)
    path.write_bytes(data)
    recording = specprof.load(path)
    assert (recording.damaged, recording.steps["step"].max()) == (True, 59_999)
    assert 0 < recording.unreadable_steps <= 600


def test_a_recording_in_memory_hides_no_file_at_its_path(path):
    write_recording(path, [Step()] * 3)
    writer = Writer(MemoryStore(path, MAX_BYTES))
    writer.append(noisy_steps(0, 10), FACTS)
    assert (len(specprof.load(path).steps), len(Recording(writer.store).steps)) == (3, 10)
