"""The installed product, away from the checkout."""

import zipfile
from pathlib import Path

import pytest

from specprof.collectors.inject.payload import TAP_FILE
from specprof.samples.traffic import send
from tests.support import cli
from tests.support.installs import ROOT, build_wheel, git_url, install_with_pip, site_packages
from tests.support.machine import needs_injector

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def installed_from_git(tmp_path_factory):
    folder = tmp_path_factory.mktemp("git")
    return install_with_pip(folder, git_url(folder))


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


def test_the_wheel_has_every_module(wheel):
    folders = [ROOT / name for name in ("collectors", "samples", "tui")]
    modules = {Path("specprof", f.relative_to(ROOT)) for d in folders for f in d.rglob("*.py")}
    modules |= {file.relative_to(ROOT) for file in (ROOT / "specprof").rglob("*.py")}
    with zipfile.ZipFile(wheel) as archive:
        assert {Path(name) for name in archive.namelist() if name.endswith(".py")} == modules


def test_the_wheel_has_the_templates_of_the_html_report(wheel):
    templates = {str(f.relative_to(ROOT)) for f in ROOT.glob("specprof/reports/html/templates/*")}
    with zipfile.ZipFile(wheel) as archive:
        assert set() < templates <= set(archive.namelist())


def test_the_wheel_has_the_tap_and_without_a_compiler_is_built_all_the_same(
    installed_from_wheel, tmp_path, monkeypatch
):
    assert list(site_packages(installed_from_wheel).glob(f"specprof/**/{TAP_FILE}"))
    monkeypatch.setenv("CC", "no-such-compiler")
    with zipfile.ZipFile(build_wheel(tmp_path)) as wheel:
        names = {Path(name).name for name in wheel.namelist()}
    assert "cupti.py" in names
    assert TAP_FILE not in names


def test_it_brings_no_torch_and_no_other_package_of_its_own(installed_from_wheel):
    names = {entry.name for entry in site_packages(installed_from_wheel).iterdir()}
    assert "specprof" in names
    assert not names & {"torch", "transformers", "collectors", "tui", "samples", "tests"}
