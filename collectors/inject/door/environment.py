"""The environment that gives every Python process below a command a door."""

from __future__ import annotations

import hashlib
import os
import socket
import stat
import tempfile
import uuid
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from specprof.collectors.inject.door.doorbell import GATE_VARIABLE, seccomp_filters
from specprof.collectors.inject.door.entering import peer_pid
from specprof.collectors.inject.seccomp.trial import add_voucher
from specprof.errors import SpecprofError

COPIES = {"sitecustomize.py": "site_hook.py", "_specprof_doorbell.py": "doorbell.py"}


class Gate:
    """Where each new Python process waits until specprof has had a look at it."""

    def __init__(self) -> None:
        self.name = f"specprof-gate-{uuid.uuid4().hex}"
        self._waiting: list[socket.socket] = []
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(f"\0{self.name}")
        self._listener.listen()
        self._listener.setblocking(False)

    def arrivals(self) -> list[int]:
        """The pids that have come since the last `let_through`."""
        with suppress(OSError):
            while True:
                self._waiting.append(self._listener.accept()[0])
        return [peer_pid(connection) for connection in self._waiting]

    def let_through(self) -> None:
        while self._waiting:
            self._waiting.pop().close()

    def close(self) -> None:
        self.let_through()
        self._listener.close()


def environment_with_door(gate: Gate | None) -> dict[str, str]:
    environment = dict(os.environ)
    paths = (str(_startup_folder()), environment.get("PYTHONPATH"))
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    add_voucher(environment)
    if gate is not None:
        environment[GATE_VARIABLE] = f"{gate.name} {seccomp_filters()}"
    return environment


def _startup_folder() -> Path:
    """It outlives specprof, since a server can start a rank at any time. One serves every run."""
    package = files(__package__)
    texts = {copy: (package / name).read_bytes() for copy, name in COPIES.items()}
    name = f"startup-{hashlib.sha256(b''.join(texts.values())).hexdigest()[:16]}"
    for home in _homes():
        with suppress(OSError):
            home.parent.mkdir(exist_ok=True)
            if os.pathsep not in str(home) and _make_own(home) and _make_own(home / name):
                for copy, text in texts.items():
                    _write_once(home / name / copy, text)
                return home / name
    raise SpecprofError(
        "`specprof run` needs a folder for two small files, and cannot write to "
        f"{' or '.join(map(str, _homes()))}. Set XDG_CACHE_HOME to one that it can."
    )


def _homes() -> list[Path]:
    # Root's home is closed to a server that drops its privileges.
    cache = "/var/cache" if os.geteuid() == 0 else os.path.expanduser("~/.cache")
    places = [Path(os.environ.get("XDG_CACHE_HOME") or cache, "specprof")]
    places += [Path(shared, f"specprof-{os.geteuid()}") for shared in ("/tmp", "/dev/shm")]
    return [place for place in places if place.is_absolute()]


def _make_own(folder: Path) -> bool:
    """The server runs what is in it, so nobody else may write there."""
    with suppress(FileExistsError):
        folder.mkdir(0o755)
    status = folder.lstat()
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not is_shared


def _write_once(path: Path, text: bytes) -> None:
    if not (path.is_file() and path.read_bytes() == text):
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(text)
        os.chmod(file.name, 0o644)
        os.replace(file.name, path)
