"""Using `specprof run` where ptrace is forbidden, and ending what it leaves running."""

import os
import re
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support import cli
from tests.support.toy import SERVERS

SAMPLES = Path(__file__).parents[2] / "samples"
SAMPLE_SERVER, SAMPLE_ADAPTER = SAMPLES / "custom_server.py", SAMPLES / "custom_adapter.py"
NO_PTRACE = (sys.executable, str(SERVERS / "no_ptrace.py"))
SPECPROF_WITHOUT_PTRACE = (*NO_PTRACE, *cli.SPECPROF)


@contextmanager
def launched(path, *arguments, command=SPECPROF_WITHOUT_PTRACE, **options):
    """Gives specprof's process, with the command's pid as `server_pid`."""
    with cli.started("run", "-o", path, *arguments, command=command, **options) as run:
        run.wait_for("started process")
        run.server_pid = int(re.search(r"started process (\d+)", run.stderr)[1])
        try:
            yield run
        finally:
            with suppress(ProcessLookupError):
                os.killpg(run.server_pid, signal.SIGKILL)


def run_to_end(path, *arguments, **options):
    return cli.run("run", "-o", path, *arguments, command=SPECPROF_WITHOUT_PTRACE, **options)


def assert_counts_are_the_scripts_own(result):
    assert result.returncode == 0, result.stderr
    accepted, drafted = re.search(r"accepted (\d+) of (\d+) drafted", result.stderr).groups()
    assert int(accepted) > 0
    assert f"{accepted} of {drafted} drafted tokens" in result.stdout
