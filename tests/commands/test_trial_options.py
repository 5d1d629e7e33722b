"""`attach --trial` where it is refused before any server is entered."""

import os
import subprocess
import sys

import pytest

from tests.soak.footprint import holds_probe
from tests.support import cli, in_process
from tests.support.toy import ADAPTER_FILE


@pytest.mark.parametrize(
    ("flags", "phrases"),
    [
        (("--trial", "--url", "http://127.0.0.1:9"), ("with --url", "specprof tune")),
        (("--trial", "--ray", "127.0.0.1:9"), ("with --ray", "specprof tune")),
        (("--trial", "--adapter", ADAPTER_FILE), ("with --adapter", "specprof tune")),
        (("--trial", "--kernels", "20"), ("--trial or --kernels, not both",)),
        (("--trial-rounds", "20"), ("needs --trial",)),
    ],
)
def test_it_is_refused_with_other_ways_of_attaching(flags, phrases):
    cli.assert_user_error(in_process.run("attach", *flags), *phrases)


@pytest.mark.process
def test_another_engine_is_refused_before_it_is_entered(tmp_path):
    titled = ["sglang::scheduler", "-c", "print(flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(titled, executable=os.path.realpath(sys.executable), **pipes) as server:
        server.stdout.readline()
        result = cli.run("attach", "--pid", server.pid, "--trial", "-o", tmp_path / "run.specprof")
        was_entered = holds_probe(server.pid)
        server.kill()
    cli.assert_user_error(result, "draft length of a running SGLang", "specprof tune")
    assert not was_entered
