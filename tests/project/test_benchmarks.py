"""No test runs the benchmarks, so these catch one that a change to the source has broken."""

import pkgutil
import re
import runpy

import pytest

from tests.support.paths import ROOT

MODULES = pkgutil.iter_modules([str(ROOT / "benchmarks")])
BENCHMARKS = sorted({module.name for module in MODULES} - {"servers", "support"})


def test_the_docs_name_every_benchmark_and_no_other():
    named = re.findall(r"python -m benchmarks\.(\w+)", (ROOT / "docs/validation.md").read_text())
    assert sorted(set(named)) == BENCHMARKS


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")  # one imports another
@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_loads_and_says_what_it_measures(name):
    assert runpy.run_module(f"benchmarks.{name}")["__doc__"]
