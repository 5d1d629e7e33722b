"""The command that `specprof run` starts. It must be able to outlive specprof."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress

import psutil

from specprof.collectors.discovery.shown_command import shown_words
from specprof.collectors.processes import family_of, is_alive, parent_of
from specprof.errors import SpecprofError

# As a container's first process, these end, and with them the container, when their child does.
INIT_PROGRAMS = ("tini", "docker-init", "dumb-init", "catatonit", "podman-init")


def holds_up_container() -> bool:
    """Whether the kernel would kill the server as soon as specprof exits."""
    if os.getpid() == 1:
        return True
    parent = parent_of(psutil.Process())
    return parent is not None and parent.pid == 1 and parent.name().startswith(INIT_PROGRAMS)


class LaunchedCommand:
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
            raise _cannot_start(command[0], error) from None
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
        code = self._child.returncode
        if code is not None and code < 0:
            return f"was killed by signal {-code} ({signal.strsignal(-code)})"
        return f"exited with status {code}"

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


def _cannot_start(program: str, error: OSError) -> SpecprofError:
    # A whole command in quotes, or a variable, may hold a key.
    is_one_word = " " not in program and "=" not in program
    shown = shlex.quote(program if is_one_word else shown_words(program.split()))
    if isinstance(error, FileNotFoundError):
        fix = "Give its full path, or activate its environment."
        if not is_one_word:
            fix = "Give its words unquoted, and put `env` before any NAME=VALUE."
        return SpecprofError(f"command not found: {shown}. {fix}")
    return SpecprofError(
        f"cannot run {shown}: {error.strerror}. "
        "A script needs its interpreter in front, such as `python`."
    )
