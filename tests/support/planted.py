"""Starting tests/servers/planted.py: a real transformers server, with delays on request."""

import sys
from contextlib import contextmanager

from specprof.samples.launcher import ENVIRONMENT, running_server
from tests.support.toy import SERVERS


@contextmanager
def planted_server(ranks, *flags):
    environment = {**ENVIRONMENT, "PYTHONFAULTHANDLER": "1"}
    if "--cuda" in flags:
        del environment["CUDA_VISIBLE_DEVICES"]
    command = [sys.executable, str(SERVERS / "planted.py"), *flags]
    with running_server(command, ranks, environment=environment) as server:
        yield server


def last_words(server):
    """Each rank's exit code, and the end of its log without the lines for requests."""
    words = []
    for rank, process in enumerate(server.job.ranks):
        lines = [line for line in server.job.log(f"rank {rank}").splitlines() if "POST" not in line]
        words += [f"rank {rank} has the exit code {process.poll()}", *lines[-60:]]
    return "\n".join(words)
