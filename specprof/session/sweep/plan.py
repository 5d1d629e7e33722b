"""What the user asked `tune` to run. Every mistake that can be seen in it shows before a start."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import random
import re
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from specprof.collectors.endpoints.client import Address
from specprof.collectors.endpoints.local_server import LOOPBACK
from specprof.collectors.jobs.outcomes import cannot_start
from specprof.collectors.traffic.exchanges import JsonObject
from specprof.collectors.traffic.prompts import Sending, read_prompts
from specprof.collectors.user_files import UserFile, open_user_file, standard_input
from specprof.errors import SpecprofError
from specprof.session.console import say
from specprof.session.inputs import STANDARD_INPUT
from specprof.session.sweep.templates import Template

PLAIN = 0  # the draft length of the server without speculation
DIGEST_CHARACTERS = 12


@dataclass(frozen=True)
class Plan:
    server: Sequence[str]
    flags: Template
    address: Address
    load: Template | list[JsonObject]  # the user's command, or the bodies of requests
    concurrencies: Sequence[int]
    lengths: Sequence[int]  # if there are none, the forecast chooses them
    requests: int | None
    start_timeout_s: float

    def __post_init__(self) -> None:
        self._check_server()
        self.flags.words(1)
        if not self.flags.has_placeholder():
            raise SpecprofError("--with has no {k}. Put that where the draft length goes.")
        if isinstance(self.load, Template):
            _check_program(self.load.words(1)[0])
            if len(self.concurrencies) > 1 and not self.load.has_placeholder():
                raise SpecprofError(
                    "--load has no {concurrency}. Put that where the number of requests at once "
                    "goes, or say with --concurrency N which one it uses."
                )

    def command(self, length: int) -> list[str]:
        return [*self.server, *(self.flags.words(length) if length != PLAIN else ())]

    def digests(self) -> dict[str, str]:
        """Of what runs must share to be compared. The things themselves may hold keys."""
        load = self.load.words(1) if isinstance(self.load, Template) else self.load
        parts = {"server": self.server, "flags": self.flags.words(1), "load": [load, self.requests]}
        return {name: digest_of(part) for name, part in parts.items()}

    def _check_server(self) -> None:
        _check_program(self.server[0])
        words = " ".join(self.server)
        if self.flags.has_placeholder(words):
            raise SpecprofError(
                "the server's command has {k}. Give the plain server after --, and the flags "
                "that turn speculation on in --with."
            )
        port, is_here = re.search(r"--port[ =]([0-9]+)", words), self.address.host in LOOPBACK
        # A container may publish its port under another number, which its command then has too.
        if port and is_here and str(self.address.port) not in re.findall("[0-9]+", words):
            raise SpecprofError(
                f"the server's command has --port {port[1]}, and --url has port "
                f"{self.address.port}. Give both the same."
            )


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:DIGEST_CHARACTERS]


def read_bodies(path: Path, sending: Sending) -> list[JsonObject]:
    """Mixed, always in the same way, since files are often sorted by topic."""
    is_piped = path == STANDARD_INPUT
    piped = nullcontext(UserFile(standard_input(), "standard input")) if is_piped else None
    with piped or open_user_file(path) as file:
        bodies, notices = read_prompts(file, sending)
    for notice in notices:
        say(f"{notice}.")
    draw = random.Random(0).random  # unlike `shuffle`, it is the same in every Python
    return sorted(bodies, key=lambda _: draw())


def _check_program(program: str) -> None:
    if shutil.which(program) is None:
        cause = errno.EACCES if os.sep in program and os.path.exists(program) else errno.ENOENT
        raise cannot_start(program, OSError(cause, os.strerror(cause)))
