"""Installing the project as a user would, away from the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.paths import ROOT

PROJECT = (
    "pyproject.toml",
    "setup.py",
    "README.md",
    "LICENSE",
    "specprof",
    "collectors",
    "samples",
    "tui",
)
PIP = (sys.executable, "-m", "pip", "--quiet")
UV = (sys.executable, "-m", "uv", "--quiet")


def copy_project(folder):
    source = folder / "source"
    source.mkdir()
    for name in PROJECT:
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "*.so")
            )
        else:
            shutil.copy(ROOT / name, source)
    return source


def build_wheel(folder):
    source = copy_project(folder)
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, source], check=True)
    shutil.rmtree(source)
    (wheel,) = folder.glob("*.whl")
    return wheel


def git_url(folder):
    source = copy_project(folder)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for action in (["init", "-q"], ["add", "."], ["commit", "-qm", "test", "--no-gpg-sign"]):
        subprocess.run([*git, *action], check=True)
    return f"git+{source.as_uri()}"


def install_with_pip(folder, requirement):
    """Returns the command."""
    venv = folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [*PIP, "--python", venv / "bin/python"]
    subprocess.run([*pip, "install", "--no-compile", requirement], check=True)
    return (str(venv / "bin/specprof"),)


def install_wheel(venv, wheel, python=sys.executable, resolution="highest"):
    """Returns the command. uv takes a second or two, and can choose the lowest releases."""
    subprocess.run([*UV, "venv", "--python", python, venv], check=True)
    # Naming pyproject.toml makes its dependencies the direct ones.
    options = ["--resolution", resolution, "--requirements", ROOT / "pyproject.toml"]
    subprocess.run([*UV, "pip", "install", "--python", venv, *options, wheel], check=True)
    return (str(venv / "bin/specprof"),)


def site_packages(command):
    (folder,) = Path(command[0]).parents[1].glob("lib/python*/site-packages")
    return folder
