"""From the stacks in host time to the few functions that are worth naming."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from specprof.collectors.host_stacks.py_spy import RATE_HZ, Stack
from specprof.collectors.host_stacks.timing import WRAPPER, PlacedStack

MOST_FUNCTIONS = 16
OWN_LINE_SHARE = 0.1  # a function with less counts with its caller
# Nobody fixes these. Their time goes to the server's function that called them.
LIBRARY = re.compile(r"^<frozen |/lib(64)?/python3\.\d+/(?!\w+-packages/)|-packages/(torch|numpy)/")
COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
# Memory that changes under py-spy can read as any text, which must not be stored.
NAME = re.compile(r"[\w.<>]{1,200}")
PROBE_PATHS = ("<specprof", "<adapter")
BRACKET = "<specprof.collectors.probe.core.bracket>"  # in Python, it follows each wrapper
PROBE = "specprof's hooks"
WAIT_FOR_PEER = ("shm_broadcast.py", "acquire_read")  # between vLLM's scheduler and its workers


class NamedCall(NamedTuple):
    name: str
    file: str
    caller: str


def name_functions(rank: Sequence[PlacedStack], scheduler: Sequence[PlacedStack]) -> dict[str, Any]:
    """The fact `host_functions`. Both sets of stacks were taken over the same host time."""
    total_ns = sum(each.held_ns for each in rank)
    stacks = [*rank, *scheduler]
    if scheduler:  # while one of the two waits, the other's stack says for what
        stacks = [each for each in stacks if not _waits_for_peer(each.stack)]
    paths = [(_calls(each.stack), each.held_ns) for each in stacks]
    inclusive_ns: Counter[NamedCall] = Counter()
    for calls, held_ns in paths:
        inclusive_ns.update(dict.fromkeys(calls, held_ns))
    own_ns: Counter[NamedCall] = Counter()
    for calls, held_ns in paths:
        large = [call for call in calls if inclusive_ns[call] >= OWN_LINE_SHARE * total_ns]
        if large:
            own_ns[large[-1]] += held_ns
    functions = [
        {**call._asdict(), "samples": _samples(min(held_ns, total_ns))}
        for call, held_ns in own_ns.most_common(MOST_FUNCTIONS)
        if _samples(held_ns)
    ]
    return {"samples": _samples(total_ns), "functions": functions}


def _calls(stack: Stack) -> list[NamedCall]:
    calls: list[NamedCall] = []
    for name, path in stack:
        if name.endswith((WRAPPER, *COMPREHENSIONS)) or LIBRARY.search(path) or path == BRACKET:
            continue
        if path.startswith(PROBE_PATHS):
            return [*calls, NamedCall(PROBE, "", "")]
        if NAME.fullmatch(name):
            calls.append(NamedCall(name, PurePosixPath(path).name, calls[-1].name if calls else ""))
    return calls


def _waits_for_peer(stack: Stack) -> bool:
    file, function = WAIT_FOR_PEER
    return any(path.endswith(file) and name.endswith(function) for name, path in stack)


def _samples(held_ns: int) -> int:
    return round(held_ns * RATE_HZ / 1e9)
