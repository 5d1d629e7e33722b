"""Making the runs that are missing, one length after the other, and going on past failures."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from specprof.collectors.collector import Collector
from specprof.collectors.endpoints.client import Client, NoReply
from specprof.collectors.load.completions import LoadFailed
from specprof.errors import SpecprofError
from specprof.locks import try_lock
from specprof.model.facts import ClientFacts, Facts
from specprof.session.console import say
from specprof.session.signals import StopRequest
from specprof.session.sweep.folder import Folder, Run
from specprof.session.sweep.loads import CommandLoad, Load, TrafficLoad
from specprof.session.sweep.plan import PLAIN, Plan
from specprof.session.sweep.recording import NothingRecorded, attached, polled, record
from specprof.session.sweep.server import Server, StartFailed, refuse_if_taken, started
from specprof.session.sweep.shares import Shares, dealt, overlap
from specprof.session.sweep.templates import Template

MOST_FRUITLESS_LENGTHS = 3  # chosen by the forecast, before the flags are taken to be wrong


class NotSpeculating(LoadFailed):
    """The flags of --with had no effect, so no other concurrency is worth a run."""


class Sweep:
    def __init__(self, plan: Plan, folder: Path | None, until: ExitStack) -> None:
        """It starts nothing, and raises for whatever can be seen to stand in the way."""
        self._plan, self.folder = plan, Folder(folder, plan, until)
        self._shares: Shares = {}
        self._load: Load
        if isinstance(plan.load, Template):
            self._load = CommandLoad(plan.address, plan.load, self.folder)
        else:
            earlier = self.folder.earlier_shares
            self._shares = dealt(len(plan.load), plan.concurrencies, plan.requests, earlier)
            self._load = TrafficLoad(plan.address, plan.load, self._shares)
        Client(plan.address)  # it checks the key
        refuse_if_taken(plan.address)
        if not try_lock(f"tune at port {plan.address.port}", until):
            raise SpecprofError(f"another `specprof tune` uses {plan.address}. Use another port.")
        self._failed: set[Run] = set()
        self._attaches = True  # until that has failed once

    def run(self, stop: StopRequest) -> None:
        """Raises Stopped if the user asks for that, and SpecprofError if nothing can be tuned."""
        self.folder.prepare(self._shares)
        self._introduce()
        self._measure(PLAIN, stop)
        if PLAIN not in self._measured_lengths():
            raise SpecprofError("the plain server could not be measured, for the reason above.")
        for length in self._lengths():
            self._measure(length, stop)
        if self._failed and self._measured_lengths() == {PLAIN}:
            raise SpecprofError(
                "no run with the flags of --with worked, for the reasons above. The plain runs "
                f"are kept: with -o {self.folder.path}, other flags can use them."
            )
        if self._failed:
            names = ", ".join(run.name for run in sorted(self._failed))
            say(f"these runs failed, and the same command tries them again: {names}")

    def _introduce(self) -> None:
        done = len(self.folder.finished())
        resumed = f", which has {done} from before" if done else ""
        say(f"the runs go to {self.folder.path}{resumed}")
        shares = [self._shares[each] for each in self._plan.concurrencies if each in self._shares]
        if any(itertools.starmap(overlap, itertools.combinations(shares, 2))):
            say(
                "there are too few prompts for each concurrency to have its own, so the server "
                "is restarted before it would get one twice. More prompts would save those starts."
            )

    def _measured_lengths(self) -> set[int]:
        return {run.length for run in self.folder.finished()}

    def _lengths(self) -> Iterator[int]:
        if self._plan.lengths:
            yield from self._plan.lengths
            return
        yield from sorted(self._measured_lengths() - {PLAIN})  # some may lack a concurrency
        while (length := self._next_length()) is not None:
            yield length

    def _next_length(self) -> int | None:
        from specprof.analysis.tuning.next_run import length_worth_a_start
        from specprof.session.sources import open_each_source

        measured = self._measured_lengths()
        fruitless = {run.length for run in self._failed} - measured
        if len(fruitless) >= MOST_FRUITLESS_LENGTHS:
            return None
        with ExitStack() as stack:
            recordings = open_each_source(self.folder.recordings(), stack)
            return length_worth_a_start(recordings, measured | fruitless)

    def _missing(self, length: int) -> list[Run]:
        settled = {*self.folder.finished(), *self._failed}
        runs = (Run(length, concurrency) for concurrency in self._plan.concurrencies)
        return [run for run in runs if run not in settled]

    def _measure(self, length: int, stop: StopRequest) -> None:
        title = "the plain server" if length == PLAIN else f"the server with draft length {length}"
        again = ""
        while runs := self._missing(length):
            say(f"starting {title}{again}")
            again, began_s = " again", time.monotonic()
            try:
                with started(self._plan, length, self.folder, stop) as server:
                    say(f"  ready after {time.monotonic() - began_s:.0f} s")
                    self._make_runs(server, runs)
            except StartFailed as failure:
                say(f"  it did not start: {failure}")
                self._failed.update(runs)

    def _make_runs(self, server: Server, runs: list[Run]) -> None:
        """As many as this process can take. After a failure, its state is not trusted."""
        for at, run in enumerate(runs):
            if self._load.needs_new_server(server, run.concurrency):
                say("  its caches may know the next prompts, so it is restarted")
                return
            try:
                self._load.warm_up(server, run.concurrency)
                self._make_run(server, run)
            except LoadFailed as failure:
                say(f"  concurrency {run.concurrency} failed: {failure}")
                say(f"  the server's output is in {server.log.path}")
                is_hopeless = isinstance(failure, NotSpeculating) or not server.concurrencies
                if isinstance(failure, NothingRecorded) and self._attaches:
                    self._stop_attaching("attaching recorded nothing")
                else:
                    self._failed.update(runs[at:] if is_hopeless else [run])
                return

    def _make_run(self, server: Server, run: Run) -> None:
        def apply_load() -> ClientFacts:
            asked = ClientFacts(draft_length=run.length, concurrency=run.concurrency)
            return asked | self._load.apply(server, run)

        server.concurrencies.append(run.concurrency)
        collector, path = self._collector(server), self.folder.recording(run)
        facts = record(collector, path, apply_load, lambda facts: _check_speculation(facts, run))
        server.remembers_answers = run.length != PLAIN and _may_remember_answers(facts)
        say(f"  concurrency {run.concurrency}: {_summary(facts.client)}saved {path}")

    def _collector(self, server: Server) -> Collector:
        if self._attaches:
            try:
                return attached(server)
            except SpecprofError as error:
                server.check()
                why_not = error.summary.partition("\n")[0].removesuffix(".")  # without the fixes
            self._stop_attaching(f"specprof cannot attach to it: {why_not}")
        try:
            return polled(self._plan.address)
        except NoReply as error:
            server.check()
            raise SpecprofError(f"the server cannot be recorded through its URL: {error}") from None

    def _stop_attaching(self, reason: str) -> None:
        self._attaches = False
        say(f"  recording through the server's URL from now on, since {reason}")


def _check_speculation(facts: Facts, run: Run) -> None:
    if run.length == PLAIN and facts.method is not None:
        raise SpecprofError(
            f"the server speculates ({facts.method}) without the flags of --with. Give the plain "
            "server after --, and move the flags for speculation to --with."
        )
    if run.length != PLAIN and facts.method is None:
        raise NotSpeculating("the server did not speculate, although it got the flags of --with")
    if run.length != PLAIN and facts.draft_depth not in (None, run.length):
        say(f"  note: the server gives its draft length as {facts.draft_depth}. Check --with.")


def _may_remember_answers(facts: Facts) -> bool:
    traits = facts.traits
    if traits.lookup is not None:
        return traits.lookup.is_shared is not False
    return facts.has_windows and not traits.drafts_token_by_token  # a URL may not name the drafter


def _summary(client: ClientFacts) -> str:
    if "tokens_per_s" not in client:
        return ""
    return (
        f"{client['tokens_per_s']:,.1f} tok/s, first token in {client['first_token_ms']:,.0f} ms; "
    )
