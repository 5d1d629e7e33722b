"""What stands before an engine's own words: whose line it is, and when it was written.

The last match counts, since the engine's own prefix follows those of containers and collectors,
and the remains of an earlier line may stand before them all.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from specprof.collectors.logs.patterns import Span

LONGEST_PREFIX = 400
COLOUR_CODE = r"(?:\x1b|\^\[|\u241b|\ufffd|\\(?:x1[bB]|u001[bB]|033|e)|#033)?\[[\d;]{1,20}m"
COMPOSE_NAME = r"(?:[a-z]|[A-Z](?=[\w.-]{0,62}[a-z]))[A-Za-z0-9_.@-]{0,99}"  # no log level
ORIGIN = re.compile(
    rf"(?:^|(?<=\s)|{COLOUR_CODE})(?P<compose>{COMPOSE_NAME}) {{0,60}}\|(?=[ \x1b])"
    r"|(?:^|(?<=\s))(?P<file>[\w./=+-]{1,200}\.(?:log|txt|out|err)):"  # of grep
    r"|\[(?P<pod>pod/[\w./-]{1,160})\]"
    r"|(?:^|(?<=[\sa-z)]))\[(?P<port>\d{4,5})\] "  # of a router's child
    r"|\d\d:\d\d:\d\d\S{0,12} (?P<unit>[\w.-]{1,63} [\w.@-]{1,63})\[\d{1,7}\]:"  # journald
    r"|\bip=(?P<node>[\d.]{7,15})\)"  # Ray
)
PID = re.compile(
    r"\bpid=(\d{1,7})|\bPID ?(\d{1,7})|\b(?:INFO|WARNING) ?(\d{1,7}) ?\[|\w\[(\d{1,7})\]:"
)
TIME = re.compile(
    r"(?:(?P<month>\d\d)[-/](?P<day>\d\d)[ T]?)?(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)"
)
UPTIME = re.compile(  # after `=`, it has run into the number that ended the line before
    r"(?<![\d.-])(?<!= )(?P<minute>\d{1,7})\.(?P<second>\d\d\.\d{3})\.\d{3}[^.]{0,100}$"
)
UNITS_S = {"month": 31 * 86400, "day": 86400, "hour": 3600, "minute": 60, "second": 1}
REPLICA, STAGE = re.compile(r"(?<!MOE_)DP(\d{1,4})"), re.compile(r"(?<![A-Z])PP(\d{1,4})")
LINE_START = re.compile(
    r"\n(?=\n|\([\w.:-]{1,60} pid=|\W{0,2}(?:INFO|WARNING|ERROR|DEBUG)\b|\[?\d{4}-\d\d-\d\d"
    rf"|[A-Z][a-z]{{2}} [ \d]\d \d\d:|\[pod/|\[\d{{4,5}}\] |{COMPOSE_NAME} +\| "
    r"|\d+\.\d\d\.\d{3}\.)"
)


class Prefix(NamedTuple):
    origin: Span | None  # a container, pod, unit or node
    pid: Span | None
    replica: Span | None
    stage: Span | None  # of a pipeline
    time: dict[str, Span]  # by the keys of UNITS_S
    uptime: dict[str, Span]  # the same, since the server started


def read_prefix(line: str, end: int) -> Prefix:
    def last(pattern: re.Pattern[str]) -> re.Match[str] | None:
        return next(reversed(list(pattern.finditer(line, max(end - LONGEST_PREFIX, 0), end))), None)

    origin, pid, replica, stage = (
        match and match.span(match.lastindex or 0)
        for match in map(last, (ORIGIN, PID, REPLICA, STAGE))
    )
    time, uptime = (
        {unit: match.span(unit) for unit, text in match.groupdict().items() if text}
        if match
        else {}
        for match in map(last, (TIME, UPTIME))
    )
    # Each replica and stage of a server has a pid of its own, but Ray names the whole server's.
    if pid and (part := replica or stage) and not (pid < part and line.endswith("=", 0, pid[0])):
        pid = None
    return Prefix(origin, pid, replica, stage, time, uptime)


def label_of(text: str) -> str:
    """From a prefix, what tells its run from the others, for people."""
    prefix = read_prefix(text, len(text))
    words = [text[slice(*prefix.origin)]] if prefix.origin else []
    words += [f"pid {text[slice(*prefix.pid)]}"] if prefix.pid else []
    if spans := list(prefix.time.values()):
        words.append(f"from {text[spans[0][0] : spans[-1][1]]}")
    return ", ".join(words)
