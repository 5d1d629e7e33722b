"""What a user can tell a collector to do besides recording, and how that is going.

To add one, subclass Command here, and give the collectors that can carry it out a runner for it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, Generic, Protocol, TypeVar

DEFAULT_BURST_STEPS, MOST_BURST_STEPS = 20, 200
FEWEST_TRIAL_ROUNDS, DEFAULT_TRIAL_ROUNDS, MOST_TRIAL_ROUNDS = 6, 30, 1000


class Command:
    name: ClassVar[str]  # each line about it starts with this
    risks: ClassVar[str]  # the user reads them before it is given
    is_brief: ClassVar[bool]  # it ends by itself, and is the recording's status until then

    def may_follow(self, earlier: CommandStatus[Command]) -> bool:
        return not earlier.is_open


class KernelCommand(Command):
    """Kernels are traced once in an attach, since a second time can lose some of them."""

    def may_follow(self, earlier: CommandStatus[Command]) -> bool:
        has_traced = isinstance(earlier.command, KernelCommand) and earlier.has_run
        return super().may_follow(earlier) and not has_traced


@dataclass(frozen=True)
class KernelBurst(KernelCommand):
    steps: int = DEFAULT_BURST_STEPS

    name = "burst"
    is_brief = True
    risks = (
        "A burst runs torch's profiler inside the server. It stalls every request for a moment, up "
        "to seconds, as it starts and as it stops. Steps can stay slower until the server "
        "restarts. In rare set-ups it can hang or crash the server. A second burst in the same "
        "process can lose kernels."
    )


@dataclass(frozen=True)
class ContinuousKernels(KernelCommand):
    name = "kernels"
    is_brief = False
    risks = (
        "Continuous tracing has not yet run on a GPU; try `specprof doctor --self-test` first. It "
        "switches the server's CUPTI on for a few steps at a time, to take 1% of the throughput. "
        "The first window may stall every request. A fault in CUPTI can slow, hang or crash the "
        "server."
    )

    def may_follow(self, earlier: CommandStatus[Command]) -> bool:
        """A probe that was told to stop tracing never starts again."""
        return super().may_follow(earlier) and earlier.command != self


@dataclass(frozen=True)
class DraftTrial(Command):
    """Shorter drafts and none, by turns with the server's own length, on its live traffic."""

    rounds: int = DEFAULT_TRIAL_ROUNDS

    name = "trial"
    is_brief = True
    risks = (
        "A trial changes the draft length of the running server every few steps, and then puts it "
        "back. Requests can be slower meanwhile, and the trial stops if throughput halves. What is "
        "accepted does not change, but a seeded sample can, and so can a near tie in 16-bit "
        "arithmetic. It has not yet run on a GPU."
    )
    unproven: ClassVar = "a trial is not known to be safe with"
    way_out: ClassVar = "Use `specprof tune`, which starts the server at each length"

    def may_follow(self, earlier: CommandStatus[Command]) -> bool:
        """A probe runs only one."""
        return super().may_follow(earlier) and not isinstance(earlier.command, DraftTrial)


class CommandStage(Enum):
    WAITING = auto()
    RUNNING = auto()
    DONE = auto()
    REFUSED = auto()  # it measured nothing


C = TypeVar("C", bound=Command, covariant=True)


@dataclass(frozen=True)
class CommandStatus(Generic[C]):
    command: C
    stage: CommandStage = CommandStage.WAITING
    detail: str = ""  # what it is doing, what came of it, or why it was refused
    has_run: bool = False  # in the server, whether or not that gave a result

    @property
    def is_open(self) -> bool:
        return self.stage in (CommandStage.WAITING, CommandStage.RUNNING)

    @property
    def line(self) -> str:
        """For the user. It is empty until there is something to say."""
        if self.stage is CommandStage.REFUSED:
            return f"{self.command.name}: not measured: {self.detail}"
        return f"{self.command.name}: {self.detail}" if self.detail else ""


class TakesCommands(Protocol):
    """A collector, as the dashboard sees it."""

    @property
    def statuses(self) -> Sequence[CommandStatus[Command]]: ...

    def can_take(self, command: Command) -> bool: ...

    def give(self, command: Command) -> None: ...
