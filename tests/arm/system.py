"""The guest's disks: its programs, built once, and a copy of the checkout, made for each run."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import requires, version
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.arm import debian
from tests.rigs.base import CACHE, Step, run
from tests.support.machine import PYTHON_VERSIONS, find_python

CHECKOUT = Path(__file__).parents[2]
HOME = CACHE / "aarch64"
SYSTEM_DISK = HOME / "disk/system.img"
# Only Debian's unstable suite has llama.cpp. It is built with pointer authentication and BTI.
SUITE = "sid"
PACKAGES = ("dash", "coreutils", "util-linux", "busybox-static", "g++", "llama.cpp-tools")
PACKAGES += (f"python{PYTHON_VERSIONS[-1]}", f"libpython{PYTHON_VERSIONS[-1]}")
# The tests run on the host's version, so that the host can compile their bytecode.
OWN_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
TEST_LIBRARIES = ("pytest", "hypothesis")
CROSS_COMPILER = "aarch64-linux-gnu-gcc"
MODEL_WRITER = "gguf==0.19.0"
WHEEL_PLATFORMS = ("manylinux_2_28_aarch64", "manylinux2014_aarch64")


def steps():
    root, pythons = HOME / "debian", HOME / "pythons"
    needed = [Requirement(line) for line in requires("specprof")]
    names = [*(r.name for r in needed if r.marker is None), *TEST_LIBRARIES]
    libraries = [*(f"{name}=={version(name)}" for name in names), MODEL_WRITER]
    inputs = [SUITE, *PACKAGES, *PYTHON_VERSIONS, OWN_VERSION, *libraries]
    return [
        Step("debian", root, [SUITE, *PACKAGES], lambda: _unpack_debian(root)),
        Step("pythons", pythons, inputs, lambda: _install_pythons(pythons, libraries)),
        Step("disk", SYSTEM_DISK.parent, inputs, lambda: _write_system_disk(root, pythons)),
    ]


def write_checkout_disk(image, script):
    """The checkout in its installed shape, with the script that the guest runs."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=CHECKOUT, text=True).split("\0")
    folder = image.with_suffix("")
    for name in filter(lambda name: (CHECKOUT / name).is_file(), names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(CHECKOUT / name, folder / name)
    _build_libraries(folder)
    for package in ("collectors", "samples", "tui"):
        (folder / "specprof" / package).symlink_to(f"../{package}")
    _compile(sys.executable, folder)
    (folder / "job").write_text(script)
    _write_disk(folder, image, "256M")


def _build_libraries(folder):
    """On the host, since the guest would take minutes. setup.py knows only the host's flags."""
    headers = HOME / f"pythons/{OWN_VERSION}/include/python{OWN_VERSION}"
    compiler = shlex.join([CROSS_COMPILER, "-mno-outline-atomics", f"-I{headers}"])
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    environment = os.environ | {"CC": compiler}
    subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)


def _unpack_debian(root):
    debian.unpack(SUITE, PACKAGES, root)
    for name in ("proc", "sys", "dev", "tmp", "root", "opt", "checkout"):
        (root / name).mkdir(exist_ok=True)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    _compile_for(PYTHON_VERSIONS[-1], root / f"usr/lib/python{PYTHON_VERSIONS[-1]}")


def _install_pythons(pythons, libraries):
    with tempfile.TemporaryDirectory(dir=HOME) as downloads:
        for minor in PYTHON_VERSIONS:
            where = ("--root-prefix", downloads, "--prefix", pythons / minor)
            what = ("--platform", "linux-aarch64", "-c", "conda-forge", f"python={minor}")
            run("micromamba", "create", "-qy", "--no-pyc", *where, *what)
            _compile_for(minor, pythons / minor / f"lib/python{minor}")
    site = pythons / OWN_VERSION / f"lib/python{OWN_VERSION}/site-packages"
    wheels = ("--only-binary=:all:", *(f"--platform={name}" for name in WHEEL_PLATFORMS))
    run(sys.executable, "-m", "pip", "install", "-qU", "--target", site, *wheels, *libraries)
    (site / "checkout.pth").write_text("/checkout\n")


def _write_system_disk(root, pythons):
    with tempfile.TemporaryDirectory(dir=HOME) as name:
        shutil.copytree(root, name, symlinks=True, copy_function=os.link, dirs_exist_ok=True)
        shutil.copytree(pythons, f"{name}/opt/pythons", symlinks=True, copy_function=os.link)
        _write_disk(name, SYSTEM_DISK, "4G")


def _compile_for(minor, library):
    try:
        python = find_python(minor)
    except (pytest.skip.Exception, pytest.fail.Exception):
        return  # the guest compiles what it imports
    _compile(python, library, "-x", "site-packages|/tests?/|idlelib|lib2to3|tkinter|turtle")


def _compile(python, folder, *flags):
    subprocess.run([python, "-m", "compileall", "-qq", *flags, folder], check=False)


def _write_disk(folder, image, size):
    features = ("-t", "ext4", "-O", "^has_journal")
    subprocess.run(
        ["mke2fs", "-q", *features, "-d", folder, image, size],
        check=True,
        stdout=subprocess.DEVNULL,
    )
