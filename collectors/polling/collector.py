"""The collector of `attach --url`. A thread of its own polls, so no reply holds up the recorder."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Sequence
from typing import Any

from specprof.collectors.collector import Collector, Runner
from specprof.collectors.endpoints.client import Client, NoReply
from specprof.collectors.endpoints.profiler import TracePlace
from specprof.collectors.engines.registry import ENGINES
from specprof.collectors.polling.burst import BurstOutcome, EngineBurst
from specprof.collectors.polling.server import NotOneServer, PolledServer
from specprof.collectors.windows import Window, window_tables
from specprof.errors import SpecprofError
from specprof.model.commands import Command, CommandStage, KernelBurst
from specprof.model.state import State
from specprof.model.tables import Tables
from specprof.redaction import plain_text

INTERVAL_S = 1.0
BURST_INTERVAL_S = 0.25
SETTLE_S = 0.1  # counters can trail a request's reply
LAST_POLL_S = 3.0
NO_LAST_POLL = "the last poll got no answer, so steps after the one before it are missing"


class UrlCollector(Collector):
    def __init__(
        self,
        client: Client,
        commands: Sequence[Command] = (),
        place: TracePlace | None = None,
        interval_s: float = INTERVAL_S,
    ) -> None:
        """Raises SpecprofError unless an engine answers, and is able to carry out `commands`."""
        self._client, self._interval_s = client, interval_s
        self._place, self._runner = place or TracePlace(), Runner[KernelBurst]()
        self._server = PolledServer(client)
        self._extra: dict[int, dict[str, Any]] = {}  # by run
        super().__init__(State.RECORDING, self._server.facts(self._extra))
        self._burst: EngineBurst | None = None
        self._burst_run = self._window_count = 0
        self._had_steps = False  # in the poll before
        if ENGINES[self.facts.engine or ""].profiler() is not None:
            self._runners = {KernelBurst: self._runner}
        for command in commands:
            try:
                if isinstance(command, KernelBurst):
                    EngineBurst(client, self._server.run, self._place, command.steps)
            except SpecprofError as error:
                raise SpecprofError(f"--kernels cannot be used: {error}.") from None
        self._news: queue.SimpleQueue[list[Window] | Exception] = queue.SimpleQueue()
        self._leaving, self._lock = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._keep_polling, name="poller", daemon=True)
        self._thread.start()

    @property
    def rank_count(self) -> int:
        return self.facts.ranks or 0

    def _poll(self) -> Tables:
        windows: list[Window] = []
        while not self._news.empty():
            if isinstance(news := self._news.get(), Exception):
                raise news
            windows += news
        tables = window_tables(windows, self._window_count)
        self._window_count += len(windows)
        with self._lock:
            if self._burst is not None and not self._burst.is_alive():
                tables |= self._burst.outcome.tables
                self._conclude(self._burst.outcome, self._burst.has_profiled)
            elif self._burst is not None and not self._burst.is_in_server:
                self._runner.tell(CommandStage.RUNNING, "reading the traces")
            self.facts = self._server.facts(self._extra)
        return tables

    def _detach(self) -> Tables:
        with self._lock:
            self._leaving.set()
            burst = self._burst
        if burst is not None:
            burst.called_off.set()
            burst.join()
        elif self._runner.command:
            self._conclude(BurstOutcome(problem="the server had no traffic"))
        self._thread.join(LAST_POLL_S)
        if self._thread.is_alive() or self.state is State.UNREACHABLE:
            self._add({"notices": [NO_LAST_POLL]}, self._server.run.run)
        return self._poll()

    def _keep_polling(self) -> None:
        try:
            is_last = False
            while not (is_last or self.has_ended):
                interval_s = min(self._interval_s, BURST_INTERVAL_S)
                if is_last := self._leaving.wait(interval_s if self._burst else self._interval_s):
                    time.sleep(SETTLE_S)
                self._poll_once()
        except Exception as error:
            self._news.put(error)

    def _poll_once(self) -> None:
        burst, before = self._burst, self._server.latest
        was_profiling = burst is not None and burst.is_in_server
        if was_profiling:
            self._server.leave_untimed()
        try:
            windows = self._server.poll()
        except NoReply as error:
            self.cause, self.state = plain_text(error.cause), State.UNREACHABLE
            return
        except NotOneServer as error:
            self.cause, self.state = str(error), State.SERVER_GONE
            return
        self.state, self.cause = State.RECORDING, ""
        if was_profiling:
            self._server.leave_untimed()  # the stall as it stops shows in the next step
        self._news.put(windows)
        now = self._server.latest
        has_requests = now is not None and now.has_requests
        has_steps = bool(windows or (before and now and now.decoded_tokens > before.decoded_tokens))
        if burst is not None:
            steps = max((w.steps or w.request_steps or 0 for w in windows), default=0)
            burst.see(steps, is_busy=has_steps or has_requests)
        elif command := self._runner.command:
            self._start_burst(command.steps, has_steps and (has_requests or self._had_steps))
        self._had_steps = has_steps

    def _start_burst(self, steps: int, has_traffic: bool) -> None:
        with self._lock:
            if self._leaving.is_set():
                return
            self._burst_run = self._server.run.run
            if not has_traffic:
                self._runner.tell(CommandStage.WAITING, "waiting for traffic")
                return
            try:
                self._burst = EngineBurst(self._client, self._server.run, self._place, steps)
            except SpecprofError as error:
                self._conclude(BurstOutcome(problem=str(error)))
                return
            self._runner.tell(CommandStage.RUNNING, f"profiling {steps} steps as they come")
            self._server.leave_untimed()
            self._burst.start()

    def _conclude(self, outcome: BurstOutcome, has_run: bool = False) -> None:
        command, problem = self._runner.command, plain_text(outcome.problem)
        assert command is not None
        burst = {"asked_steps": command.steps, "steps": outcome.steps}
        told = {"burst": burst | {"ended": outcome.ended, "problem": problem}}
        self._add(outcome.facts | told | {"notices": outcome.notices}, self._burst_run)
        stage = CommandStage.REFUSED if problem else CommandStage.DONE
        self._runner.tell(stage, problem or f"{outcome.steps} steps measured", has_run)
        self._burst = None

    def _add(self, facts: dict[str, Any], run: int) -> None:
        known = self._extra.get(run, {})
        notices = [*known.get("notices", ()), *facts["notices"]]
        self._extra[run] = known | facts | {"notices": notices}
