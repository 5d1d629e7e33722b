"""The installed product, away from the checkout."""

import sys
import zipfile
from pathlib import Path

import pytest

from specprof.collectors.inject.payload import TAP_FILE
from specprof.samples.traffic import send
from tests.support import cli
from tests.support.installs import build_wheel, git_url, install
from tests.support.machine import needs_injector
from tests.support.run import SAMPLE_ADAPTER, SAMPLE_SERVER, assert_counts_are_the_scripts_own


@pytest.fixture(scope="module")
def installed_from_git(tmp_path_factory):
    folder = tmp_path_factory.mktemp("git")
    return install(folder, git_url(folder))


@needs_injector
@pytest.mark.parametrize(
    "source", ["installed_from_wheel", pytest.param("installed_from_git", marks=pytest.mark.slow)]
)
def test_it_attaches_to_a_real_server(request, source, planted, path):
    command = request.getfixturevalue(source)
    with cli.attached(planted.pids[0], path, command=command, cwd=path.parent) as attach:
        reply = send(planted.port, tokens=30)
        attach.stop()
        assert f"{reply['accepted']} of {reply['drafted']} drafted tokens" in attach.stdout
    assert reply["accepted"] > 0


def test_it_runs_a_server_with_an_adapter(installed_from_wheel, tmp_path):
    arguments = ("run", "--adapter", SAMPLE_ADAPTER, "--", sys.executable, SAMPLE_SERVER, 1)
    result = cli.run(*arguments, command=installed_from_wheel, cwd=tmp_path)
    assert_counts_are_the_scripts_own(result)


def test_the_wheel_has_the_tap_and_without_a_compiler_is_built_all_the_same(
    installed_from_wheel, tmp_path, monkeypatch
):
    assert list(Path(installed_from_wheel[0]).parents[1].glob(f"lib/*/*/specprof/**/{TAP_FILE}"))
    monkeypatch.setenv("CC", "no-such-compiler")
    with zipfile.ZipFile(build_wheel(tmp_path)) as wheel:
        names = {Path(name).name for name in wheel.namelist()}
    assert "cupti.py" in names
    assert TAP_FILE not in names


def test_it_brings_no_torch_and_no_other_package_of_its_own(installed_from_wheel, tmp_path):
    (site,) = Path(installed_from_wheel[0]).parents[1].glob("lib/python*/site-packages")
    names = {entry.name for entry in site.iterdir()}
    assert "specprof" in names
    assert not names & {"torch", "transformers", "collectors", "tui", "samples", "tests"}
    demo = cli.run("demo", command=installed_from_wheel, cwd=tmp_path)
    cli.assert_user_error(demo, "needs torch", ".[demo]")
