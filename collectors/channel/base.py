"""Reading one probe's records, and passing it orders."""

from __future__ import annotations

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, BinaryIO, Protocol

from specprof.collectors.channel.copies import Copies
from specprof.collectors.channel.device_times import DeviceTimeline
from specprof.collectors.channel.memory import SharedMemory
from specprof.collectors.channel.messages import (
    Counts,
    KernelInbox,
    Timing,
    TrialLabel,
    decode_counts,
    decode_facts,
    decode_trial_label,
)
from specprof.collectors.channel.timings import decode_timing
from specprof.collectors.collector import C, Runner
from specprof.collectors.probe import ring
from specprof.collectors.probe.ring import fence
from specprof.collectors.probe.tap.sums import CERTAIN
from specprof.collectors.processes import is_alive
from specprof.model.facts import Facts
from specprof.model.tables import Tables
from specprof.redaction import plain_text

LARGEST_TRACE_BYTES = 2**30  # gzipped
TRIAL_NEWS = ("lengths", "settings", "ended", "problem")

Message = Counts | Copies | Timing | dict[str, Any]


class RingMemory(Protocol):
    """A ring, or the copy of one on another machine."""

    @property
    def words(self) -> Any: ...

    @property
    def note(self) -> str: ...

    def read(self, into: list[tuple[int, bytes]]) -> object: ...


class Channel(ABC):
    def __init__(self, name: str, memory: RingMemory) -> None:
        self.name = name  # of the process, for messages
        self.rank: int | None = None
        self.replica = 0
        self.gpu = ""  # its UUID
        self.burst_outcome: dict[str, Any] | None = None  # it follows the trace's last piece
        self._trace: BinaryIO | None = None
        self.inbox = KernelInbox()  # of continuous kernels
        self.trial_news: dict[str, Any] = {}
        self._trial_label: TrialLabel | None = None  # of the counts that come next
        self._timeline = DeviceTimeline()
        self.state = ring.ARMED
        self._ring = memory
        self._orders = 0
        self._is_trusted = True

    def receive(self, into: list[Message]) -> None:
        """Take the new records. Garbage is a ValueError, and `into` then has those before it."""
        # Read first, so that everything which the probe said before this state is in hand.
        self.state = self._ring.words[ring.STATE]
        records: list[tuple[int, bytes]] = []
        try:
            if self._is_trusted:
                self._ring.read(records)
        finally:
            self._decode(records, into)
        if self.state > ring.DETACHED:
            raise ValueError("the probe's state is impossible")

    def _decode(self, records: list[tuple[int, bytes]], messages: list[Message]) -> None:
        for kind, body in records:
            if kind in (ring.COUNTS, ring.COPIES):
                label, self._trial_label = self._trial_label, None
                if kind == ring.COPIES:
                    messages.append(Copies(body, label))
                else:
                    messages.append(decode_counts(body)._replace(trial=label))
            elif kind == ring.TIMING:
                messages.append(decode_timing(body, self._timeline))
            elif kind == ring.TRACE:
                self._keep_trace(body)
            elif kind == ring.KERNEL_NAME:
                self.inbox.add_name(body)
            elif kind == ring.KERNEL_SUMS:
                self.inbox.add_sums(body)
            elif kind == ring.TRIAL_LABEL:
                self._trial_label = decode_trial_label(body)
            elif kind != ring.FACTS:
                raise ValueError("a record is of no known kind")
            else:
                messages.append(facts := decode_facts(body))
                if type(facts.get("rank")) is int and 0 <= facts["rank"] < 2**20:
                    self.rank = facts["rank"]
                if isinstance(facts.get("gpu"), str):
                    self.gpu = facts["gpu"]
                if isinstance(facts.get("burst"), dict) and self.burst_outcome is None:
                    self.burst_outcome = facts["burst"]
                if isinstance(facts.get("continuous"), dict):
                    self.inbox.add_news(facts["continuous"])
                if isinstance(news := facts.get("trial"), dict):
                    self.trial_news |= {key: news[key] for key in TRIAL_NEWS if key in news}

    def distrust(self) -> None:
        """Read nothing more: what follows garbage may only look like records."""
        self._is_trusted = False

    def order_burst(self, steps: int) -> None:
        """0 ends the one that was ordered."""
        self._ring.words[ring.BURST_STEPS] = steps
        if steps:
            self.forget_burst()
            self._trace = tempfile.TemporaryFile()  # noqa: SIM115
            fence()
            self._ring.words[ring.BURST_ORDERS] = self._orders = self._orders + 1

    def order_windows(self, chance: float | None) -> None:
        """`chance` is that of a step to open one. None ends continuous kernels for good."""
        self._ring.words[ring.WINDOW_ORDER] = 0 if chance is None else 1 + round(chance * CERTAIN)

    def order_trial(self, rounds: int) -> None:
        """0 ends the one that was ordered."""
        self._ring.words[ring.TRIAL_ROUNDS] = rounds

    def rewound_trace(self) -> BinaryIO:
        assert self._trace is not None
        trace, self._trace = self._trace, None
        trace.seek(0)
        return trace

    def forget_burst(self) -> None:
        if self._trace is not None:
            self._trace.close()
        self._trace = self.burst_outcome = None

    def _keep_trace(self, piece: bytes) -> None:
        if self._trace is not None and self.burst_outcome is None:
            try:
                if self._trace.tell() > LARGEST_TRACE_BYTES:
                    raise OSError(0, "it is too large")
                self._trace.write(piece)
            except OSError as error:
                self.burst_outcome = {"problem": f"its trace could not be kept: {error.strerror}"}

    @property
    def dropped_steps(self) -> int:
        words = self._ring.words
        return int(max(words[ring.DROPPED_COUNTS], words[ring.DROPPED_TIMINGS]))

    @property
    def note(self) -> str:
        """Why the probe left, or could not start."""
        return plain_text(self._ring.note)

    @abstractmethod
    def is_alive(self) -> bool: ...

    @abstractmethod
    def close(self) -> None: ...

    def ask_to_stop(self) -> None:
        self._ring.words[ring.STOP] = 1

    def has_hooks(self) -> bool:
        return bool(self._ring.words[ring.STATE] == ring.HOOKED) and self.is_alive()


class LocalChannel(Channel):
    """To a process on this machine."""

    def __init__(self, memory: SharedMemory) -> None:
        super().__init__(f"process {memory.process.pid}", memory.ring)
        self.memory, self.process = memory, memory.process

    def receive(self, into: list[Message]) -> None:
        self.memory.beat()
        super().receive(into)

    def is_alive(self) -> bool:
        return is_alive(self.process)

    def close(self) -> None:
        self.memory.close()


class ProbeRunner(Runner[C], ABC):
    """Carries out a command through the ranks' probes. It is called also while it has none."""

    @property
    def is_awaited(self) -> bool:
        """Whether the probes should stay for a moment, because its result is on its way."""
        return False

    def see_step(self, number: int, counts: Counts, timings: Mapping[int, Timing]) -> None:
        """Once every rank has reported it."""

    @abstractmethod
    def poll(self, ranks: Mapping[int, Channel], facts: Facts) -> tuple[Tables, Facts]:
        """While every process is hooked: give the probes their orders, and take the results."""

    def call_off(self) -> None:
        """The probes are about to leave."""

    @abstractmethod
    def finish(self, facts: Facts) -> tuple[Tables, Facts]:
        """Once the probes have left: use what has arrived."""
