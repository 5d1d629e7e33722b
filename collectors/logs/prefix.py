"""What stands before an engine's own words: whose line it is, and when it was written.

The last match counts, since the engine's own prefix follows those of containers and collectors,
and the remains of an earlier line may stand before them all.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from specprof.collectors.logs.origins import (
    COMPOSE_NAME,
    TIME_MARK,
    bare_origin,
    marked_origin,
)

LONGEST_PREFIX = 600
COLOUR_CODE = r"(?:\x1b|\^\[|\u241b|\ufffd|\\(?:x1[bB]|u001[bB]|033|e)|#033)?\[[\d;]{1,20}m"
CONTROL_CODE = re.compile(rf"{COLOUR_CODE}|\x1b\[[\d;?]{{0,20}}[A-Za-z]")
PID = re.compile(
    r"\bpid=(\d{1,7})|\bPID ?(\d{1,7})|\b(?:INFO|WARNING) ?(\d{1,7}) ?\[|\w\[(\d{1,7})\]:"
)
REPLICA, STAGE = re.compile(r"(?<!MOE_)DP(\d{1,4})"), re.compile(r"(?<![A-Z])PP(\d{1,4})")
# Each form goes on from one digit, which lets the search skip all other characters.
STAMP = re.compile(
    r"(\d(?:(?:(?:\d{3}[-/]\d)?\d[-/]\d\d[ T]?\d)?\d:\d\d:\d\d"  # a time, perhaps with its date
    r"(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?"
    # An uptime. After `=`, it has run into the number that ended the line before.
    r"|(?<![\d.-]\d)(?<!= \d)\d{0,6}\.\d\d\.\d{3}\.\d{3}"
    # These only have to be told from a name: a time since 1970, and the number of a request.
    r"|(?<![\w.-]\d)\d{9,18}(?![\w-])|(?<=task \d)\d{0,14}))",
    re.ASCII,
)
TIME = re.compile(r"(?:(\d\d)[-/](\d\d)[ T]?)?(\d\d):(\d\d):(\d\d)")
DAY_S = 86400
LINE_START = re.compile(
    r"\n(?=\n|\([\w.:-]{1,60} pid=|\W{0,2}(?:INFO|WARNING|ERROR|DEBUG)\b|\[?\d{4}-\d\d-\d\d"
    rf"|[A-Z][a-z]{{2}} [ \d]\d \d\d:|\[pod/|\[from |\[\d{{4,5}}\] |{COMPOSE_NAME} +\| "
    r"|\d+\.\d\d\.\d{3}\.)"
)


class Printer(NamedTuple):
    """Who printed a line, as far as its prefix says."""

    origin: str  # a container, pod, unit or node
    pid: str
    replica: int | None
    stage: int | None  # of a pipeline
    is_guess: bool  # only its place in the line shows that `origin` is one


class Time(NamedTuple):
    text: str
    seconds: int  # since the start of its year or day, with months of 31 days
    has_date: bool


class Prefix(NamedTuple):
    text: str
    printer: Printer
    time: Time | None
    uptime_s: float | None  # since the server started

    @property
    def time_s(self) -> int | None:
        return self.time.seconds if self.time else None

    @property
    def clock_s(self) -> float | None:
        return self.time.seconds if self.time else self.uptime_s

    @property
    def label(self) -> str:
        """What tells its run from the others, for people."""
        origin, pid = self.printer[:2]
        words = (origin, pid and f"pid {pid}", self.time and f"from {self.time.text}")
        return ", ".join(filter(None, words))


@lru_cache(maxsize=16)
def read_prefix(text: str) -> Prefix:
    parts = STAMP.split(text := text[-LONGEST_PREFIX:])
    time = uptime_s = None
    for stamp in parts[1::2]:
        if ":" in stamp:
            time = _time(stamp)
        elif "." in stamp:
            uptime_s = int(stamp[:-11]) * 60 + float(stamp[-10:-4])
    return Prefix(text, _printer(TIME_MARK.join(parts[::2])), time, uptime_s)


@lru_cache(maxsize=16)
def _time(stamp: str) -> Time | None:
    if (found := TIME.search(stamp)) is None:
        return None
    month, day, hour, minute, second = map(int, found.groups("0"))
    seconds = (month * 31 + day) * DAY_S + hour * 3600 + minute * 60 + second
    return Time(found[0], seconds, has_date=bool(found[1]))


@lru_cache(maxsize=4096)
def _printer(text: str) -> Printer:
    """Without its times, a prefix is the same for thousands of lines."""
    text = CONTROL_CODE.sub("", text)
    pid, replica, stage = (
        next(reversed(list(pattern.finditer(text))), None) for pattern in (PID, REPLICA, STAGE)
    )
    # Each replica and stage of a server has a pid of its own, but Ray names the whole server's.
    if pid and (part := replica or stage) and not (pid[1] and pid.start() < part.start()):
        pid = None
    origin = marked_origin(text)
    return Printer(
        origin or bare_origin(text),
        pid[pid.lastindex or 0] if pid else "",
        int(replica[1]) if replica else None,
        int(stage[1]) if stage else None,
        is_guess=not origin,
    )
