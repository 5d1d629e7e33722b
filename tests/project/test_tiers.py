"""The rules of the test suite itself."""

import re
import subprocess
import sys

import pytest

from tests.support.paths import ROOT

EXAMPLE = """
import pytest
mark = pytest.mark
def test_quick(): pass
@mark.lengthy
def test_lengthy(): pass
@mark.process
def test_process(): pass
@mark.slow
def test_slow(): pass
@mark.engine(in_ci=True)
def test_in_ci(): pass
@mark.engine(in_ci=False)
def test_matrix(): pass
"""
SIDE_BY_SIDE = """
import pathlib, time, pytest
@pytest.mark.alone
def test_alone():
    assert len(list(pathlib.Path().glob("ended-*"))) == 4
@pytest.mark.parametrize("number", range(4))
def test_other(number):
    time.sleep(0.3)
    pathlib.Path(f"ended-{number}").touch()
"""
ONE_HANGS = """
import threading, time, pytest
@pytest.mark.alone
def test_alone(): pass
@pytest.fixture(scope="module")
def one_worker(): pass
def test_hangs(one_worker): threading.Event().wait()
def test_behind_it(one_worker): time.sleep(1)
"""


def run_pytest(folder, text, *options):
    (folder / "test_example.py").write_text(text)
    plugins = ("-p", "tests.support.tiers", "-p", "tests.support.parallel")
    settings = ("-c", ROOT / "pyproject.toml", "--rootdir", folder, "-o", f"pythonpath={ROOT}")
    command = [sys.executable, "-m", "pytest", *plugins, *settings, *options, "test_example.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "count"), [(["--quick"], 1), ([], 3), (["--engines"], 5), (["--matrix"], 6)]
)
def test_each_tier_adds_to_the_one_before(tmp_path, options, count):
    ran = re.findall(r"::(\w+) PASSED", run_pytest(tmp_path, EXAMPLE, "-v", *options))
    assert ran == re.findall(r"def (\w+)", EXAMPLE)[:count]


@pytest.mark.slow
def test_a_test_that_runs_alone_waits_for_all_others(tmp_path):
    options = ("--engines", "-n", "3", "--dist", "loadgroup")
    assert "5 passed" in run_pytest(tmp_path, SIDE_BY_SIDE, *options)


@pytest.mark.slow
def test_a_test_that_hangs_fails_and_one_that_waits_for_it_does_not(tmp_path):
    options = ("--engines", "-n", "2", "--dist", "loadgroup", "--timeout", "4")
    output = run_pytest(tmp_path, ONE_HANGS, *options)
    assert re.findall(r"FAILED \S+::(\w+)", output) == ["test_hangs"]
    assert "1 failed, 2 passed" in output


def test_a_test_without_the_marker_cannot_start_a_process():
    with pytest.raises(pytest.fail.Exception, match=r"needs @pytest\.mark\.process"):
        subprocess.run(["true"])


def test_no_test_imports_another():
    pattern = re.compile(r"^\s*(from|import) tests\b.*\b(test_\w+|conftest)\b", re.MULTILINE)
    assert [p for p in (ROOT / "tests").rglob("*.py") if pattern.search(p.read_text())] == []
