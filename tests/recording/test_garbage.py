"""Blocks with valid checksums and senseless values give figures or an error, and never a crash."""

import io
import json
import os
import random
from contextlib import suppress
from dataclasses import replace

import pytest

import specprof
from specprof.analysis.references import References
from specprof.collectors.windows import DrafterCounts, Window, window_tables
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.recording.writer import Writer
from specprof.records import StepKind
from specprof.reports.chrome_trace.export import write_trace
from specprof.reports.json_report import as_json
from specprof.reports.markdown import as_markdown
from specprof.reports.text import as_text
from specprof.session.analyser import Analyser
from specprof.session.dashboard import RecordingFeed
from specprof.tui.layout import Layout, Surroundings
from specprof.tui.widgets.page import Page
from tests.support.garbage import spoil
from tests.support.gpu_recordings import GpuStep, write_gpu_recording
from tests.support.recordings import PLAIN, Step, write_recording
from tests.support.traces import Model

SEEDS = range(int(os.environ.get("SPECPROF_GARBAGE_SEEDS", 8)))
KEYS = ("1", "2", "enter", "3", "4", "5", "right", "6")
ANALYSER = Analyser(None, References())


def write_steps(path):
    step = Step(batch=2, wait_ms=1, drafters=((0, 1, 1000, 2, 6, 4),))
    request = [replace(PLAIN, kind=StepKind.PREFILL), *[replace(PLAIN, batch=2)] * 3]
    request += [replace(step, accepted=at % 4, generated_tokens=at) for at in range(20)]
    return write_recording(path, request * 3, drafters=["ngram"])


def write_burst(path):
    return write_gpu_recording(path, [GpuStep()] * 50, Model(gemm_us=2000), ranks=2)


def write_windows(path):
    counts = {"steps": 100, "request_steps": 200, "drafts": 200, "drafted": 600, "accepted": 250}
    load = {"running": 2, "waiting": 0, "kv_permille": 300, "context_tokens": 900}
    window = Window(**counts, **load, delivered=450, step_ns=2e7, by_position=(0.7, 0.4, 0.15))
    window.drafters = [DrafterCounts(0, 200, 10**6, 200, 600, 250)]
    facts = Facts(engine="vllm", method="ngram", source="url", drafters=["ngram"])
    writer = Writer(path)
    for number in range(8):
        writer.append(window_tables([replace(window, at_ns=number * 2e9)], number), facts)
    writer.close()
    return path


def report(path):
    result = ANALYSER(specprof.load(path))
    json.dumps(as_json(result), allow_nan=False)
    assert as_text(result)
    assert as_markdown(result)


def view(path):
    layout = Layout(lambda work, then: then(work()))
    layout.follow(RecordingFeed(path, ANALYSER, "garbage").read(None))
    for key in KEYS:
        layout.press(key)
        assert len(layout.draw(Surroundings("", None, [], []), Page(80, 24, True))) == 24


def export(path):
    for time_range_s in (None, (0.1, -0.1)):
        count = write_trace(specprof.load(path), file := io.StringIO(), time_range_s)
        events = json.loads(file.getvalue(), parse_constant=pytest.fail)["traceEvents"]
        assert len(events) == count
        assert all(event.get("ts", 0) >= 0 and event.get("dur", 0) >= 0 for event in events)


@pytest.fixture(scope="module", params=[write_steps, write_burst, write_windows])
def sound(request, tmp_path_factory):
    path = request.param(tmp_path_factory.mktemp("sound") / "sound.specprof")
    for verb in (report, view, export):
        verb(path)
    return path


@pytest.mark.parametrize("seed", SEEDS)
def test_senseless_values_give_no_traceback(sound, seed, path):
    print(spoil(sound, path, random.Random(seed)))
    for verb in (report, view, export):
        with suppress(SpecprofError):
            verb(path)
