"""The thread that moves records from a server's probes into a file."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from specprof import __version__
from specprof.collectors.collector import Collector
from specprof.collectors.kernel_order import KernelOrder
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.model.state import State
from specprof.model.tables import Tables
from specprof.recording.memory_writer import MemoryWriter
from specprof.recording.replacement import Replacement
from specprof.recording.writer import MAKE_ROOM, Writer
from specprof.session.live.early_end import EarlyEnd

if TYPE_CHECKING:
    from specprof.session.prometheus.exporter import Exporter

HELD_BYTES = 32_000_000  # in memory, where no file is written and no size is given
POLL_S = 0.05
WRITE_INTERVAL_S = 0.25
IDLE_AFTER_S = 2.0
REASON_AFTER_S = 3.0
HINT_AFTER_S = 15.0


class Recorder(threading.Thread):
    """Takes over the attachment. When the thread has ended, it is detached and the file whole."""

    def __init__(
        self,
        attachment: Collector,
        path: Path,
        overwrite: bool,
        duration_s: float | None,
        should_stop: Callable[[], bool],
        say: Callable[[str], None],
        may_be_loading: Callable[[], bool] | None = None,
        kernels: KernelOrder | None = None,
        max_bytes: int | None = None,
        writes_file: bool = True,
        exporter: Exporter | None = None,
        early_end: EarlyEnd | None = None,
    ) -> None:
        """`may_be_loading` is for a server that is starting: the duration waits for it."""
        super().__init__(name="recorder")
        self.attachment = attachment
        self.kernels = kernels or KernelOrder()
        self.error: BaseException | None = None
        self._duration_s, self._should_stop, self._say = duration_s, should_stop, say
        self._may_be_loading, self._early_end = may_be_loading, early_end
        self._started_at = datetime.now().astimezone().isoformat(timespec="seconds")
        self._last_rows_at = -IDLE_AFTER_S
        self._said: set[str] = set()
        self._exporter, self._where = exporter, f"to {path}" if writes_file else "with no file"
        new_writer = partial(Writer, path, overwrite, reserves_space=True, max_bytes=max_bytes)
        try:
            self._writer: Writer | Replacement | MemoryWriter
            if not writes_file:
                self._writer = MemoryWriter(path, max_bytes or HELD_BYTES)
            elif overwrite and path.exists():
                self._writer = Replacement(new_writer(is_published=False))
            else:
                self._writer = new_writer()
            self._write({}, self._facts())
        except BaseException:
            attachment.detach()
            raise

    @property
    def status(self) -> str:
        if self.attachment.has_ended:
            return self.attachment.cause
        is_idle = time.monotonic() - self._last_rows_at > IDLE_AFTER_S
        if self.attachment.state is State.RECORDING and is_idle:
            return State.ARMED.value
        if self.attachment.state in (State.LOADING, State.UNREACHABLE) and self.attachment.cause:
            return f"waiting: {self.attachment.cause}"
        return (self.kernels.steps and self.kernels.status) or self.attachment.state.value

    def run(self) -> None:
        try:
            try:
                ended = self._record()
            finally:
                last_rows = self.attachment.detach()
            self._write(last_rows, replace(self._facts(), ended=ended))
            if self._early_end is not None and self._early_end.error is not None:
                raise self._early_end.error
            if self.attachment.state is State.FAILED:
                cause, newline, fixes = self.attachment.cause.partition("\n")
                left = "The process was left running and unhooked."
                raise SpecprofError(f"{cause.removesuffix('.')}. {left}{newline}{fixes}")
            if ended and ended == self._writer.problem:
                raise SpecprofError(
                    f"{ended}. The recording was ended, and has every step until then. {MAKE_ROOM}"
                )
        except BaseException as error:
            self.error = error
        finally:
            if self._exporter is not None:
                self._exporter.finish()
            self._writer.close()

    def _write(self, rows: Tables, facts: Facts) -> None:
        self._writer.append(rows, facts)
        if self._exporter is not None:
            self._exporter.written(rows, facts, self.attachment.state)

    def _record(self) -> str:
        attachment, counted_from = self.attachment, time.monotonic()
        was_recording, timed_from = False, counted_from
        while True:
            rows = attachment.poll()
            if self._early_end is not None:
                self._early_end.see(attachment)
            self._write(rows, self._facts())
            now = time.monotonic()
            if rows:
                self._last_rows_at = now
                if not was_recording and attachment.state is State.SERVER_GONE:
                    self._say_once(self._recording_line())  # it was over between two polls
            if attachment.has_ended:
                return attachment.cause
            if self._writer.problem:
                return self._writer.problem
            if attachment.state is State.RECORDING and not was_recording:
                was_recording, counted_from = True, now
            self._announce(now - counted_from)
            if self._may_be_loading is None:
                timed_from = counted_from
            elif attachment.state is not State.RECORDING or self._may_be_loading():
                timed_from = now
            if self._duration_s is not None and now - timed_from >= self._duration_s:
                return "the duration passed"
            # Until its first step, a command that was just started may change its processes.
            is_settled = self._last_rows_at >= 0 if self._may_be_loading else was_recording
            for _ in range(round(WRITE_INTERVAL_S / POLL_S) if is_settled else 1):
                if self._should_stop():
                    return "stopped by the user"
                time.sleep(POLL_S)

    def _announce(self, waited_s: float) -> None:
        attachment, lines = self.attachment, []
        is_running = self._may_be_loading is None
        if attachment.state is State.RECORDING:
            lines += [self._recording_line(), *(f"note: {n}" for n in attachment.facts.notices)]
            lines += filter(None, [self.kernels.status])
            if self._duration_s is not None and self._may_be_loading and self._may_be_loading():
                lines.append(
                    "the model may still be loading: --duration counts from its first step"
                )
            if self._last_rows_at < 0 and waited_s > IDLE_AFTER_S:
                lines.append(State.ARMED.value)
        elif waited_s > WRITE_INTERVAL_S:
            lines.append(attachment.state.value)
            if attachment.cause and waited_s > REASON_AFTER_S:
                lines.append(f"waiting: {attachment.cause}")
            if attachment.state is State.ARMED and waited_s > HINT_AFTER_S:
                lines.append(
                    "if the server has traffic, its main thread is blocked for good: "
                    "attach again with --wake, as TensorRT-LLM on several GPUs needs"
                )
            if attachment.state is State.LOADING and waited_s > HINT_AFTER_S and is_running:
                lines.append(
                    "if the server already answers requests, specprof cannot find this "
                    "version's main loop"
                )
        for line in lines:
            self._say_once(line)

    def _recording_line(self) -> str:
        facts, count = self.attachment.facts, self.attachment.rank_count
        engine = " ".join(filter(None, (facts.engine, facts.version)))
        ranks = f", {count} rank{'' if count == 1 else 's'}" if count else ""
        return f"recording {engine}{ranks}, {self._where}"

    def _say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            self._say(line)

    def _facts(self) -> Facts:
        facts = self.attachment.facts
        return replace(facts, started_at=self._started_at, specprof_version=__version__)
