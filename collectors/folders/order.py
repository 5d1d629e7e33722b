"""The order in which found files are read: by name, but the parts of a rotated log oldest first."""

from __future__ import annotations

import re
from typing import Any

PACKED = re.compile(r"\.(?:gz|xz|zst|zstd|bz2)$")
# As Kubernetes, logrotate's `dateext` and Python's timed handler write them.
DATED = re.compile(r"(.+?)[-._](20\d\d-?[01]\d-?[0-3]\d[-_T\d]*)")
# Counted back from the newest, as by logrotate, Docker and Ray. Few keep over 999.
COUNTED = re.compile(r"(.+(?:log|out|err|txt|jsonl?))\.(\d{1,3})")


def log_name(name: str) -> str:
    """The same for all parts of a rotated log."""
    return _log_and_part(name)[0]


def reading_order(name: str) -> tuple[Any, ...]:
    from natsort import natsort_key  # on use, to keep --help quick

    log, part = _log_and_part(name)
    return natsort_key(log.split("/")), part, name


def _log_and_part(name: str) -> tuple[str, tuple[Any, ...]]:
    folder, slash, last = name.rpartition("/")
    log = PACKED.sub("", last)
    if counted := COUNTED.fullmatch(log):
        return folder + slash + counted[1], (1, -int(counted[2]))
    if dated := DATED.fullmatch(log):
        return folder + slash + dated[1], (0, re.sub(r"\D", "", dated[2]))
    return folder + slash + log, (2,)
