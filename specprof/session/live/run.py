"""What `attach`, `run` and `demo` all do: record a server, show it, and report."""

from __future__ import annotations

import atexit
import itertools
import os
import queue
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from specprof import files, standard_streams
from specprof.errors import SpecprofError
from specprof.locks import try_lock
from specprof.session.analyser import Analyser
from specprof.session.console import has_terminal, say
from specprof.session.live.options import RecordOptions
from specprof.session.signals import Stop

if TYPE_CHECKING:
    from specprof.collectors.collector import Collector
    from specprof.session.live.early_end import EarlyEnd

TICK_S = 0.1


def output_path(options: RecordOptions) -> Path:
    path = options.output
    if path is None:
        stem = datetime.now().strftime("specprof-%Y%m%d-%H%M%S")
        names = (Path(f"{stem}{f'-{n}' if n else ''}.specprof") for n in itertools.count())
        # The file comes only after attaching, and another specprof may start in the same second.
        held = ExitStack()
        atexit.register(held.close)
        free = (name for name in names if not os.path.lexists(name))
        path = next(name for name in free if try_lock(os.path.abspath(name), held))
    if options.writes_file:  # or the name is only that of the recording in memory
        files.check_can_create(path, options.force)
    return path


def require_linux() -> None:
    if sys.platform != "linux":
        raise SpecprofError("recording needs Linux. Run specprof on the server's machine.")


def record_and_report(
    collector: Collector,
    path: Path,
    options: RecordOptions,
    analyser: Analyser,
    stop: Stop,
    touches_server: bool = True,
) -> None:
    from specprof.model.state import State
    from specprof.recording.memory import HELD
    from specprof.session.live.early_end import EarlyEnd

    early_end = EarlyEnd() if touches_server else None
    failure = record(collector, path, options, analyser, stop, early_end=early_end)
    if collector.state is State.SERVER_GONE and not (early_end and early_end.error):
        is_whole = path not in HELD and options.max_bytes is None
        say(f"{collector.cause}." + " Everything recorded until then is kept." * is_whole)
    if collector.state is State.LOADING:
        cause = collector.cause or "it is loading, or the adapter's locate() does not find it"
        say(f"the server was never hooked: {cause}.")
    if collector.state is State.ARMED:
        say("a process never started the probe. When it next runs Python, it will only clean up.")
    print_report(path, analyser, failure)


def record(
    collector: Collector,
    path: Path,
    options: RecordOptions,
    analyser: Analyser,
    stop: Stop,
    tend_command: Callable[[], None] | None = None,
    may_be_loading: Callable[[], bool] | None = None,
    early_end: EarlyEnd | None = None,
) -> BaseException | None:
    """Returns what cut the recording short. The callbacks are for a command under `run`."""
    from specprof.session.live.recorder import Recorder

    # Only this thread prints: a reader that pauses, as `less` does, must not hold up the recorder.
    # A SimpleQueue would wait for good after a signal that is handled past its time-out.
    lines: queue.Queue[str] = queue.Queue()
    tell = lines.put if options.headless else lambda line: None
    recorder = Recorder(
        collector,
        path,
        options.force,
        options.duration_s,
        should_stop=lambda: stop.requested,
        say=tell,
        may_be_loading=may_be_loading,
        kernels=options.kernels,
        max_bytes=options.max_bytes,
        writes_file=options.writes_file,
        exporter=options.exporter,
        early_end=early_end,
    )
    recorder.start()
    try:
        if options.exporter is not None:
            options.exporter.follow(path, analyser, tell)
        if not options.headless:
            from specprof.session.dashboard.showing import show

            may_linger = options.duration_s is None and tend_command is None
            show(recorder, path, analyser, stop, may_linger, tend_command)
        if options.headless or not has_terminal():  # it hung up, and we got no SIGHUP
            while recorder.is_alive() or not lines.empty():
                with suppress(queue.Empty):
                    say(lines.get(timeout=TICK_S))
                if tend_command is not None:
                    tend_command()
    finally:
        stop.requested = True
        recorder.join()
    return recorder.error


def discard(path: Path) -> None:
    """A recording without a step. If it is only in memory, a file at its path is an old one."""
    from specprof.recording.memory import HELD

    if path not in HELD:
        files.remove(path)


def print_report(path: Path, analyser: Analyser, failure: BaseException | None) -> None:
    from specprof.recording.memory import HELD
    from specprof.recording.reader import Recording
    from specprof.reports.text import as_text

    try:
        recording = Recording(path)
        report = analyser.leniently(recording)
    except SpecprofError as error:
        raise (failure or error) from None
    is_wanted = failure is None or report.steps or not recording.windows.empty
    if is_wanted:
        say(as_text(report), to_stdout=True)
    if path in HELD:
        say("no recording was written.")
    elif not is_wanted:
        discard(path)
    else:
        if problem := standard_streams.take_stdout_problem():
            say(f"{problem}. `specprof report` prints the report again.")
        say(f"saved {path}. Open it with `specprof view` or `specprof export`.")
    if failure is not None:
        raise failure
