"""Every build of Python 3.10 to 3.14 on this machine, static or shared."""

import glob
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.support.machine import PYTHON_VERSIONS

DESCRIBE = """
import ctypes, platform
print(platform.python_version(), "libpython3" in open("/proc/self/maps").read())
"""
LAUNCHER = (
    "int Py_BytesMain(int, char **); int main(int c, char **v) { return Py_BytesMain(c, v); }"
)


class Build(NamedTuple):
    program: str
    version: str
    is_shared: bool

    def __str__(self):
        return f"Python {self.version}, {'shared' if self.is_shared else 'static'}"


def described(program):
    """None if it does not run."""
    result = subprocess.run([program, "-I", "-c", DESCRIBE], capture_output=True, text=True)
    if result.returncode:
        return None
    version, is_shared = result.stdout.split()
    return Build(program, version, is_shared == "True")


def find_builds(folder):
    """From SPECPROF_TEST_PYTHONS (folders of programs), pyenv and /usr/bin."""
    places = [*os.environ.get("SPECPROF_TEST_PYTHONS", "").split(os.pathsep), "/usr/bin"]
    places += glob.glob(str(Path.home() / ".pyenv/versions/*/bin"))
    for version in PYTHON_VERSIONS:
        programs = (Path(place, f"python{version}") for place in places if place)
        real = sorted({str(program.resolve()) for program in programs if program.exists()})
        builds = list(filter(None, map(described, real)))
        if builds and not any(build.is_shared for build in builds):
            builds += filter(None, [_shared_twin(Path(builds[0].program), folder)])
        yield from builds


def _shared_twin(program, folder):
    """conda-forge's interpreter is static, and has the shared library beside it."""
    libraries = program.parents[1] / "lib"
    library = libraries / f"lib{program.name}.so.1.0"
    if not library.exists() or not shutil.which("cc"):
        return None
    twin = folder / program.name / "bin" / program.name
    twin.parent.mkdir(parents=True)
    (twin.parents[1] / "lib").symlink_to(libraries)
    command = ["cc", "-o", twin, "-xc", "-", "-xnone", library, f"-Wl,-rpath,{libraries}"]
    subprocess.run(command, input=LAUNCHER, text=True, check=True)
    return described(str(twin))
