"""The state that only an aarch64 thread has."""

from pathlib import Path

import pytest

from specprof.collectors.inject.borrowed_thread import pausing
from tests.support.borrowed import build, lender

pytestmark = pytest.mark.process


def needs(feature):
    features = Path("/proc/cpuinfo").read_text().split()
    return pytest.mark.skipif(feature not in features, reason=f"the CPU or kernel lacks {feature}")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build(tmp_path_factory.mktemp("native"))


@pytest.mark.parametrize(
    "mode",
    [pytest.param("sve", marks=needs("sve")), pytest.param("bti", marks=needs("bti"))],
)
def test_a_spinning_thread_keeps_its_registers(program, mode):
    with lender(program, mode) as spinner:
        for cycle in range(20):
            spinner.let_spin()
            with spinner.borrowed(wake=bool(cycle % 2)):
                pass
        spinner.outlive_tracer_at_each_request(spinner.let_spin)
        spinner.let_spin()


@needs("sme")
@pytest.mark.parametrize("mode", ["streaming", "matrix"])
def test_a_thread_in_sme_code_is_not_entered(program, mode, monkeypatch):
    monkeypatch.setattr(pausing, "SAFE_POINT_TIMEOUT_S", 0.5)
    with lender(program, mode) as spinner:
        spinner.let_spin()
        with pytest.raises(pausing.InjectionError, match="safe to enter"), spinner.borrowed():
            pass
        spinner.let_spin()
