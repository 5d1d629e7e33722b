"""One start of the user's server, from waiting until it is ready to seeing all of it gone."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from specprof.collectors.endpoints.client import Address, Client, NoReply
from specprof.collectors.inject.door.environment import environment_with_door
from specprof.collectors.jobs.job import Stopped
from specprof.collectors.jobs.kept import KeptCommand, kept
from specprof.collectors.jobs.outcomes import ending_of
from specprof.collectors.load import readiness
from specprof.collectors.load.completions import LoadFailed
from specprof.errors import SpecprofError
from specprof.session.console import progress, say
from specprof.session.launch import ServerLog
from specprof.session.signals import StopRequest
from specprof.session.sweep.folder import Folder, name_of
from specprof.session.sweep.plan import Plan

TICK_S = 0.2
REMINDER_S = 60.0
LONGEST_CLOSING_S = 30.0  # of the port, as of a container that ends after its `docker run`


class StartFailed(SpecprofError):
    """The message is a clause, and any lines after it are the end of the server's log."""


@dataclass
class Server:
    command: KeptCommand
    log: ServerLog
    stop: StopRequest
    model: str = ""  # the name that requests give
    concurrencies: list[int] = field(default_factory=list)  # whose load it has had
    remembers_answers: bool = False  # its lookup may keep a cache from one request to the next

    def check(self) -> None:
        """Call it often: it raises once the user has asked to stop, or the server has ended."""
        if self.stop.is_requested():
            raise Stopped
        code = self.command.returncode
        if code or (code == 0 and not self.command.has_processes):
            raise LoadFailed(f"the server {ending_of(code)}")


def refuse_if_taken(address: Address) -> None:
    if readiness.is_taken(address):
        raise SpecprofError(
            f"something already answers at {address}, and would be measured in place of the "
            "server that `tune` starts. Stop it, or use another port in --url and the command."
        )


@contextmanager
def started(plan: Plan, length: int, folder: Folder, stop: StopRequest) -> Iterator[Server]:
    _wait_until_free(plan.address, stop)
    with ExitStack() as stack:
        log, environment = folder.new_log(name_of(length), stack), environment_with_door(None)
        command = kept(plan.command(length), environment, log.fd, stop.is_repeated)
        server = Server(stack.enter_context(command), log, stop)
        try:
            server.model = _wait_until_ready(server, plan)
        except LoadFailed as failure:
            lines = "\n".join(f"    {line}" for line in log.last_lines())
            raise StartFailed(f"{failure}. Its output is in {log.path}", lines) from None
        yield server


def _wait_until_free(address: Address, stop: StopRequest) -> None:
    deadline = time.monotonic() + LONGEST_CLOSING_S
    while not stop.is_requested() and readiness.is_taken(address) and time.monotonic() < deadline:
        time.sleep(TICK_S)
    if stop.is_requested():
        raise Stopped
    refuse_if_taken(address)


def _wait_until_ready(server: Server, plan: Plan) -> str:
    client = Client(plan.address, readiness.TIMEOUT_S)
    began_s, reminders = time.monotonic(), 0
    with progress("  waiting for the server"):
        while True:
            server.check()
            try:
                return readiness.ready_model(client)
            except NoReply as error:
                cause = error.cause
            waited_s = time.monotonic() - began_s
            if waited_s > plan.start_timeout_s:
                limit = f"--start-timeout {plan.start_timeout_s:g}"
                raise LoadFailed(f"the server was not ready within {limit}: {cause}")
            if waited_s // REMINDER_S > reminders:
                reminders += 1
                say(f"  still waiting after {reminders} min: {cause}; see {server.log.path}")
            time.sleep(TICK_S)
