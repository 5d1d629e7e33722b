import shutil
import subprocess
import sys

from click.testing import CliRunner

from specprof.cli import verbs
from specprof.errors import SpecprofError

KILLED_WRITER = """
import os, sys
from pathlib import Path
from specprof.recording.writer import Writer
from tests.support.recordings import Step, write_recording
writer = Writer(Path(sys.argv[1]))
writer.close = lambda: os._exit(0)
write_recording(writer.store.path, [Step()] * 60, writer=writer)
"""


def invoke(*words):
    """A verb in this process. Gives what it printed, or its error."""
    result = CliRunner().invoke(verbs, list(map(str, words)))
    if isinstance(result.exception, SpecprofError):
        return str(result.exception)
    assert result.exit_code == 0, result.output
    return result.output


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_killed(path):
    subprocess.run([sys.executable, "-c", KILLED_WRITER, path], check=True)
    return path


def copy_with_companions(path, to):
    for file in path.parent.glob(f"{path.name}*"):
        shutil.copy(file, to.with_name(file.name.replace(path.name, to.name)))
    return to
