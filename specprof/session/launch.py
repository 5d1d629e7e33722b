"""`specprof run`: starting the server's command, keeping its output, and seeing it out."""

from __future__ import annotations

import codecs
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from specprof import files
from specprof.collectors.discovery.servers import KNOWN_ENGINES
from specprof.collectors.inject.door.environment import Gate, environment_with_door
from specprof.collectors.jobs.outcomes import cannot_start, ending_of
from specprof.collectors.logs.scanning.prompts.hiding import without_prompts
from specprof.collectors.processes import family_of, is_alive, parent_of
from specprof.errors import SpecprofError
from specprof.model.state import State
from specprof.redaction import cleaned, short_line
from specprof.session.console import say
from specprof.session.live.run import LiveRun
from specprof.session.live.targets import Target
from specprof.session.signals import StopRequest

TICK_S = 0.05
QUIET_WAIT_S = 2.0
SKIPS_THE_HOOK = r"\S*python\S* (-\w+ )*-[a-zA-Z]*[IES]"
# As a container's first process, these end, and with them the container, when their child does.
INIT_PROGRAMS = ("tini", "docker-init", "dumb-init", "catatonit", "podman-init")
CHUNK_BYTES = 256 * 1024
LAST_LINES = 10


class Supervisor:
    """The life of the command, around its recording."""

    def __init__(
        self, command: Sequence[str], target: Target, run: LiveRun, stop: StopRequest
    ) -> None:
        self._command, self._target, self._run, self._stop = command, target, run, stop
        self._must_stay = holds_up_container()
        self._signals_passed = 0
        # A user's script can take its first step at once; an engine first loads for seconds.
        self._gate = None if target.adapter_path is None else Gate()
        environment = environment_with_door(self._gate)
        # A container's own log lasts as long as its server does.
        is_direct = self._must_stay and run.options.headless
        self._log = None if is_direct else ServerLog(run.path, is_echoed=run.options.headless)
        try:
            output_fd = sys.stderr.fileno() if self._log is None else self._log.fd
            self._launch = LaunchedCommand(command, environment, output_fd)
        except SpecprofError:
            if self._log is not None:
                self._log.remove_if_empty()
            raise
        where = "" if self._log is None else f"; its output goes to {self._log.path}"
        say(f"started process {self._launch.pid}{where}")

    def record_and_report(self) -> int:
        """Returns the exit code."""
        search = self._target.launched(self._launch.processes, self._why_over, self._gate)
        has_gone = False
        try:
            failure = self._run.record(search, self._stop, self._echo)
            self._echo()
            has_gone = search.state is State.SERVER_GONE
            if search.has_found:
                self._run.print_report(failure)
            else:
                self._run.discard()
                if failure is not None:
                    raise failure
                if has_gone and not self._stop.signals:
                    raise self._never_served(search.problem)
                say("the server had not finished loading, so nothing was recorded.")
        except (SpecprofError, OSError) as error:
            if self._must_stay and self._launch.exit_code is None:
                say(f"the recording failed: {error}")
            self._see_out(has_gone)
            raise
        if exit_code := self._see_out(has_gone):
            say(f"the command failed: it {self._launch.ending}.")
        return exit_code

    def _why_over(self) -> str:
        code = self._launch.exit_code
        if code is None or (code == 0 and self._launch.processes()):
            return ""
        return f"the command {self._launch.ending}"

    def _see_out(self, has_gone: bool) -> int:
        launch = self._launch
        if has_gone and not self._stop.signals:
            self._wait(lambda: launch.exit_code is not None, "waiting for the command to end")
        elif not self._stop.signals and not self._why_over():
            self._say_how_to_return()
            if not self._must_stay:
                self._echo(to_the_end=True)
                return 0
            say("specprof stays until the server ends, since the container would end with it.")
            self._wait(lambda: bool(self._why_over()))
        if self._stop.signals:
            self._wait(launch.has_stopped, f"waiting for process {launch.pid} to stop")
        code = 0 if self._stop.signals else launch.exit_code or 0
        self._close_log(has_failed=code != 0)
        return code

    def _wait(self, is_done: Callable[[], bool], line: str = "") -> None:
        say_at = time.monotonic() + QUIET_WAIT_S
        while True:
            for number in self._stop.signals[self._signals_passed :]:
                self._signals_passed += 1
                self._launch.pass_on(number)
            if is_done():
                return
            if line and time.monotonic() > say_at:
                say(line)
                line = ""
            self._echo()
            time.sleep(TICK_S)

    def _say_how_to_return(self) -> None:
        pid = self._launch.pid
        if self._launch.exit_code is not None:  # a launcher that left the server in the background
            pid = next((process.pid for process in self._launch.processes()), pid)
        attach = ["specprof", "attach", "--pid", str(pid)]
        if self._target.adapter_path is not None:
            attach += ["--adapter", str(self._target.adapter_path)]
        say(f"the server still runs, as process {pid}. Record it again with: {shlex.join(attach)}")
        if self._log is not None:
            say(f"its output still goes to {self._log.path}. Stop it with `kill {pid}`.")

    def _never_served(self, problem: str) -> SpecprofError:
        if problem:
            hint = f"What stood in the way: {problem}."
        elif re.match(SKIPS_THE_HOOK, " ".join(self._command)):
            hint = "Python skips specprof's start-up hook under -I, -E or -S: leave those out."
        elif self._launch.exit_code:
            hint = "Its output should say why."
        elif self._target.adapter_path is not None:
            hint = f"No Python process of it matched {self._target.adapter_path}: check locate()."
        else:
            hint = f"specprof knows {KNOWN_ENGINES}; any other Python server needs --adapter FILE."
        return SpecprofError(f"the command {self._launch.ending} and never became a server. {hint}")

    def _echo(self, to_the_end: bool = False) -> None:
        self._launch.reap()
        if self._log is not None:
            self._log.echo(to_the_end)

    def _close_log(self, has_failed: bool) -> None:
        self._echo(to_the_end=True)
        log = self._log
        if log is None or (not self._launch.processes() and log.remove_if_empty()):
            return
        if not log.is_echoed:
            for line in log.last_lines() if has_failed else ():
                say(f"  {line}")
            say(f"the command's output is in {log.path}.")


def holds_up_container() -> bool:
    """Whether the kernel would kill the server as soon as specprof exits."""
    if os.getpid() == 1:
        return True
    parent = parent_of(psutil.Process())
    return parent is not None and parent.pid == 1 and parent.name().startswith(INIT_PROGRAMS)


class LaunchedCommand:
    """It must be able to outlive specprof."""

    def __init__(self, command: Sequence[str], environment: dict[str, str], output_fd: int) -> None:
        try:
            # In a session of its own, only specprof passes the terminal's signals on to it.
            self._child = subprocess.Popen(
                command,
                env=environment,
                # It must not take keys from the dashboard, or later from the shell.
                stdin=subprocess.DEVNULL if os.isatty(0) else None,
                stdout=output_fd,
                stderr=output_fd,
                start_new_session=True,
                close_fds=False,  # those that the caller passed on. Our own are not inherited
            )
        except OSError as error:
            raise cannot_start(command[0], error) from None
        self.pid = self._child.pid
        self._process = psutil.Process(self.pid)
        self._reaping = threading.Lock()
        self._told_alone: set[int] = set()

    @property
    def exit_code(self) -> int | None:
        """As a shell gives it. None while the command runs."""
        self.reap()
        code = self._child.returncode
        return code if code is None or code >= 0 else 128 - code

    @property
    def ending(self) -> str:
        return ending_of(self._child.returncode)

    def reap(self) -> None:
        with self._reaping:
            self._child.poll()
            if os.getpid() == 1:  # every orphan of the container is ours
                self._reap_orphans()

    def processes(self) -> list[psutil.Process]:
        """Also those that a launcher left in the background when it exited."""
        found = set(family_of(self._process)) if self._child.returncode is None else set()
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) == self.pid:
                    found.add(psutil.Process(pid))
        return sorted(filter(is_alive, found), key=lambda process: process.pid)

    def pass_on(self, number: int) -> None:
        """A terminal signals the whole job, while `kill` and `docker stop` signal one process."""
        with suppress(ProcessLookupError, PermissionError):
            if number == signal.SIGTERM and self.exit_code is None:
                self._child.send_signal(number)
                self._told_alone.add(number)
            else:
                os.killpg(self.pid, number)

    def has_stopped(self) -> bool:
        """After `pass_on`: whether all that should end has ended."""
        code = self.exit_code
        if code is None:
            return False
        with suppress(ProcessLookupError, PermissionError):
            if self._told_alone and code == 128 + signal.SIGTERM:
                os.killpg(self.pid, self._told_alone.pop())  # a shell died, and told nobody
        return bool(self._told_alone) or not any(map(self._is_in_job, self.processes()))

    def _is_in_job(self, process: psutil.Process) -> bool:
        with suppress(ProcessLookupError):
            return os.getpgid(process.pid) == self.pid
        return False

    def _reap_orphans(self) -> None:
        with suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_pid == self.pid:
                    return
                os.waitpid(ended.si_pid, 0)


class ServerLog:
    """A pipe or a terminal could go away with specprof, and the server's next write would fail."""

    def __init__(self, recording: Path, is_echoed: bool) -> None:
        self.path = next(files.unused_names(str(recording).removesuffix(".specprof"), ".log"))
        self.is_echoed = is_echoed
        files.create(self.path, files.PRIVATE)  # it may get keys and prompts
        self.fd = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW)
        self._echoed_bytes = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""
        self._is_in_long_line = False

    def echo(self, to_the_end: bool = False) -> None:
        """Copy what is new to stderr in whole lines, so that specprof's own lines stay whole."""
        size_bytes = os.fstat(self.fd).st_size
        while self.is_echoed and self._echoed_bytes < size_bytes:
            chunk = os.pread(self.fd, CHUNK_BYTES, self._echoed_bytes)
            self._echoed_bytes = self._echoed_bytes + len(chunk) if chunk else size_bytes
            self._echo_lines(self._decoder.decode(chunk))
            if not to_the_end:
                break
        if self._unfinished and to_the_end:
            self._echo_lines("\n")

    def _echo_lines(self, text: str) -> None:
        if self._is_in_long_line:
            _, newline, text = text.partition("\n")
            self._is_in_long_line = not newline
        lines, newline, self._unfinished = (self._unfinished + text).rpartition("\n")
        if newline:
            say(without_prompts(lines))
        if len(self._unfinished) > CHUNK_BYTES:
            # Without its start, nothing would show that the rest is a prompt, or half a key.
            start = without_prompts(self._unfinished).rpartition(" ")[0]
            say(f"{start} ... (the rest of this line is in {self.path})")
            self._unfinished, self._is_in_long_line = "", True

    def last_lines(self) -> list[str]:
        start = max(os.fstat(self.fd).st_size - CHUNK_BYTES, 0)
        text = os.pread(self.fd, CHUNK_BYTES, start).decode(errors="replace")
        whole = text.partition("\n")[2] if start else text
        lines = without_prompts(whole).splitlines()[-LAST_LINES:]
        return [short_line(cleaned(line)) for line in lines]

    def remove_if_empty(self) -> bool:
        """Only once nothing can write to it any more."""
        is_empty = not os.fstat(self.fd).st_size
        if is_empty:
            self.path.unlink(missing_ok=True)
        return is_empty

    def close(self) -> None:
        os.close(self.fd)
