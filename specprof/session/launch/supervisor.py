"""`specprof run`: the life of the command, around its recording."""

from __future__ import annotations

import re
import shlex
import sys
import time
from collections.abc import Callable, Sequence

from specprof.collectors.discovery.servers import KNOWN_ENGINES
from specprof.collectors.inject.door.environment import Gate, environment_with_door
from specprof.errors import SpecprofError
from specprof.model.state import State
from specprof.session.console import say
from specprof.session.launch.process import LaunchedCommand, holds_up_container
from specprof.session.launch.server_log import ServerLog
from specprof.session.live.run import LiveRun
from specprof.session.live.targets import Target
from specprof.session.signals import StopRequest

TICK_S = 0.05
QUIET_WAIT_S = 2.0
SKIPS_THE_HOOK = r"\S*python\S* (-\w+ )*-[a-zA-Z]*[IES]"


class Supervisor:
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
