"""What a recording knows besides its steps. It comes from a server or a file, so it is checked."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from specprof.redaction import HIDDEN, SECRET_NAME, model_name, without_credentials, without_homes

LONGEST_TEXT = 400
LONGEST_CLEANED = 2**14  # far more, so that a URL is seen whole before it is cut
MOST_ITEMS = 64
MOST_NODE_ITEMS = 256
DEEPEST_TREE = 4
DEEPEST_DRAFT = 4096
MOST_KERNEL_NAMES = 4096

WINDOW_SOURCES = ("log", "metrics", "url")

Setting = bool | int | float | str


@dataclass(frozen=True)
class Node:
    """One machine of a server that spans several."""

    name: str = ""
    ranks: list[int] = field(default_factory=list)  # those that were recorded on it
    lost: str = ""  # why its records stopped early
    lost_at_step: int | None = None
    clock_offset_ns: int | None = None  # estimated; it was taken off all of the node's times
    clock_error_ns: int | None = None
    clock_from: str = ""  # what the offset is estimated from
    # For `merge`, in one node's own recording:
    wall_ahead_ns: int | None = None  # of its monotonic clock
    port_pairs: list[int] = field(default_factory=list)  # of TCP connections that leave it


@dataclass(frozen=True)
class Facts:
    engine: str | None = None
    version: str | None = None
    method: str | None = None  # None where speculation is off
    draft_depth: int | None = None
    model: str | None = None
    device: str | None = None
    python: str | None = None
    ranks: int | None = None  # that work on one step, recorded or not
    settings: dict[str, Setting] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    absent: dict[str, str] = field(default_factory=dict)  # why a part was not timed
    lost_steps: int = 0
    started_at: str | None = None
    ended: str | None = None  # why; None while recording, and after a crash
    specprof_version: str | None = None
    # New fields go last, so that each keeps its position.
    source: str | None = None  # "traces" or one of WINDOW_SOURCES; None where it was attached
    replicas: int = 1  # data-parallel ones that were recorded
    gpus: list[str] = field(default_factory=list)  # each rank's UUID, or ""
    drafters: list[str] = field(default_factory=list)  # the names behind the `drafters` table
    kernels: list[str] = field(default_factory=list)  # likewise for `kernels` and `traced_calls`
    burst: dict[str, Setting] = field(default_factory=dict)  # what was asked, and what came of it
    hardware: dict[str, Any] = field(default_factory=dict)
    host_functions: dict[str, Any] = field(default_factory=dict)  # py-spy's samples, or why none
    estimated: dict[str, str] = field(default_factory=dict)  # by the report's key, from what
    signs: dict[str, str] = field(default_factory=dict)  # the server's own warnings, by cause
    label: str | None = None  # what tells this run from the others
    run: int = 0  # the one in `windows` that these facts describe
    runs: list[Facts] = field(default_factory=list)  # all of them, where there are several
    trimmed_steps: int = 0  # the oldest, left out to stay under a size cap
    trimmed_windows: int = 0
    nodes: list[Node] = field(default_factory=list)  # empty where the server is on one machine
    continuous: dict[str, Setting] = field(default_factory=dict)  # how tracing in windows went

    @property
    def has_continuous_kernels(self) -> bool:
        return bool(self.continuous.get("steps"))

    @property
    def has_windows(self) -> bool:
        return self.source in WINDOW_SOURCES

    @property
    def is_pipelined(self) -> bool:
        stages = map(self.settings.get, ("pp_size", "pipeline_parallel_size"))
        return any(type(count) is int and count > 1 for count in stages)

    def node_of(self, rank: int) -> str | None:
        return next((node.name for node in self.nodes if rank in node.ranks), None)

    def updated(self, untrusted: Mapping[str, Any]) -> Facts:
        """Take the known keys whose values have the right type, and take secrets out of them."""
        changes: dict[str, Any] = {}
        for name, value in untrusted.items():
            if name == "model" and isinstance(value, str):
                changes[name] = shareable_text(model_name(value[:LONGEST_CLEANED])) or None
            elif name in TEXTS and isinstance(value, str):
                changes[name] = shareable_text(value)
            elif name in COUNTS and type(value) is int and 0 <= value <= COUNTS[name]:
                changes[name] = value
            elif name in ("drafters", "gpus", "notices") and isinstance(value, list):
                changes[name] = [shareable_text(str(text)) for text in value[:MOST_ITEMS]]
            elif name == "kernels" and isinstance(value, list):
                changes[name] = [shareable_text(str(text)) for text in value[:MOST_KERNEL_NAMES]]
            elif name == "runs" and isinstance(value, list):
                runs = [run for run in value[:MOST_ITEMS] if isinstance(run, dict)]
                changes[name] = [Facts().updated({**run, "runs": []}) for run in runs]
            elif name == "nodes" and isinstance(value, list):
                changes[name] = [_node(n) for n in value[:MOST_ITEMS] if isinstance(n, dict)]
            elif name in (*TEXT_MAPS, "settings", "burst", "continuous") and isinstance(
                value, dict
            ):
                changes[name] = {
                    shareable_text(key): _named_text(key, item) if isinstance(item, str) else item
                    for key, item in list(value.items())[:MOST_ITEMS]
                    if isinstance(item, str) or (name not in TEXT_MAPS and _is_number(item))
                }
            elif name in ("hardware", "host_functions") and isinstance(value, dict):
                changes[name] = _plain_tree(value, DEEPEST_TREE)
        return replace(self, **changes)


TEXTS = (
    "source",
    "engine",
    "version",
    "method",
    "device",
    "python",
    "started_at",
    "ended",
    "specprof_version",
    "label",
)
NODE_NUMBERS = ("lost_at_step", "clock_offset_ns", "clock_error_ns", "wall_ahead_ns")
TEXT_MAPS = ("absent", "estimated", "signs")
COUNTS = {
    "draft_depth": DEEPEST_DRAFT,
    "ranks": 2**20,
    "replicas": 2**20,
    "lost_steps": 2**62,
    "run": 2**62,
    "trimmed_steps": 2**62,
    "trimmed_windows": 2**62,
}


def _node(untrusted: dict[str, Any]) -> Node:
    def is_whole(value: object, limit: int) -> bool:
        return type(value) is int and abs(value) < limit

    known: dict[str, Any] = {}
    for name, value in untrusted.items():
        if name in ("name", "lost", "clock_from") and isinstance(value, str):
            known[name] = shareable_text(value)
        elif name in ("ranks", "port_pairs") and isinstance(value, list):
            known[name] = [n for n in value[:MOST_NODE_ITEMS] if is_whole(n, 2**32) and n >= 0]
        elif name in NODE_NUMBERS and is_whole(value, 2**62):
            known[name] = value
    return Node(**known)


def _is_number(value: object) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def _plain_tree(value: object, levels: int) -> Any:
    if isinstance(value, dict) and levels:
        items = list(value.items())[:MOST_ITEMS]
        return {shareable_text(str(key)): _plain_tree(item, levels - 1) for key, item in items}
    if isinstance(value, list) and levels:
        return [_plain_tree(item, levels - 1) for item in value[:MOST_ITEMS]]
    if isinstance(value, str):
        return shareable_text(value)
    return value if _is_number(value) else None


def plain_text(text: str) -> str:
    """One short line that holds no credentials and cannot steer a terminal."""
    return short_line(without_credentials(text[:LONGEST_CLEANED]))


def short_line(text: str) -> str:
    """For text that has been cleaned."""
    text = text[:LONGEST_TEXT]
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def shareable_text(text: str) -> str:
    """The same for recordings and reports, which people pass on: it names no home folder."""
    return short_line(without_homes(without_credentials(text[:LONGEST_CLEANED])))


def _named_text(name: str, text: str) -> str:
    return HIDDEN if SECRET_NAME.search(name) else shareable_text(text)
