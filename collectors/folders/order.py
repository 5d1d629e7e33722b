"""The order in which found files are read: by name, but the parts of a rotated log oldest first."""

from __future__ import annotations

import re
from typing import Any

PACKED = re.compile(r"\.(?:gz|xz|zst|zstd|bz2)$")
# As Kubernetes, logrotate's `dateext` and Python's timed handler write them.
DATED = re.compile(r"(.+?)[-._](20\d\d-?[01]\d-?[0-3]\d[-_T\d]*)")
# Counted back from the newest, as by logrotate, Docker and Ray. Few keep over 999.
COUNTED = re.compile(r"(.+(?:log|out|err|txt|jsonl?))\.(\d{1,3})")


def reading_order(name: str) -> tuple[Any, ...]:
    from natsort import natsort_key  # on use, to keep --help quick

    *folders, last = name.split("/")
    log = PACKED.sub("", last)
    if counted := COUNTED.fullmatch(log):
        return natsort_key([*folders, counted[1]]), (1, -int(counted[2])), name
    if dated := DATED.fullmatch(log):
        return natsort_key([*folders, dated[1]]), (0, re.sub(r"\D", "", dated[2])), name
    return natsort_key([*folders, log]), (2,), name
