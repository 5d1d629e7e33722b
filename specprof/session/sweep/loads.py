"""What puts a server to work: specprof's own client, or the user's command."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack

from specprof.collectors.endpoints.client import Address
from specprof.collectors.jobs.kept import kept
from specprof.collectors.jobs.outcomes import ending_of
from specprof.collectors.load.completions import Answers, LoadFailed, send
from specprof.collectors.load.warm_up import warm_up_bodies
from specprof.collectors.traffic.exchanges import JsonObject
from specprof.model.facts import ClientFacts
from specprof.session.console import progress, say
from specprof.session.sweep.folder import Folder, Run
from specprof.session.sweep.server import Server
from specprof.session.sweep.shares import Shares, overlap
from specprof.session.sweep.templates import Template

TICK_S = 0.1
DEATH_S = 0.5  # until a crash is known


class Load(ABC):
    """Its methods raise LoadFailed."""

    def __init__(self, address: Address, usual_body: JsonObject) -> None:
        self._address, self._usual_body = address, usual_body

    def warm_up(self, server: Server, concurrency: int) -> None:
        bodies = warm_up_bodies(concurrency, self._usual_body)
        self._send(server, bodies, concurrency, "  warming up")

    @abstractmethod
    def apply(self, server: Server, run: Run) -> ClientFacts:
        """Returns what the client saw."""

    @abstractmethod
    def needs_new_server(self, server: Server, concurrency: int) -> bool:
        """Whether what this one has answered would flatter the next run."""

    def _send(
        self, server: Server, bodies: Sequence[JsonObject], concurrency: int, doing: str
    ) -> Answers:
        with progress(doing) as advance:

            def watch(ended: int) -> None:
                server.check()
                advance(ended, len(bodies))

            try:
                return send(self._address, server.model, bodies, concurrency, watch)
            except LoadFailed:
                time.sleep(DEATH_S)
                server.check()  # its end says more than a broken connection
                raise


class TrafficLoad(Load):
    def __init__(self, address: Address, bodies: Sequence[JsonObject], shares: Shares) -> None:
        super().__init__(address, bodies[0])
        self._bodies, self._shares = bodies, shares

    def apply(self, server: Server, run: Run) -> ClientFacts:
        share = self._shares[run.concurrency]
        bodies = self._bodies[share.start : share.stop]
        doing = f"  sending {len(bodies)} requests, {run.concurrency} at once"
        answers = self._send(server, bodies, run.concurrency, doing)
        if answers.refused:
            say(
                f"  the server refused {len(answers.refused)} of {len(bodies)} requests with "
                f"status {answers.refused[0]}, as when a prompt is too long. They are left out."
            )
        if answers.has_busy_client:
            say(
                "  specprof's client needed most of a core, and may have kept the server waiting. "
                "For so much load, give --load a client with several processes."
            )
        return answers.client_facts()

    def needs_new_server(self, server: Server, concurrency: int) -> bool:
        """With any drafter: a prefix cache would shorten the time to the first token."""
        share = self._shares[concurrency]
        return any(overlap(share, self._shares[earlier]) for earlier in server.concurrencies)


class CommandLoad(Load):
    def __init__(self, address: Address, command: Template, folder: Folder) -> None:
        super().__init__(address, {})
        self._command, self._folder = command, folder

    def apply(self, server: Server, run: Run) -> ClientFacts:
        words = self._command.words(run.concurrency)
        with ExitStack() as stack:
            log = self._folder.new_log(f"{run.name}-load", stack)
            command = stack.enter_context(kept(words, os.environ, log.fd, server.stop.is_repeated))
            stack.enter_context(progress(f"  running --load, {run.concurrency} at once"))
            while (code := command.returncode) is None:
                server.check()
                time.sleep(TICK_S)
        server.check()  # a client may count failed requests, and exit with 0
        if code:  # its output is not shown, since it may hold prompts and answers
            raise LoadFailed(f"the command of --load {ending_of(code)} (see {log.path})")
        return ClientFacts()

    def needs_new_server(self, server: Server, concurrency: int) -> bool:
        """The command may well send the same prompts each time."""
        return server.remembers_answers
