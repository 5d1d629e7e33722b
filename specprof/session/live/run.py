"""What `attach`, `run` and `demo` all do: record a server, show it, and report."""

from __future__ import annotations

import atexit
import os
import queue
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path

from specprof import files, standard_streams
from specprof.collectors.collector import Collector, Extension
from specprof.errors import SpecprofError
from specprof.locks import try_lock
from specprof.model.state import State
from specprof.model.tables import Tables
from specprof.recording.stores import Appears, FileStore, MemoryStore, Store
from specprof.session.analyser import Analyser
from specprof.session.console import has_terminal, say
from specprof.session.live.options import RecordOptions
from specprof.session.live.recorder import Recorder
from specprof.session.signals import StopRequest
from specprof.session.sinks.base import Sink
from specprof.session.sinks.recording import RecordingSink
from specprof.session.sinks.status_lines import StatusLines

TICK_S = 0.1
HELD_BYTES = 32_000_000  # in memory, where no file is written and no size is given
FIRST_MOMENTS_S = 3.0
WHAT_TO_DO = (
    "Unless it was stopped or had finished its work, specprof may be the cause. Look at the "
    "server's own output and at `dmesg`, and do not attach to a server like it until you know why "
    "it ended. `specprof attach --url` and `specprof report` on its log do not touch a server."
)


class LiveRun:
    """It imports pandas only once the server is hooked, since that takes longer than attaching."""

    _store: Store  # once `record` has begun

    def __init__(self, options: RecordOptions, analyser: Analyser) -> None:
        """Make it before touching the server: it refuses an output that cannot be written."""
        self.options, self._analyser = options, analyser
        self.path = options.output or _timestamped_path()
        if options.writes_file:  # or the name is only that of the recording in memory
            files.check_can_create(self.path, options.force)

    def record_and_report(
        self, collector: Collector, stop: StopRequest, touches_server: bool = True
    ) -> None:
        early_end = EarlyEnd()
        if touches_server:
            collector.extend(early_end)
        failure = self.record(collector, stop) or early_end.error
        if collector.state is State.SERVER_GONE and early_end.error is None:
            is_whole = self._store.has_file and self.options.max_bytes is None
            kept = " Everything recorded until then is kept." if is_whole else ""
            say(f"{collector.cause}.{kept}")
        if collector.state is State.LOADING:
            cause = collector.cause or "it is loading, or the adapter's locate() does not find it"
            say(f"the server was never hooked: {cause}.")
        if collector.state is State.ARMED:
            say(
                "a process never started the probe. "
                "When it next runs Python, it will only clean up."
            )
        self.print_report(failure)

    def record(
        self, collector: Collector, stop: StopRequest, tend_launch: Callable[[], None] | None = None
    ) -> BaseException | None:
        """Takes the collector over, and returns what cut the recording short.

        `tend_launch` is called several times a second, for a server that specprof has started.
        """
        options, is_launch = self.options, tend_launch is not None
        # Only this thread prints: a reader that pauses, as `less` does, must not hold up the
        # recorder. A SimpleQueue would wait for good after a signal handled past its time-out.
        lines: queue.Queue[str] = queue.Queue()
        tell = lines.put if options.headless else lambda line: None
        file = self.path if options.writes_file else None
        status = StatusLines(collector, tell, file, options.duration_s is not None, is_launch)
        try:
            for command in options.commands:
                collector.give(command)
            self._store = store = _new_store(self.path, options)
            # In this order: the exporter reads the recording, and a line vouches for both.
            sinks: list[Sink] = [RecordingSink(store)]
            if options.exporter is not None:
                sinks.append(options.exporter.following(store, self._analyser, tell))
            sinks.append(status)
            recorder = Recorder(collector, sinks, stop.is_requested, options.duration_s, is_launch)
            recorder.start()
        except BaseException:
            collector.detach()
            raise

        def is_over() -> bool:
            if tend_launch is not None:
                tend_launch()
            # When the server has gone, its last figures stay on the screen.
            may_stay = options.duration_s is None and not is_launch
            stays = may_stay and collector.state is State.SERVER_GONE
            return stop.is_requested() or not (recorder.is_alive() or stays) or not has_terminal()

        try:
            if not options.headless:
                from specprof.session.dashboard import RecordingFeed, show
                from specprof.tui.command_keys import LaunchDashboard, LiveDashboard

                feed = RecordingFeed(store, self._analyser, self.path.stem)
                kind = LaunchDashboard if is_launch else LiveDashboard
                show(kind(collector, feed, status.title, is_over, status.state))
            if options.headless or not has_terminal():  # it hung up, and we got no SIGHUP
                while recorder.is_alive() or not lines.empty():
                    with suppress(queue.Empty):
                        say(lines.get(timeout=TICK_S))
                    if tend_launch is not None:
                        tend_launch()
        finally:
            stop.request()
            recorder.join()
        return recorder.error

    def print_report(self, failure: BaseException | None) -> None:
        """Raises the failure, after the report of the steps before it."""
        from specprof.reports.report import as_text
        from specprof.session.recordings import read_recording

        try:
            recording = read_recording(self._store)
            report = self._analyser.leniently(recording)
        except SpecprofError as error:
            raise (failure or error) from None
        is_wanted = failure is None or report.steps or not recording.windows.empty
        if is_wanted:
            say(as_text(report), to_stdout=True)
        if not self._store.has_file:
            say("no recording was written.")
        elif not is_wanted:
            self.discard()
        else:
            if problem := standard_streams.take_stdout_problem():
                say(f"{problem}. `specprof report` prints the report again.")
            say(f"saved {self.path}. Open it with `specprof view` or `specprof export`.")
        if failure is not None:
            raise failure

    def discard(self) -> None:
        """For a recording without a step. If it is only in memory, a file at its path is old."""
        if self._store.has_file:
            files.remove(self.path)


def _new_store(path: Path, options: RecordOptions) -> Store:
    if not options.writes_file:
        return MemoryStore(path, options.max_bytes or HELD_BYTES)
    appears = Appears.WITH_FIRST_STEP if options.force and path.exists() else Appears.AT_ONCE
    return FileStore(path, options.force, options.max_bytes, reserves_space=True, appears=appears)


def _timestamped_path() -> Path:
    # The file comes only after attaching, and another specprof may start in the same second.
    held = ExitStack()
    atexit.register(held.close)
    names = files.unused_names(datetime.now().strftime("specprof-%Y%m%d-%H%M%S"), ".specprof")
    return next(name for name in names if try_lock(os.path.abspath(name), held))


class EarlyEnd(Extension):
    """Tells whether a server ended so soon after the attach that specprof may be the cause.

    The first moments begin again when the probe starts and when it hooks, maybe much later.
    """

    def __init__(self) -> None:
        self._attached_at = self._changed_at = self._alive_at = time.monotonic()
        self._state: State | None = None
        self.error: SpecprofError | None = None

    def after_poll(self, collector: Collector, tables: Tables) -> None:
        now = time.monotonic()
        if collector.state is not State.SERVER_GONE:
            if collector.state is not self._state:
                self._state, self._changed_at = collector.state, now
            self._alive_at = now
        # An armed probe starts when the server wakes, and an end right then leaves no trace.
        elif self._state is State.ARMED or self._alive_at - self._changed_at < FIRST_MOMENTS_S:
            self.error = SpecprofError(
                f"the server ended about {now - self._attached_at:.1f} s after specprof attached"
                f"{self._circumstance()}: {collector.cause}. {WHAT_TO_DO}"
            )

    def _circumstance(self) -> str:
        if self._state is State.ARMED:
            return ", with the probe still to start"
        if self._changed_at - self._attached_at > FIRST_MOMENTS_S:
            return ", just as the probe went to work"
        return ""
