"""Other builds of the probe's C code, and running tests on them under the sanitizers."""

import ctypes
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from specprof.collectors.inject.payload import library_image

ROOT = Path(__file__).parents[2]
FOLDER_VARIABLE = "SPECPROF_TEST_LIBRARIES"
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g1"]
# The sanitizers need their own libraries, and their reports need symbols.
NOT_WITH_SANITIZERS = ("-nostdlib", "-s", "-Wl,-z,defs")


def image_under_test(name):
    """The installed "core" or "tap", or its sanitized build in a run of `run_sanitized`."""
    if FOLDER_VARIABLE not in os.environ:
        return library_image(name)
    file = Path(os.environ[FOLDER_VARIABLE], f"lib{name}.so")
    ctypes.CDLL(str(file))  # from its file, so that a report can name lines
    return file.read_bytes()


def build(name, folder, first_flags=(), without=(), root=ROOT):
    """As setup.py does."""
    output = folder / f"lib{name}.so"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        setup = runpy.run_path("setup.py")
        library = setup[name.upper()]
        flags = [*first_flags, *setup["FLAGS"].split(), *library.extra_compile_args]
        setup["build"](library, output, [flag for flag in flags if flag not in without])
    return output


def run_sanitized(name, folder, *tests, root=ROOT):
    """Runs pytest in a process that the first report ends."""
    image = build(name, folder, SANITIZERS, NOT_WITH_SANITIZERS, root).read_bytes()
    assert all(call in image for call in (b"__asan_report", b"__ubsan_handle"))
    environment = {
        **{key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")},
        FOLDER_VARIABLE: str(folder),
        # The sanitizer looks for C++'s `throw` only as it starts.
        "LD_PRELOAD": " ".join(map(_compilers_file, ("libasan.so", "libstdc++.so.6"))),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=2",  # Python frees little at its end
        "PYTHONMALLOC": "malloc",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    options = ["-q", "--capture=sys", "-pno:cacheprovider", f"--basetemp={folder / 'tmp'}"]
    return subprocess.run(
        [sys.executable, "-m", "pytest", *options, *tests],
        cwd=ROOT,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )


def _compilers_file(name):
    return subprocess.check_output(["cc", f"-print-file-name={name}"], text=True).strip()
