"""What a source saw, and what it can tell. Its readers ask for an ability, never for a kind."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pandas as pd

from specprof.analysis.arrays import Floats, floats
from specprof.analysis.observe.timed import TimedSteps
from specprof.analysis.observe.trial_steps import TrialSteps
from specprof.model.facts import Facts
from specprof.model.figure import Absent, Column, Figure, Known
from specprof.model.reasons import Reason, Why
from specprof.recording.reader import Recording
from specprof.records import StepKind

COUNTS = ("request_steps", "drafts", "drafted", "accepted", "delivered")
# The figures that are worked out from those.
OF_COUNTS = ("tokens_per_step", "accept_length", "accept_rate", "coverage", "accepted_by_position")
# A step that a burst or the start of tracing slowed is told apart. The last three are a window's.
KINDS = (*(kind.name.lower() for kind in StepKind), "burst", "stall", "timed", "untimed", "total")


@dataclass(frozen=True)
class SourceKind:
    """The abilities of one kind of source."""

    name: str  # for showing, never for deciding
    has_single_steps: bool  # or else totals over windows of many steps
    states_everything: bool  # or else a setting or a context length that it lacks is unknown
    has_probe: bool = False  # which numbers the ranks across replicas, and reads the model's shape
    traces_every_step: bool = False
    names_model_as_served: bool = False  # which may be an alias
    can_record_longer: bool = False


@dataclass(frozen=True)
class DraftCounts:
    """Of drafts and tokens, in steps of every kind."""

    rows: Mapping[str, Floats]  # COUNTS and `real_drafts`, each row for some steps. NaN is absent
    drafters: pd.DataFrame
    speculating: bool = True  # also where the source does not say that it is off
    draft_depth: int | None = None
    least_depth: int | None = None  # what the acceptance shows, where the depth is not stated
    by_position: list[float] | None = None
    first_position_by_replica: Mapping[int, float] = field(default_factory=dict)  # where told
    seen_steps: float = 0  # request steps or drafts, counted or assumed
    # What the engine printed, for where the rows cannot tell:
    printed_accept_length: float | None = None
    printed_tokens_per_step: float | None = None

    @property
    def shows_drafts(self) -> bool:
        return bool(self.printed_accept_length or (self.rows["drafted"] > 0).any())


@dataclass(frozen=True)
class Observations:
    """A figure's name is its key in the JSON, or a part of the step, or "collectives"."""

    recording: Recording
    source: SourceKind
    counts: DraftCounts
    timed: TimedSteps
    rows: int  # the source's own steps or windows
    timed_rows: int
    estimated: Mapping[str, Reason]  # the figures that are estimates, and from what
    absent: Mapping[str, Reason]  # why a figure is absent, if it turns out to be
    otherwise_absent: Reason
    whole_sums: pd.DataFrame | Absent  # the collectives of steps of every kind
    # Only the dashboard needs these of a long recording.
    listing: Callable[[], pd.DataFrame]  # a number, a position in KINDS and figures for each row
    over_time: Callable[[], pd.DataFrame]  # `at_ns`, `weight`, `tokens_per_step`, `accept_length`
    to_measure_parts: Reason | None = None  # how, where one thing gets those that are absent
    to_measure_idle: Reason | None = None
    printed_ms: Mapping[str, float] = field(default_factory=dict)  # phases, timed step or not
    running: float | None = None  # the mean of the requests that it says ran, while any did
    trial: TrialSteps | None = None  # `recording` and all else here are without these steps

    @property
    def facts(self) -> Facts:
        return self.recording.facts

    @property
    def graph_modes(self) -> dict[str, Known]:
        """Each mode's share of the timed decode steps, which a window counts by its batch."""
        shares = self.timed.steps["graph_mode"].value_counts(normalize=True)
        return {str(mode): self.known("batch", share) for mode, share in shares[shares > 0].items()}

    def figure(self, name: str, value: float | None, *needs: Figure) -> Figure:
        """With the marks that this source gives it. `needs` can explain why there is no value."""
        return self.lacking(name, *needs) if value is None else self.known(name, value)

    def known(self, name: str, value: float) -> Known:
        return Known(value, self.estimated.get(name))

    def lacking(self, name: str, *needs: Figure) -> Absent:
        if name in self.absent:
            return Absent(self.absent[name])
        lacking = (each for each in needs if isinstance(each, Absent))
        return next(lacking, Absent(self.otherwise_absent))

    def columns(self) -> dict[str, Column]:
        return {
            str(name): Column(floats(values), self.estimated.get(str(name)))
            for name, values in self.listing().items()
        }


def stated(sentences: Mapping[str, str]) -> dict[str, Reason]:
    return {name: Why.STATED(sentence) for name, sentence in sentences.items()}


def without_speculation(*names: str) -> dict[str, Reason]:
    """Why the figures of drafts are absent, and any that are named."""
    of_drafts = ("accept_length", "accept_rate", "accepted_by_position")
    return dict.fromkeys((*of_drafts, *names), Why.SPECULATION_IS_OFF())
