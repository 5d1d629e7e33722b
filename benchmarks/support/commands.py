"""Running specprof as a user does."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

SPECPROF = Path(sys.executable).with_name("specprof")
# An installed specprof has its bytecode on disk, so a checkout must be allowed to write that.
AS_INSTALLED = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}


class Run(NamedTuple):
    output: bytes
    elapsed_s: float
    cpu_s: float
    peak_mb: float

    def __str__(self):
        return f"{self.elapsed_s:.1f} s ({self.cpu_s:.1f} s of CPU) and {self.peak_mb:.0f} MB"


def measured(*arguments):
    """Runs a verb to its end. Its peak memory starts from that of this process."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile("w+") as errors:
        started_s = time.perf_counter()
        command = [SPECPROF, *arguments]
        process = subprocess.Popen(command, stdout=output, stderr=errors, env=AS_INSTALLED)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        elapsed_s = time.perf_counter() - started_s
        output.seek(0)
        errors.seek(0)
        assert process.returncode == 0, errors.read()
        cpu_s = usage.ru_utime + usage.ru_stime
        return Run(output.read(), elapsed_s, cpu_s, usage.ru_maxrss * 1024 / 1e6)


@contextmanager
def recording(pid, path):
    """The command itself, from its line `recording` to a clean end. Gives it and that line."""
    command = [SPECPROF, "attach", "--pid", str(pid), "--headless", "--force", "-o", path]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=AS_INSTALLED, **streams) as process:
        try:
            said = []
            while not (line := process.stderr.readline()).startswith("recording"):
                assert line, said
                said.append(line)
            yield process, line
        finally:
            process.send_signal(signal.SIGINT)
            said = process.stderr.read()
    assert process.returncode == 0, said
