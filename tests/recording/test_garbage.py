"""Blocks with valid checksums and senseless values give figures or an error, and never a crash."""

import random
from contextlib import suppress
from dataclasses import replace

import pytest

from specprof.collectors.windows import DrafterCounts, Window, window_tables
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.recording.writer import Writer
from specprof.records import StepKind
from tests.support.garbage import spoil
from tests.support.gpu_recordings import GpuStep, write_gpu_recording
from tests.support.recordings import PLAIN, Step, write_recording
from tests.support.spoiled_outputs import SEEDS, export, report, view
from tests.support.traces import Model

pytestmark = pytest.mark.slow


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
