"""A user's command that cannot outlive specprof, and neither can anything that it starts."""

from __future__ import annotations

import json
import os
import select
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO

import psutil

from specprof.collectors.jobs import keeper
from specprof.collectors.jobs.job import main_of
from specprof.collectors.jobs.outcomes import cannot_start
from specprof.collectors.processes import family_of


class KeptCommand:
    def __init__(self, process: subprocess.Popen[bytes], news: IO[bytes]) -> None:
        self.keeper_pid = process.pid  # all of the command's processes are below it
        self._keeper, self._news = process, news
        self._returncode: int | None = None

    @property
    def returncode(self) -> int | None:
        """None while the command runs."""
        if self._returncode is None and select.select([self._news], [], [], 0)[0]:
            self._returncode = int(self._news.readline() or self._keeper.wait())
        return self._returncode

    @property
    def has_processes(self) -> bool:
        """A launcher may exit, and leave its server in the background."""
        return self._keeper.poll() is None and len(family_of(psutil.Process(self.keeper_pid))) > 1


@contextmanager
def kept(
    command: Sequence[str],
    environment: Mapping[str, str],
    output_fd: int,
    is_hurried: Callable[[], bool] = bool,
) -> Iterator[KeptCommand]:
    """All of it has ended when the block has. It gets SIGTERM, and SIGKILL later or if hurried."""
    with subprocess.Popen(
        main_of(keeper.__name__),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=output_fd,
        bufsize=0,
        start_new_session=True,  # so that it lives through whatever ends specprof's terminal
    ) as process:
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            # Not as arguments, by which the keeper would be taken for the server.
            with open(process.stdin.fileno(), "w", closefd=False) as orders:
                orders.write(f"{json.dumps([list(command), dict(environment)])}\n")
            if error_number := int(process.stdout.readline() or 0):
                raise cannot_start(command[0], OSError(error_number, os.strerror(error_number)))
            yield KeptCommand(process, process.stdout)
        finally:
            process.stdin.close()
            while process.returncode is None:
                if is_hurried():
                    process.send_signal(keeper.HURRY)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(keeper.TICK_S)
