"""The installed product, away from the checkout."""

import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

from specprof.collectors.probe.core.loading import NOT_BUILT
from specprof.samples.traffic import send
from tests.support import cli
from tests.support.installs import (
    ROOT,
    UV,
    build_wheel,
    copy_project,
    git_url,
    install_wheel,
    install_with_pip,
    site_packages,
)
from tests.support.machine import needs_injector
from tests.support.toy import ADAPTER_FILE, toy_server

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


def libraries_in(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {Path(name).name for name in archive.namelist() if name.endswith(".so")}


def test_the_wheel_has_both_libraries(wheel):
    assert libraries_in(wheel) == {"libcore.so", "libtap.so"}


def test_the_sdist_has_all_that_they_are_built_from(tmp_path):
    subprocess.run([*UV, "build", "--sdist", "-o", tmp_path, copy_project(tmp_path)], check=True)
    with tarfile.open(*tmp_path.glob("*.tar.gz")) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert set() < {str(f.relative_to(ROOT)) for f in ROOT.glob("collectors/**/*.[ch]")} <= names


def test_without_a_compiler_it_is_built_all_the_same(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert libraries_in(build_wheel(tmp_path)) == set()


@needs_injector
def test_without_pythons_headers_it_records_and_says_what_it_lacks(tmp_path, path, monkeypatch):
    (tmp_path / "Python.h").write_text("#include <no-such-header.h>\n")
    monkeypatch.setenv("CC", f"cc -I{tmp_path}")
    wheel = build_wheel(tmp_path)
    assert libraries_in(wheel) == {"libtap.so"}
    command = install_wheel(tmp_path / "venv", wheel)
    assert "limited  hooks" in cli.run("doctor", command=command, cwd=tmp_path).stdout
    with toy_server("busy") as toy:
        options = ("--pid", toy.pid, "--adapter", ADAPTER_FILE, "--duration", 0.3, "-o", path)
        result = cli.run("attach", *options, command=command, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert NOT_BUILT in " ".join(result.stdout.split())


def test_it_brings_no_torch_and_no_other_package_of_its_own(installed_from_wheel):
    names = {entry.name for entry in site_packages(installed_from_wheel).iterdir()}
    assert "specprof" in names
    assert not names & {"torch", "transformers", "collectors", "tui", "samples", "tests"}
