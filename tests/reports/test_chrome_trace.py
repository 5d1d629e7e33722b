"""The Chrome trace's contents."""

import gzip
import io
import json
import os
from dataclasses import dataclass, replace

import numpy as np
import pytest

import specprof
from specprof.collectors.windows import Window, window_tables
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.recording import snapshot, stream
from specprof.recording.reader import Recording
from specprof.recording.writer import Writer
from specprof.records import ABSENT, TABLES, Phase, StepKind
from specprof.reports.chrome_trace.export import write_trace
from specprof.session.export import write_export
from tests.support import cli
from tests.support.gpu_recordings import GpuStep, write_gpu_recording
from tests.support.recordings import MS, PLAIN, Step, write_recording
from tests.support.traces import FUSED, NCCL, Model

PREFILL = replace(PLAIN, kind=StepKind.PREFILL)
STEP_US = Step().step_ns / 1000


@dataclass(frozen=True)
class DraftsLast(Step):
    """As in vLLM: the logits have a span of their own, and the draft is for the next step."""

    def timing(self, key, start_ns, rank, group_size=2):
        phases = (Phase.VERIFY, Phase.VERIFY, Phase.SAMPLE, Phase.DRAFT)
        spans = [(phase, start_ns + at * MS, MS // 2) for at, phase in enumerate(phases)]
        return super().timing(key, start_ns, rank, 1)._replace(spans=np.array(spans))


@dataclass(frozen=True)
class Drifting(GpuStep):
    """Each step is placed a microsecond earlier than the one before would have it."""

    host_ms: float = 0

    def device_timing(self, key, start_ns, label, ranks):
        return super().device_timing(key, start_ns - 1000 * key, label, ranks)


def events_of(source, time_range_s=None):
    recording = source if isinstance(source, Recording) else specprof.load(source)
    count = write_trace(recording, file := io.StringIO(), time_range_s)
    events = json.loads(file.getvalue())["traceEvents"]
    assert count == len(events)
    return events


def named(events, name, pid=0):
    return [event for event in events if (event["name"], event["pid"]) == (name, pid)]


def step_numbers(events):
    return [event["args"]["step"] for event in named(events, "step")]


def counters(events):
    """Times in microseconds and values, by the track's label."""
    found = {}
    for event in events:
        if event["ph"] == "C":
            ((series, value),) = event["args"].items()
            found.setdefault(f"{event['name']} {series}", []).append((event["ts"], value))
    return found


def arrows(events, pid=0):
    """The steps of the draft and of the verify span that each arrow joins."""
    drafts, verifies = (
        {e["ts"]: e["args"]["step"] for e in named(events, name, pid)}
        for name in ("draft", "verify")
    )
    ends = named(events, "verified by", pid)
    starts = {e["id"]: drafts[e["ts"]] for e in ends if e["ph"] == "s"}
    return [(starts[e["id"]], verifies[e["ts"]]) for e in ends if e["ph"] == "f"]


def assert_spans_nest(events):
    tracks = {}
    for event in events:
        if event["ph"] == "X":
            start_ns, length_ns = round(event["ts"] * 1000), round(event["dur"] * 1000)
            tracks.setdefault((event["pid"], event["tid"]), []).append((start_ns, -length_ns))
    for spans in tracks.values():
        ends_ns = []
        for start_ns, negative_length_ns in sorted(spans):
            ends_ns = [end_ns for end_ns in ends_ns if end_ns > start_ns]
            ends_ns.append(start_ns - negative_length_ns)
            assert ends_ns[-1] == min(ends_ns)


def test_every_forward_pass_is_a_verify_span_with_its_kind(path):
    mixed = Step(kind=StepKind.MIXED, batch=2)
    events = events_of(write_recording(path, [PREFILL, mixed, Step()]))
    for rank in (0, 1):
        kinds = [event["args"]["kind"] for event in named(events, "verify", rank)]
        assert kinds == ["prefill", "mixed", "decode"]
    counts = {"batch": 2, "drafts": 2, "drafted": 6, "accepted": 4, "delivered": 6, "tokens": 8}
    assert counts.items() <= named(events, "step")[1]["args"].items()
    call = {"step": 0, "phase": "verify", "bytes": 10_000, "group_size": 2}
    assert named(events, "all_reduce")[0]["args"] == call
    assert_spans_nest(events)


def test_an_arrow_joins_each_draft_to_the_step_that_verifies_it(path):
    empty_handed = Step(drafted=0, accepted=0)
    events = events_of(write_recording(path, [PREFILL, Step(), empty_handed, Step()]))
    assert arrows(events, 0) == arrows(events, 1) == [(1, 1), (3, 3)]
    assert len({event["id"] for event in events if event["ph"] == "s"}) == 4


def test_a_draft_at_the_end_of_a_step_is_verified_by_the_next(path, monkeypatch):
    monkeypatch.setattr(snapshot, "BATCH_ROWS", 1)
    undrafted = DraftsLast(drafted=0, accepted=0)
    steps = [DraftsLast(), DraftsLast(), undrafted, DraftsLast(), DraftsLast()]
    assert arrows(events_of(write_recording(path, steps, block_steps=2))) == [
        (0, 1),
        (2, 3),
        (3, 4),
    ]


def test_counters_follow_the_steps(path):
    steps = [Step(), Step(), Step(accepted=0, batch=2, waiting=5)]
    assert counters(events_of(write_recording(path, steps))) == {
        "tok/s over all requests": [(0, 300), (2 * STEP_US, 200)],
        "accepted tokens in the step": [(0, 2), (2 * STEP_US, 0)],
        "drafted tokens in the step": [(0, 3), (2 * STEP_US, 6)],
        "requests running": [(0, 1), (2 * STEP_US, 2)],
        "requests waiting": [(2 * STEP_US, 5)],
    }


@pytest.mark.parametrize(("lost_steps", "drops_at_us"), [(0, STEP_US), (3, STEP_US + 10**6)])
def test_the_rate_drops_in_idle_time_but_not_where_steps_were_lost(path, lost_steps, drops_at_us):
    class AfterIdle(Step):
        def timing(self, key, start_ns, *more):
            return super().timing(key, start_ns + 1000 * MS, *more)

        def counts(self, key, start_ns):
            return super().counts(key, start_ns + 1000 * MS)

    write_recording(path, [Step(), AfterIdle(kind=StepKind.PREFILL)], lost_steps=lost_steps)
    assert counters(events_of(path))["tok/s over all requests"] == [(0, 300), (drops_at_us, 0)]


def test_pcie_traffic_goes_beside_the_rank_that_uses_the_gpu(path):
    def sample(at_ms, gpu, sent):
        known = {"step": 0, "at_ns": at_ms * MS, "gpu": gpu, "tx_kb_per_s": sent}
        return [known.get(name, ABSENT) for name in TABLES["gpu_samples"]]

    writer = Writer(path)
    before_any_step = sample(500, 4, 1)
    rows = np.array([before_any_step, sample(1005, 4, 2500), sample(1006, 2, 7000)])
    writer.append({"gpu_samples": [rows]}, Facts())
    write_recording(path, [Step()], writer=writer, hardware={"rank_gpus": [4, 2]})
    events = events_of(path)
    assert counters(named(events, "PCIe MB/s", 0)) == {"PCIe MB/s sent, GPU 4": [(5000, 2.5)]}
    assert counters(named(events, "PCIe MB/s", 1)) == {"PCIe MB/s sent, GPU 2": [(6000, 7)]}


def test_a_burst_on_a_gpu_adds_kernels_and_collectives(path):
    write_gpu_recording(path, [GpuStep()] * 30, Model(gemm_us=2000), ranks=2)
    recording, events = specprof.load(path), events_of(path)
    tracks = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["ph"] == "M"}
    calls = named(events, "all_reduce", 1)
    assert [(call["dur"], tracks[1, call["tid"]]) for call in calls] == [(4000, "collectives")] * 20
    kernels = [event for event in events if "class" in event.get("args", {})]
    assert len(kernels) == len(recording.kernels)
    assert all(tracks[kernel["pid"], kernel["tid"]].startswith("stream") for kernel in kernels)
    assert_spans_nest(events)
    assert not named(events_of(path, (None, 0.1)), "all_reduce")


@pytest.mark.parametrize(("name", "is_bound"), [(NCCL, None), (FUSED, True)])
def test_a_transfer_that_is_only_an_upper_bound_says_so(path, name, is_bound):
    write_gpu_recording(path, [GpuStep()] * 30, Model(all_reduce=name), ranks=2)
    calls = named(events_of(path), "all_reduce")
    assert {call["args"].get("transfer_is_upper_bound") for call in calls} == {is_bound}


def test_kernels_that_overlap_get_a_track_of_their_own(path):
    def kernel(start_ns):
        known = {"rank": 0, "stream": 7, "name": 0, "start_ns": start_ns, "duration_ns": 1500}
        return [known.get(name, ABSENT) for name in TABLES["kernels"]]

    writer, name = Writer(path), 'a "kernel" \\ <b>'
    writer.append({"kernels": [np.array([kernel(ns) for ns in (0, 1000, 2000)])]}, Facts())
    writer.append({}, Facts(kernels=[name]))
    writer.close()
    first, second, third = (event["tid"] for event in named(events_of(path), name))
    assert first == third != second


@pytest.mark.parametrize("draft_ms", [2, 0.0005], ids=["long draft", "shorter than the drift"])
def test_steps_that_a_drifting_clock_overlaps_still_nest(path, draft_ms):
    events = events_of(write_gpu_recording(path, [Drifting(draft_ms=draft_ms)] * 5, ranks=1))
    assert step_numbers(events) == [0, 1, 2, 3, 4]
    assert_spans_nest(events)


@pytest.mark.parametrize(
    ("time_range_s", "expected"),
    [
        ((0.015, 0.035), [1, 2, 3]),
        ((None, 0.02), [0, 1]),
        ((0.98, None), [98, 99]),
        ((-0.025, -0.015), [97, 98]),
        ((-99, 0.001), [0]),
    ],
)
def test_a_time_range_has_whole_steps_at_their_own_times(path, time_range_s, expected):
    events = events_of(write_recording(path, [Step()] * 100, block_steps=7), time_range_s)
    assert step_numbers(events) == expected
    assert {e["args"]["step"] for e in events if e["ph"] == "X"} == set(expected)
    assert named(events, "step")[0]["ts"] == expected[0] * STEP_US


@pytest.mark.parametrize("time_range_s", [(2, None), (0.5, 0.2), (None, -3)])
def test_an_empty_time_range_is_an_error_that_keeps_the_old_file(path, time_range_s):
    recording, output = specprof.load(write_recording(path, [Step()] * 100)), path.with_name("old")
    output.write_text("earlier")
    with pytest.raises(SpecprofError, match=r"goes from 0 to 1\.000 s"):
        write_export(recording, output, force=True, time_range_s=time_range_s)
    assert output.read_text() == "earlier"
    assert sorted(os.listdir(path.parent)) == ["old", path.name]


def test_small_batches_and_late_rows_change_nothing(path, monkeypatch):
    steps = [replace(Step(), accepted=at % 4) for at in range(60)]
    whole = events_of(write_recording(path, steps, block_steps=3))

    class Late(Writer):
        """Holds the first block's times back, as a rank that lags does."""

        held, calls = None, 0

        def append(self, tables, facts):
            self.calls += 1
            if self.calls == 1:
                self.held = {name: tables.pop(name) for name in ("collectives", "spans")}
            super().append(tables, facts)
            if self.calls == 4:
                super().append(self.held, facts)

    late = path.with_name("late")
    write_recording(late, steps, block_steps=3, writer=Late(late))
    monkeypatch.setattr(snapshot, "BATCH_ROWS", 1)
    monkeypatch.setattr(stream, "LATEST_STEPS", 15)

    def contents(events):
        return sorted(json.dumps(event | {"id": None}) for event in events)

    assert contents(events_of(late)) == contents(whole)


def test_the_latest_steps_export_alone_with_progress_and_in_silence(path, capsys):
    write_recording(path, [Step()] * 50)
    output, shares = path.with_name("trace.json.gz"), []
    write_export(Recording(path, 3), output, advance=lambda done, of: shares.append(done / of))
    events = json.loads(gzip.decompress(output.read_bytes()))["traceEvents"]
    assert step_numbers(events) == [47, 48, 49]
    assert (shares == sorted(shares), shares[0] < 0.5, shares[-1]) == (True, True, 1)
    assert capsys.readouterr() == ("", "")


def test_the_command_takes_a_range_and_says_where_collectives_begin(path):
    write_recording(path, [Step()] * 100, block_steps=5, writer=Writer(path, kept_collectives=400))
    output = path.with_name("trace.json")
    result = cli.run("export", path, "-o", output, "--from", -0.3, "--to", 0.85)
    assert "single collectives are shown from step 81 on" in result.stderr
    assert step_numbers(json.loads(output.read_text())["traceEvents"]) == list(range(70, 85))
    cli.assert_user_error(cli.run("export", path), "-o FILE", "--open")


def test_a_cut_recording_exports_with_one_warning(path):
    whole = write_recording(path, [Step(calls=1)] * 400, block_steps=2).read_bytes()
    path.write_bytes(whole[: len(whole) * 3 // 4])
    result = cli.run("export", path, "-o", path.with_name("trace.json"))
    assert (result.returncode, result.stderr.count("is damaged")) == (0, 1)
    steps = step_numbers(json.loads(path.with_name("trace.json").read_text())["traceEvents"])
    assert 100 < len(steps) < 400


def write_windows(path, windows, **facts):
    writer = Writer(path)
    writer.append(window_tables(windows), Facts(source="log", **facts))
    writer.close()
    return path


def test_windows_become_counters_with_estimates_marked(path):
    counted = Window(steps=100, request_steps=200, drafts=100, accepted=100, delivered=300)
    counted.step_ns, counted.at_ns = 20 * MS, 7e9
    printed = Window(run=1, at_ns=1e18, running=4, accept_length_ppm=2.5e6, step_ns=50 * MS)
    printed.assumed_request_steps = 160
    runs = [Facts(label="first"), Facts(run=1, estimated={"step_ms": "the log's rate"})]
    windows = [counted, replace(counted, at_ns=9e9, delivered=None), printed]
    events = events_of(write_windows(path, windows, runs=runs, label="first"))
    assert [event["args"]["name"] for event in events if event["ph"] == "M"] == ["first", "run 2"]
    first, second = (counters(e for e in events if e["pid"] == pid) for pid in (0, 1))
    assert first["tok/s in the window"] == [(0, 150), (2e6, 150)]
    assert first["tokens per step in the window"] == [(0, 1.5), (2e6, 1.5)]
    assert second == {
        "tok/s (estimate)": [(0, 200)],
        "accept length in the window": [(0, 2.5)],
        "tokens per step in the window": [(0, 2.5)],
        "step ms (estimate)": [(0, 50)],
        "requests running": [(0, 4)],
    }
    assert {event["ts"] for event in events_of(path, (1, None)) if "ts" in event} == {2e6}


def test_sampled_counts_are_marked_in_each_window(path):
    window = Window(at_ns=1e9, drafts=10, drafted=30, accepted=5)
    write_windows(path, [window], estimated={"counts": "a sample of steps"})
    found = counters(events_of(path))
    names = ("accepted tokens", "drafted tokens", "accept length")
    assert set(found) == {f"{name} (estimate)" for name in names}


def test_totals_without_times_are_refused(path):
    write_windows(path, [Window(drafts=10, accepted=5)])
    with pytest.raises(SpecprofError, match="no timeline"):
        write_export(specprof.load(path), path.with_name("trace.json"))
    assert os.listdir(path.parent) == [path.name]


def test_a_burst_beside_windows_keeps_its_own_tracks(path):
    writer = Writer(path)
    writer.append(window_tables([Window(at_ns=5e9, running=3)]), Facts())
    events = events_of(write_recording(path, [Step()] * 2, ranks=1, writer=writer, source="url"))
    names = [event["args"]["name"] for event in events if event["ph"] == "M"]
    assert names == ["rank 0 (a burst, from its own time 0)", "server"]
    assert step_numbers(events) == [0, 1]
    assert counters(named(events, "requests", 1)) == {"requests running": [(0, 3)]}
