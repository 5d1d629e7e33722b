"""Builds the CUPTI tap. It is no Python extension, but a library that is sent into a server."""

import hashlib
import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

FOLDER = Path("collectors/probe/tap")
TAP = Extension(
    "specprof.collectors.probe.tap.libtap",
    sources=sorted(map(str, FOLDER.glob("*.c"))),
    depends=sorted(map(str, FOLDER.glob("*.h"))),
    optional=True,  # without a compiler, all but --kernels continuous works
)
# With no C library, the version of the server's cannot matter.
FLAGS = "-O2 -s -shared -fPIC -fvisibility=hidden -fno-strict-aliasing -nostdlib -ffreestanding"
FLAGS += " -fno-stack-protector -Wl,-z,defs,-z,nodelete,-z,noexecstack,-Bsymbolic"
if platform.machine() == "aarch64":
    FLAGS += " -mno-outline-atomics"


class BuildTap(build_ext):
    def get_ext_filename(self, fullname):
        return os.path.join(*fullname.split(".")) + ".so"

    def build_extension(self, ext):
        output = Path(self.get_ext_fullpath(ext.name))
        output.parent.mkdir(parents=True, exist_ok=True)
        text = b"".join(Path(file).read_bytes() for file in ext.sources + ext.depends)
        # A server keeps the library, and a later attach must find it only if it is the same.
        name = f"-Wl,-soname,libspecprof-tap-{hashlib.sha256(text).hexdigest()[:16]}.so"
        compiler = shlex.split(os.environ.get("CC", "cc"))
        try:
            subprocess.run(
                [*compiler, *FLAGS.split(), name, "-o", output, *ext.sources], check=True
            )
        except (OSError, subprocess.CalledProcessError) as error:
            raise CompileError(error) from None


class WheelForAnyPython(bdist_wheel):
    def get_tag(self):
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[TAP] if sys.platform == "linux" else [],
    cmdclass={"build_ext": BuildTap, "bdist_wheel": WheelForAnyPython},
)
