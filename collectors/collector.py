"""A collector watches one server, and gives new rows each time that it is polled.

Each way of reaching a server is a subclass of Collector. Whatever is measured beside that, such as
the GPUs' links, is an Extension. Whatever the user can ask for meanwhile is a command, which a
Runner carries out.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar

from specprof.model.commands import Command, CommandStage, CommandStatus
from specprof.model.facts import Facts
from specprof.model.state import State
from specprof.model.tables import Tables

C = TypeVar("C", bound=Command)


class ServerProcess(NamedTuple):
    pid: int
    rank: int | None  # None for one that only schedules
    replica: int = 0


class Extension:
    """The collector calls these on the recorder's thread, so none may wait for long."""

    def after_poll(self, collector: Collector, tables: Tables) -> None:
        """It may add to the collector's facts, but not change the rows."""

    def before_detach(self) -> None:
        pass

    def after_detach(self, collector: Collector, tables: Tables) -> None:
        """This is called also if detaching failed."""

    def take_rows(self) -> Tables:
        """Those of its own tables."""
        return {}


class Runner(Generic[C]):
    """It holds the latest command of one kind. Its status is replaced whole, for other threads."""

    status: CommandStatus[C] | None = None

    @property
    def command(self) -> C | None:
        """The one that is waiting or running."""
        status = self.status
        return status.command if status is not None and status.is_open else None

    def tell(self, stage: CommandStage, detail: str, has_run: bool = False) -> None:
        assert self.status is not None
        self.status = replace(self.status, stage=stage, detail=detail, has_run=has_run)


class Collector(ABC):
    def __init__(self, state: State, facts: Facts) -> None:
        self.state, self.facts = state, facts
        # Why it has ended; until then, what it is waiting for, if that is known. As in an error's
        # message, any lines after the first say what to do about it.
        self.cause = ""
        self.is_worth_retrying = False  # the cause of its failure may pass
        self.may_be_loading = False  # it is hooked, but its engine cannot tell when it has loaded
        self.newest_step: int | None = None
        self.why_no_runner = "it must enter the server"  # the reason to refuse other commands
        self._runners: Mapping[type[Command], Runner[Any]] = {}
        self._given: list[Runner[Any]] = []
        self._extensions: list[Extension] = []

    @property
    def has_ended(self) -> bool:
        return self.state.is_final

    @property
    def processes(self) -> list[ServerProcess]:
        """Those that it watches on this machine."""
        return []

    @property
    def rank_count(self) -> int:
        """Of those that it records. It is 0 while that is unknown."""
        return sum(process.rank is not None for process in self.processes)

    @property
    def statuses(self) -> list[CommandStatus[Command]]:
        """Of the latest command of each kind, in the order in which they were given."""
        return [runner.status for runner in self._given if runner.status is not None]

    def can_take(self, command: Command) -> bool:
        return type(command) in self._runners and self._may_follow(command)

    def give(self, command: Command) -> None:
        """Any thread may call this. It does nothing if an earlier command rules this one out."""
        if not self._may_follow(command):
            return
        if runner := self._runners.get(type(command)):
            runner.status = CommandStatus(command)
        else:
            runner = Runner()
            runner.status = CommandStatus(command, CommandStage.REFUSED, self.why_no_runner)
        self._given = [*(other for other in self._given if other is not runner), runner]

    def extend(self, *extensions: Extension) -> None:
        self._extensions += extensions

    def poll(self) -> Tables:
        """Take the new rows. Call this often: a probe that hears nothing for 8 s leaves."""
        tables = self._poll()
        for steps in filter(len, tables.get("steps", [])):
            self.newest_step = max(self.newest_step or 0, int(steps[:, 0].max()))
        for extension in self._extensions:
            extension.after_poll(self, tables)
        # Any rows are taken for traffic, so those of extensions wait for those of a step.
        return self._with_rows_of_extensions(tables) if tables else tables

    def detach(self) -> Tables:
        """Leave the server as it was, and take the last rows."""
        for extension in self._extensions:
            extension.before_detach()
        tables: Tables = {}
        try:
            tables = self._detach()
        finally:
            for extension in self._extensions:
                extension.after_detach(self, tables)
        return self._with_rows_of_extensions(tables)

    @abstractmethod
    def _poll(self) -> Tables: ...

    @abstractmethod
    def _detach(self) -> Tables: ...

    def _notice(self, text: str) -> None:
        if text not in self.facts.notices:
            known = self.facts.updated({"notices": [*self.facts.notices, text]}).notices
            self.facts = replace(self.facts, notices=list(dict.fromkeys(known)))  # once cleaned

    def _end(self, state: State, cause: str) -> None:
        if not self.has_ended:
            self.state, self.cause = state, cause

    def _may_follow(self, command: Command) -> bool:
        return all(map(command.may_follow, self.statuses))

    def _with_rows_of_extensions(self, tables: Tables) -> Tables:
        for extension in self._extensions:
            tables = tables | extension.take_rows()
        return tables
