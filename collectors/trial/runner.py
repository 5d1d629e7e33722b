"""Ordering a trial from the process that schedules, and keeping its status."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from specprof.collectors.channel.base import Channel, ProbeRunner
from specprof.collectors.channel.messages import Counts, Timing
from specprof.collectors.trial.throughput import ThroughputGuard
from specprof.model.commands import CommandStage, DraftTrial
from specprof.model.facts import Facts
from specprof.model.tables import Tables

PROGRESS_LINES = 5
HALVED = "it halved the server's throughput"
CUT_SHORT = "the recording ended before the trial did"
RESTORED = "the server drafts at its own length again"


class TrialRunner(ProbeRunner[DraftTrial]):
    def __init__(self, find_scheduler: Callable[[], Channel | None]) -> None:
        """`find_scheduler` gives None where that process is on another machine."""
        self._find_scheduler = find_scheduler
        self._scheduler: Channel | None = None  # once it has the order
        self._guard = ThroughputGuard()
        self._round: int | None = None  # that of its latest step

    def see_step(self, number: int, counts: Counts, timings: Mapping[int, Timing]) -> None:
        if counts.trial is not None and self.command is not None:
            self._round = counts.trial.round
            self._guard.see(counts, counts.trial)

    def poll(self, ranks: Mapping[int, Channel], facts: Facts) -> tuple[Tables, Facts]:
        if self.command is None:
            return {}, facts
        if self._scheduler is None:
            scheduler = self._find_scheduler()
            if facts.replicas > 1:
                return {}, self._refuse(facts, f"{DraftTrial.unproven} data parallelism")
            if scheduler is None or len(ranks) < (facts.ranks or 1):
                return {}, self._refuse(facts, f"{DraftTrial.unproven} ranks on other machines")
            self._scheduler = scheduler
            scheduler.order_trial(self._asked_rounds)
        news = self._news
        if "problem" in news:
            return {}, self._refuse(facts, str(news["problem"]))
        if "ended" in news:
            return {}, self._conclude(facts, news["ended"])
        if self._guard.has_halved:
            self.call_off()
        facts = self._told_in(facts, ended=CUT_SHORT)  # which holds if specprof is killed
        if lengths := facts.trial.get("lengths"):
            self.tell(CommandStage.RUNNING, self._progress(lengths))
        return {}, facts

    def call_off(self) -> None:
        if self._scheduler is not None:
            self._scheduler.order_trial(0)

    def finish(self, facts: Facts) -> tuple[Tables, Facts]:
        if self.command is None:
            return {}, facts
        if "problem" in self._news:
            return {}, self._refuse(facts, str(self._news["problem"]))
        return {}, self._conclude(facts, "" if self._news.get("ended") == "" else CUT_SHORT)

    @property
    def _news(self) -> dict[str, Any]:
        return {} if self._scheduler is None else self._scheduler.trial_news

    @property
    def _asked_rounds(self) -> int:
        assert self.status is not None
        return self.status.command.rounds

    def _progress(self, lengths: list[int]) -> str:
        """It changes only a few times, since each new text is a line in the terminal."""
        if self._round is None:
            return f"draft lengths {', '.join(map(str, lengths))} will take turns as steps come"
        stride = -(-self._asked_rounds // PROGRESS_LINES)
        done = max(self._round - 1, 0) // stride * stride
        return f"{done} of {self._asked_rounds} rounds done"

    def _refuse(self, facts: Facts, reason: str) -> Facts:
        problem = f"{reason}. {DraftTrial.way_out}"
        facts = facts.updated({"trial": {"asked_rounds": self._asked_rounds, "problem": problem}})
        self.tell(CommandStage.REFUSED, facts.trial.get("problem", ""))
        return facts

    def _conclude(self, facts: Facts, ended: object) -> Facts:
        facts = self._told_in(facts, ended=HALVED if ended and self._guard.has_halved else ended)
        early = facts.trial.get("ended")
        outcome = f"stopped early, because {early}" if early else "finished"
        self.tell(CommandStage.DONE, f"{outcome}; {RESTORED}", has_run=self._round is not None)
        return facts

    def _told_in(self, facts: Facts, **outcome: object) -> Facts:
        return facts.updated(
            {"trial": {**self._news, "asked_rounds": self._asked_rounds, **outcome}}
        )
