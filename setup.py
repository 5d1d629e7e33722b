"""Builds the probe's core and the CUPTI tap. They are libraries that are sent into a server."""

import hashlib
import os
import platform
import runpy
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from enum import EnumMeta
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

PROBE = Path("collectors/probe")
DEFINITIONS = [
    "specprof/records.py",
    *(f"{PROBE}/{name}.py" for name in ("ring", "step_records", "core/reach", "core/cuda_calls")),
]
# Linked with no C library, so the version of the server's cannot matter.
FLAGS = "-O2 -s -shared -fPIC -fvisibility=hidden -fno-strict-aliasing -nostdlib"
FLAGS += " -fno-stack-protector -Wl,-z,nodelete,-z,noexecstack,-Bsymbolic"
if platform.machine() == "aarch64":
    FLAGS += " -mno-outline-atomics"


def library(name, flags, definitions=()):
    return Extension(
        f"specprof.collectors.probe.{name}.lib{name}",
        sources=sorted(map(str, (PROBE / name).glob("*.c"))),
        depends=[*sorted(map(str, (PROBE / name).glob("*.h"))), *definitions],
        extra_compile_args=flags,
        optional=True,  # without them the hooks are slower, and no kernels are tapped
    )


# The tap calls nothing outside itself. What the core calls must all be found as it is loaded.
TAP = library("tap", ["-ffreestanding", "-Wl,-z,defs"])
CORE = library(
    "core",
    [
        "-DNDEBUG",
        "-U_FORTIFY_SOURCE",
        "-fno-plt",
        "-Wl,-z,now",
        f"-I{sysconfig.get_path('include')}",
    ],
    DEFINITIONS,
)


def records_header():
    """The numbers, enumerations and lists of fields that the Python defines, for C."""
    lines = {}
    for file in DEFINITIONS:
        for name, value in runpy.run_path(file).items():
            if name.isupper() and type(value) is int:
                lines[name] = f"#define {name} ({value}L)"
            elif name.endswith("_FIELDS"):
                lines[name] = f"#define {name}(X) " + " ".join(f"X({field})" for field in value)
            elif isinstance(value, EnumMeta) and len(value):
                members = (f"{name.upper()}_{member.name} = {member.value}" for member in value)
                lines[name] = f"enum {{ {', '.join(members)} }};"
    return "\n".join(lines.values()) + "\n"


def build(ext, output, flags):
    compiler = shlex.split(os.environ.get("CC", "cc"))
    text = b"".join(Path(file).read_bytes() for file in ext.sources + ext.depends)
    # A server keeps the library, and a later attach must find it only if it is the same.
    name = f"libspecprof-{ext.name.split('.')[-2]}-{hashlib.sha256(text).hexdigest()[:16]}.so"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "records.h").write_text(records_header())
        flags = [*flags, f"-I{folder}", f"-Wl,-soname,{name}"]
        subprocess.run([*compiler, *flags, "-o", output, *ext.sources], check=True)


class BuildLibraries(build_ext):
    def get_ext_filename(self, fullname):
        return os.path.join(*fullname.split(".")) + ".so"

    def build_extension(self, ext):
        output = Path(self.get_ext_fullpath(ext.name))
        output.parent.mkdir(parents=True, exist_ok=True)
        try:
            build(ext, output, [*FLAGS.split(), *ext.extra_compile_args])
        except (OSError, subprocess.CalledProcessError) as error:
            raise CompileError(error) from None


class WheelForAnyPython(bdist_wheel):
    def get_tag(self):
        return "py3", "none", super().get_tag()[2]


if __name__ == "__main__":  # the tests make other builds
    setup(
        ext_modules=[CORE, TAP] if sys.platform == "linux" else [],
        cmdclass={"build_ext": BuildLibraries, "bdist_wheel": WheelForAnyPython},
    )
