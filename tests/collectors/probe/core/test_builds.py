"""The C code under the sanitizers, and with each Python's headers and interpreter."""

import shutil
import subprocess
from importlib.resources import files
from pathlib import Path

import pytest

from tests.support.builds import ROOT, build, run_sanitized
from tests.support.machine import EVERY_PYTHON, PYTHON_VERSIONS, find_python

pytestmark = pytest.mark.process
HERE = Path(__file__).parent
WARNINGS = "-Wall -Wextra -Werror -Wno-unused-parameter -Wno-missing-field-initializers"
ALONE = f"--confcutdir={HERE}"  # the rest of specprof takes long to import
TESTS = {
    "core": [HERE, ALONE, f"--ignore={__file__}", "-mnot slow"],
    "tap": [HERE.parent / "test_tap.py"],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TESTS)
def test_the_tests_pass_under_the_sanitizers(tmp_path, name):
    run = run_sanitized(name, tmp_path, *TESTS[name])
    assert run.returncode == 0, run.stdout
    assert " passed" in run.stdout
    assert not any(word in run.stdout for word in ("skipped", "Sanitizer", "runtime error"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "wrong", "report"),
    [
        ("room * sizeof(word)", "room", "AddressSanitizer: heap-buffer-overflow"),
        ("*place = value;", "*place = value * 2;", "runtime error: signed integer overflow"),
    ],
    ids=["address", "undefined"],
)
def test_the_sanitizers_find_a_planted_overflow(tmp_path, right, wrong, report):
    root = tmp_path / "source"
    shutil.copytree(ROOT / "collectors/probe", root / "collectors/probe")
    (root / "specprof").mkdir()
    for file in ("setup.py", "specprof/records.py"):
        shutil.copy(ROOT / file, root / file)
    source = root / "collectors/probe/core/words.c"
    source.write_text(source.read_text().replace(right, wrong))
    run = run_sanitized("core", tmp_path, HERE / "test_copies.py", ALONE, "-klong_col", root=root)
    assert run.returncode != 0
    assert report in run.stdout


@pytest.fixture(scope="module", params=["installed", PYTHON_VERSIONS[0], PYTHON_VERSIONS[-1]])
def library(request, tmp_path_factory):
    """As it is installed, or built with a version's headers and no warning."""
    if request.param == "installed":
        return files("specprof.collectors.probe.core") / "libcore.so"
    ask = "import sysconfig; print(sysconfig.get_path('include'))"
    headers = subprocess.check_output([find_python(request.param), "-c", ask], text=True).strip()
    assert Path(headers, "Python.h").exists()
    return build("core", tmp_path_factory.mktemp("core"), [f"-I{headers}", *WARNINGS.split()])


@pytest.mark.parametrize("version", EVERY_PYTHON)
def test_one_build_serves_every_python(library, version):
    command = [find_python(version), "-I", "-Xdev", HERE / "on_any_python.py", str(library)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (run.returncode, run.stdout, run.stderr) == (0, f"{version} agrees\n", "")
