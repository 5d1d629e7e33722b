"""Which container, pod, unit or machine a line came from, by what a log's collector adds to it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

TIME_MARK = "\x02"  # stands for each time in a prefix
LONGEST_ORIGIN = 200
COMPOSE_NAME = r"(?:[a-z]|[A-Z](?=[\w.-]{0,62}[a-z]))[A-Za-z0-9_.@-]{0,99}"  # no log level
MARKED_ORIGIN = re.compile(
    rf"(?:^|(?<=\s))(?P<compose>{COMPOSE_NAME}) {{0,60}}\| "
    r"|(?:^|(?<=\s))(?P<pm2>\d{1,3}\|[\w.-]{1,60}) {0,60}\| "
    r"|(?:^|(?<=\s))(?P<file>[\w./=+-]{1,200}\.(?:log|txt|out|err)):"  # of grep
    r"|\[(?P<pod>pod/[\w./-]{1,160})\]"
    rf"|\[from (?P<export>[^\]]{{1,{LONGEST_ORIGIN}}})\]"
    r"|(?:^|(?<=[\sa-z)]))\[(?P<port>\d{4,5})\] "  # of a router's child
    rf"|{TIME_MARK} (?P<unit>[\w.-]{{1,63}} [\w.@-]{{1,63}})\[\d{{1,7}}\]:"  # journald
    r"|\bip=(?P<node>[\d.]{7,15})\)"  # Ray
)
# stern, kubetail and `aws logs tail` put bare names first. Unlike a word of prose, one of them has
# a digit, a hyphen or a slash, and the engine's own prefix comes right after.
WORD = r"[a-z][a-z0-9.-]{0,62}"
NAME = r"(?:[A-Za-z/][A-Za-z_.]{0,99}[\d/-][\w./@$#\[\]-]{0,160}?|[0-9a-f]{12,64})"
BARE_ORIGIN = re.compile(
    rf"(?:[\s,;\"]|{TIME_MARK}|EVENTS\s\d+)*\[?((?:(?:{WORD}|{NAME})\s+){{0,2}}{NAME})"
    rf"(?:\s+{WORD})?\]?[\s,;\"]+"
    rf"(?=$|[(\[{TIME_MARK}]|[A-Z]{{4,7}}\b|[DIWE] |time=|srv |slot |spec |prompt )"
)
LABEL = re.compile(r"""([\w./-]{1,80})(?:=|": ?)"?([\w./:@-]{1,200})""")  # of logcli, or logfmt

# By a field's name in lower case, without punctuation. The first that is present decides.
NAMING_FIELDS = (
    re.compile(
        r"(kubernetes|k8s|resource|labels?)*(pod|container)(name)?|containerid|logstream(name)?"
    ),
    re.compile(
        r"(host|node|instance|service|app|job|namespace)(name|id)?|(systemd)?unit|filename"
        r"|source|logfilepath|task(id)?"  # Python's `taskName` is one of asyncio
    ),
)


def marked_origin(prefix: str) -> str:
    """The last counts, since the remains of an earlier line may stand before it."""
    origins = [found[found.lastindex or 0] for found in MARKED_ORIGIN.finditer(prefix)]
    return origins[-1] if origins else origin_in_fields(LABEL.findall(prefix))


def bare_origin(prefix: str) -> str:
    found = BARE_ORIGIN.match(prefix)
    return " ".join(found[1].split()) if found else ""


def origin_in_fields(fields: Iterable[tuple[str, object]]) -> str:
    """Of the names and values that a log service keeps with a line."""
    found = [
        (rank, name, value.strip().strip('"'))
        for name, value in fields
        if (rank := _rank(name)) and isinstance(value, str) and value
        if not value.endswith((".py", ".go"))  # a logger's `filename` is that of its caller
        if name != "source" or value.endswith(".log")  # as Splunk's does, unlike Docker's `stdout`
    ]
    best = min(found)[0] if found else 0
    values = (value for rank, _, value in sorted(found, reverse=True) if rank == best)
    return " ".join(dict.fromkeys(values))


def as_prefix(origin: str) -> str:
    """What `marked_origin` reads back."""
    return f"[from {_printable(origin)}] " if origin else ""


@lru_cache(maxsize=4096)
def plain_name(field: str) -> str:
    return re.sub(r"[^a-z0-9]", "", field.lower())


@lru_cache(maxsize=4096)
def _rank(field: str) -> int:
    """From 1, or 0 for a field that names no origin."""
    ranks = enumerate(NAMING_FIELDS, 1)
    return next((rank for rank, names in ranks if names.fullmatch(plain_name(field))), 0)


@lru_cache(maxsize=4096)
def _printable(origin: str) -> str:
    return re.sub(r"[^\w./@ -]", "-", origin)[-LONGEST_ORIGIN:]
