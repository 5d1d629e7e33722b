"""The folder of a sweep: its recordings, its logs, and a note of what they were made with."""

from __future__ import annotations

import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import msgspec

from specprof import files
from specprof.errors import SpecprofError
from specprof.locks import try_lock
from specprof.session.launch import ServerLog
from specprof.session.sources import SERVER_LOGS
from specprof.session.sweep.plan import PLAIN, Plan, digest_of
from specprof.session.sweep.shares import Shares

NOTE = ".specprof-tune.json"  # hidden, so that it is not taken for a source
RECORDING = re.compile(r"(?:plain|k([1-9][0-9]*))-c([1-9][0-9]*)\.specprof")
CHANGES = {
    "server": "another server command",
    "flags": "other flags in --with",
    "load": "other traffic, other options for it, or another --load",
}


class Run(NamedTuple):
    length: int
    concurrency: int

    @property
    def name(self) -> str:
        return f"{name_of(self.length)}-c{self.concurrency}"


class _Note(msgspec.Struct):
    digests: dict[str, str]
    shares: dict[int, tuple[int, int]]  # where each concurrency's prompts start and stop


def name_of(length: int) -> str:
    return "plain" if length == PLAIN else f"k{length}"


class Folder:
    """A recording gets its name only when its run has finished, so the names tell what is done."""

    def __init__(self, path: Path | None, plan: Plan, until: ExitStack) -> None:
        """It changes nothing yet. Without a path, the same plan leads to the same folder."""
        self._digests = plan.digests()
        self.path = path or Path(f"specprof-tune-{digest_of(self._digests)[:8]}")
        if os.path.lexists(self.path) and not self.path.is_dir():
            raise SpecprofError(f"{self.path} is not a folder. Give -o a folder's name.")
        if not try_lock(f"tune in {os.path.realpath(self.path)}", until):
            raise files.in_use(self.path)
        self.earlier_shares = self._earlier_shares()

    def prepare(self, shares: Shares) -> None:
        files.create_folder(self.path)
        note = _Note(self._digests, {each: (s.start, s.stop) for each, s in shares.items()})
        with files.written(self.path / NOTE, overwrite=True, mode=files.PRIVATE) as file:
            file.write(msgspec.json.encode(note))
        files.create_folder(self.path / SERVER_LOGS)

    def finished(self) -> list[Run]:
        names = (RECORDING.fullmatch(each.name) for each in self.path.glob("*.specprof"))
        return sorted(Run(int(found[1] or PLAIN), int(found[2])) for found in names if found)

    def recording(self, run: Run) -> Path:
        return self.path / f"{run.name}.specprof"

    def recordings(self) -> list[Path]:
        return list(map(self.recording, self.finished()))

    def new_log(self, name: str, until: ExitStack) -> ServerLog:
        log = ServerLog(self.path / SERVER_LOGS / name, is_echoed=False)
        until.callback(log.close)
        return log

    def _earlier_shares(self) -> Shares:
        """Raises unless the runs that are here can be compared with those to come."""
        elsewhere = "Give -o another folder"
        try:
            note = msgspec.json.decode((self.path / NOTE).read_bytes(), type=_Note)
        except (FileNotFoundError, ValueError):
            if self.path.exists() and any(
                not name.startswith(".") for name in os.listdir(self.path)
            ):
                raise SpecprofError(
                    f"{self.path} has files that `specprof tune` did not make. {elsewhere}."
                ) from None
            return {}
        runs = self.finished()
        if not any(run.length != PLAIN for run in runs):  # so a mistake in --with costs no run
            note.digests["flags"] = self._digests["flags"]
        changes = [
            t for name, t in CHANGES.items() if note.digests.get(name) != self._digests[name]
        ]
        if runs and changes:
            raise SpecprofError(
                f"the runs in {self.path} were made with {' and '.join(changes)}, so new ones "
                f"could not be compared with them. {elsewhere}, or repeat the earlier command."
            )
        used = {run.concurrency for run in runs}
        return {each: range(*ends) for each, ends in note.shares.items() if each in used}
