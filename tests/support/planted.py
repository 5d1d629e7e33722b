"""Starting tests/servers/planted.py: a real transformers server, with delays on request."""

import sys
from contextlib import contextmanager

from specprof.samples.launcher import ENVIRONMENT, running_server
from tests.support.toy import SERVERS


@contextmanager
def planted_server(ranks, *flags):
    environment = dict(ENVIRONMENT)
    if "--cuda" in flags:
        del environment["CUDA_VISIBLE_DEVICES"]
    command = [sys.executable, str(SERVERS / "planted.py"), *flags]
    with running_server(command, ranks, environment=environment) as server:
        yield server
