"""What `attach` and `demo` both do: find the server, record it, show it, and report."""

from __future__ import annotations

import itertools
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from specprof import files
from specprof.commands.options import Judge, RecordOptions
from specprof.errors import SpecprofError

if TYPE_CHECKING:
    from specprof.collectors.collector import Collector
    from specprof.collectors.discovery import Server

LIVE_WINDOW_STEPS = 2000  # so that a refresh costs the same after an hour as after a minute


class Stop:
    """A plain flag: a signal handler must not take a lock, as threading.Event would."""

    requested = False

    def request(self, *_: object) -> None:
        self.requested = True


@contextmanager
def stop_signals() -> Iterator[Stop]:
    stop = Stop()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    earlier = {number: signal.signal(number, stop.request) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def say(line: str, to_stdout: bool = False) -> None:
    """A closed terminal or pipe must not end the recording."""
    stream = sys.stdout if to_stdout else sys.stderr
    try:
        stream.write(f"{line}\n")
        stream.flush()
    except OSError:
        with open(os.devnull, "w") as nowhere:  # or Python fails on the same text as it exits
            os.dup2(nowhere.fileno(), stream.fileno())


def output_path(options: RecordOptions) -> Path:
    path = options.output
    if path is None:
        stem = datetime.now().strftime("specprof-%Y%m%d-%H%M%S")
        names = (Path(f"{stem}{f'-{n}' if n else ''}.specprof") for n in itertools.count())
        path = next(name for name in names if not os.path.lexists(name))
    files.check_can_create(path, options.force)
    return path


def record_and_report(
    pid: int | None,
    path: Path,
    options: RecordOptions,
    judge: Judge,
    stop: Stop,
    wake: bool = False,
) -> None:
    if sys.platform != "linux":
        raise SpecprofError("attaching needs Linux. Run specprof on the server's machine.")
    from specprof.collectors.collector import State
    from specprof.collectors.discovery import find_server
    from specprof.commands.recorder import Recorder

    attachment = _attach_to(find_server(pid), wake)
    recorder = Recorder(
        attachment,
        path,
        options.force,
        options.duration_s,
        should_stop=lambda: stop.requested,
        say=say if options.headless else lambda line: None,
    )
    recorder.start()
    try:
        if options.headless:
            while recorder.is_alive():
                recorder.join(0.1)
        else:
            from specprof.recording.reader import Recording
            from specprof.tui.app import Dashboard

            def is_over() -> bool:
                # When the server has gone, its last figures stay on the screen.
                stays = attachment.state is State.SERVER_GONE and options.duration_s is None
                return stop.requested or not (recorder.is_alive() or stays)

            with suppress(OSError):  # the terminal was closed
                Dashboard(
                    lambda: judge.leniently(Recording(path, LIVE_WINDOW_STEPS)),
                    status=lambda: recorder.status,
                    is_over=is_over,
                ).run()
    finally:
        stop.request()
        recorder.join()

    if attachment.state is State.SERVER_GONE:
        say(f"{attachment.cause}. Everything recorded until then is kept.")
    if attachment.state is State.ARMED:
        say("a process never started the probe. When it next runs Python, it will only clean up.")
    _report(path, judge, recorder.error)


def _attach_to(server: Server, wake: bool) -> Collector:
    from specprof.collectors import llamacpp
    from specprof.collectors.attachment import Attachment
    from specprof.collectors.discovery import find_server
    from specprof.collectors.inject.payload import adapter_source

    if server.engine == llamacpp.ENGINE:
        from specprof.collectors.llamacpp.attachment import UprobeAttachment

        return UprobeAttachment(server.processes[0])
    return Attachment(
        server,
        adapter_source(server.engine),
        find_again=lambda: find_server(server.processes[0].pid).processes,
        wake=wake,
    )


def _report(path: Path, judge: Judge, failure: BaseException | None) -> None:
    from specprof.recording.reader import Recording
    from specprof.reports.text import as_text

    try:
        report = judge.leniently(Recording(path))
    except SpecprofError as error:
        raise (failure or error) from None
    if failure is not None and not report.steps:
        path.unlink()
    else:
        say(as_text(report), to_stdout=True)
        say(f"saved {path}. Open it with `specprof view` or `specprof export`.")
    if failure is not None:
        raise failure
