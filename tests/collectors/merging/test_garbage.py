"""Spoiled recordings merge or give an error, and whatever merges can be shown."""

import random
from contextlib import suppress
from dataclasses import replace

import pytest

from specprof.errors import SpecprofError
from tests.support.garbage import spoil
from tests.support.gpu_recordings import BURST
from tests.support.merging import A, B, gpu_part, merged
from tests.support.nodes import Part, S, run_of
from tests.support.spoiled_outputs import SEEDS, export, report, view

pytestmark = pytest.mark.slow


def write_steps(folder):
    return [part.write(folder, run_of(4)) for part in (A, replace(B, has_scheduler=False))]


def write_bursts(folder):
    return [gpu_part(folder, Part(f"n{n}", [n, n + 1], n * S), BURST) for n in (0, 2)]


def write_replicas(folder):
    return [
        Part(f"r{n}", [0, 1], n * S, replica=n).write(folder, run_of(4, seed=n)) for n in (0, 1)
    ]


@pytest.fixture(scope="module", params=[write_steps, write_bursts, write_replicas])
def sound(request, tmp_path_factory):
    paths = request.param(tmp_path_factory.mktemp("sound"))
    for path in (paths[1], merged(*paths).path):
        for verb in (report, view, export):
            verb(path)
    return paths


@pytest.mark.parametrize("seed", SEEDS)
def test_senseless_values_give_no_traceback(sound, seed, path):
    print(spoil(sound[seed % 2], path, random.Random(seed)))
    with suppress(SpecprofError):
        report(merged(path, sound[1 - seed % 2]).path)
