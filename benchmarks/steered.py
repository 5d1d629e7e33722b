"""Starting steered_server.py, and recording it through the real command."""

import sys
from contextlib import contextmanager
from pathlib import Path

from specprof.samples.launcher import running_server
from specprof.samples.traffic import send
from tests.support import cli


@contextmanager
def steered_server(prompts, tokens, *model):
    """Gives a function that records the prompts under some settings."""
    command = [sys.executable, str(Path(__file__).with_name("steered_server.py")), *model]
    with running_server(command, ranks=2) as server:

        def load(only=None, **settings):
            for prompt in prompts[:only]:
                assert (
                    send(server.port, prompt=prompt, tokens=tokens, **settings)["tokens"] == tokens
                )

        def record(path, **settings):
            with cli.attached(server.pids[0], path):
                load(**settings)
            return path

        load()
        yield record
