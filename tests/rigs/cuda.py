"""CUDA torch on a simulated runtime, whose kernels only take planted times."""

from __future__ import annotations

import functools
import hashlib
import os
import platform
import site
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tests.rigs.base import CACHE, Installable, RigError, Step, require, run

LIBRARY = "libcupti.so.13"  # under this name, a search for the loaded CUPTI finds the simulator
# The rig is shared between checkouts, so a variable says whose packages follow its own.
BORROWING = (
    "import os, site; "
    "list(map(site.addsitedir, filter(None, os.getenv('SPECPROF_RIG_SITES', '').split(':'))))"
)


class Cuda(Installable):
    name = "cuda"
    versions = ("2.14.1",)

    def __init__(self, version: str | None = None) -> None:
        super().__init__(version)
        python = "python{}.{}".format(*sys.version_info)
        self.packages = self.venv / "lib" / python / "site-packages"
        self.sources = sorted(p for p in self.kit.iterdir() if p.suffix in (".cpp", ".h", ".map"))

    @functools.cached_property
    def built(self) -> Path:
        text = "\0".join(path.read_text() for path in self.sources)
        return CACHE / self.name / "built" / hashlib.sha256(text.encode()).hexdigest()[:16]

    def check_host(self) -> None:
        if platform.machine() != "x86_64":
            raise RigError("the cuda rig runs only on x86-64 hosts.")
        require("g++", "to compile the simulated CUDA runtime")

    def steps(self) -> list[Step]:
        lock = self.kit / "requirements.txt"

        def install_packages() -> None:
            self.create_venv()
            self.pip_install("--no-deps", "-r", lock)
            (self.packages / "borrowed.pth").write_text(BORROWING)

        def compile_bytecode() -> (
            None
        ):  # with PYTHONDONTWRITEBYTECODE, every import compiles it anew
            unused = ("-x", "/torch/(testing|onnx)/|/py312_")
            run(self.python, "-m", "compileall", "-q", "-j0", *unused, self.packages / "torch")

        return [
            Step("packages", self.venv, [lock, BORROWING, str(self.packages)], install_packages),
            Step("bytecode", self.venv, [lock], compile_bytecode),
            Step("simulator", self.built, [lock], self._compile),
        ]

    def _compile(self) -> None:
        self.built.mkdir(parents=True, exist_ok=True)
        flags = ["-std=c++17", "-O1", "-g1", "-Wall", "-Werror", "-shared", "-fPIC", "-pthread"]
        flags += [f"-isystem{self.packages}/nvidia/{part}/include" for part in ("cu13", "nccl")]
        flags.append(f"-Wl,-soname,{LIBRARY},--version-script,{self.kit}/symbols.map")
        # As one unit, since reading NVIDIA's headers takes most of the time.
        with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
            unit.writelines(f'#include "{p}"\n' for p in self.sources if p.suffix == ".cpp")
            unit.flush()
            run("g++", *flags, unit.name, "-o", self.built / LIBRARY)
        driver = self.built / "libcuda.so.1"
        driver.unlink(missing_ok=True)
        driver.symlink_to(LIBRARY)

    @contextmanager
    def machine(self) -> Iterator[dict[str, str]]:
        """The variables that put `self.python` on a new simulated machine, with its children."""
        memory = os.memfd_create("simulated-cuda", flags=0)  # it stays open through an exec
        libraries = [str(self.built), os.environ.get("LD_LIBRARY_PATH", "")]
        sites = os.environ.get("SPECPROF_RIG_SITES")
        try:
            yield {
                "LD_PRELOAD": str(self.built / LIBRARY),
                "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
                "SIMULATED_CUDA_MACHINE": f"/proc/{os.getpid()}/fd/{memory}",
                "SPECPROF_RIG_SITES": sites
                or os.pathsep.join([str(self.kit), *site.getsitepackages()]),
            }
        finally:
            os.close(memory)

    def execute(self, arguments: Sequence[str]) -> None:
        """Become a Python on the simulator."""
        with self.machine() as variables:
            os.execve(self.python, [str(self.python), *arguments], os.environ | variables)
