"""What a server says as it starts: its settings, and the warnings that are a diagnosis."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from specprof.collectors.engines.sglang.probe import adapter as sglang
from specprof.collectors.engines.vllm.probe import adapter as vllm
from specprof.collectors.logs.kinds import STARTS, Kind
from specprof.collectors.logs.runs import Run
from specprof.collectors.logs.single import Line
from specprof.redaction import last_part

MOST_NOTES = 512
ASSIGNMENT = re.compile(  # a signed URL can be very long
    r"""(?<!\w)'?(\w{1,60})(?:=|': )(?:('[^']{0,8000}'|"[^"]{0,8000}")|<?([\w.]{1,60}))"""
)
VLLM_SETTINGS = {name for names in vllm.SETTINGS.values() for name in names}
SGLANG_SETTINGS = {*sglang.SETTINGS, "decode_log_interval"}
WORDS = {"None": None, "True": True, "False": False}
ENGINES = {
    Kind.VLLM_START: "vllm",
    Kind.GRAPHS: "vllm",
    Kind.SGLANG_START: "sglang",
    **dict.fromkeys((Kind.LLAMA_START, Kind.LLAMA_BUILD, Kind.LLAMA_DRAFTER), "llamacpp"),
}


class Note(NamedTuple):
    kind: Kind
    place: int
    origin: float
    values: dict[str, str]


class Startups:
    def __init__(self) -> None:
        self._notes: deque[Note] = deque(maxlen=MOST_NOTES)

    def take(self, line: Line) -> None:
        self._notes.append(Note(line.kind, line.place, line.origin, line.values))

    def starts(self, origin: float, engine: str) -> list[int]:
        own = (note for note in self._notes if note.origin == origin and note.kind in STARTS)
        return [note.place for note in own if ENGINES[note.kind] == engine]

    def describe(self, runs: list[Run]) -> list[Run]:
        """Give each run its notes. Returns a run for each start that logged no statistics."""
        claimed: set[int] = set()
        by_run = {run: self._notes_of(run, runs) for run in runs}
        for run, notes in by_run.items():
            starts = [note for note in notes if note.kind in STARTS]
            rivals = [other for other in runs if other is not run and by_run[other] == notes]
            # Where servers of one log start side by side, a note could be either's.
            is_unclear = len({repr(note.values) for note in starts}) > 1 or run.is_restart
            if not (rivals and is_unclear):
                _apply(notes, run)
            claimed.update(note.place for note in notes)
        rest = [note for note in self._notes if note.place not in claimed]
        if runs or not any(note.kind >= Kind.GRAPHS for note in rest):
            return []
        engines = (ENGINES[note.kind] for note in reversed(rest) if note.kind in ENGINES)
        run = Run(next(engines, None), rest[-1].origin, "", rest[0].place, rest[-1].place)
        _apply([note for note in rest if note.origin == run.origin], run)
        return [run]

    def _notes_of(self, run: Run, runs: list[Run]) -> list[Note]:
        siblings = [other for other in runs if other.origin == run.origin]
        ends = (other.last_place for other in siblings if other.last_place < run.first_place)
        since = max(ends, default=-1)
        notes = [
            note
            for note in self._notes
            if note.origin == run.origin and ENGINES.get(note.kind, run.engine) == run.engine
        ]
        # A paste may put a warning after the statistics.
        is_last = all(other.first_place <= run.first_place for other in siblings)
        restarts = any(note.kind in STARTS and note.place > run.first_place for note in notes)
        until = float("inf") if is_last and not restarts else run.first_place
        return [note for note in notes if since < note.place < until]


def _apply(notes: Iterable[Note], run: Run) -> None:
    facts: dict[str, Any] = {}
    signs, graph_mode = {}, None
    for kind, _, _, values in notes:
        why = " ".join(values.get("why", "").split())
        if kind == Kind.VLLM_START:
            facts = _vllm_facts(values.get("settings", "")) | {"version": values["version"]}
        elif kind == Kind.SGLANG_START:
            facts = _sglang_facts(_assignments(values.get("settings", "")))
        elif kind == Kind.LLAMA_START:
            facts |= {"model": last_part(values["model"]), "ranks": 1, "method": None}
        elif kind == Kind.LLAMA_BUILD:
            facts["version"] = f"{values['number']} ({values['commit']})"
        elif kind == Kind.LLAMA_DRAFTER:
            facts["method"] = ",".join(filter(None, (facts.get("method"), values["name"])))
        elif kind == Kind.CUSTOM_ALL_REDUCE:
            signs["interconnect"] = f"the server turned its custom all-reduce off {why}".strip()
        elif values.get("mode") in ("PIECEWISE", "NONE"):
            graph_mode = values["mode"]
            why = f": full graphs are not supported {why}" if why else ""
            why = ", for drafts of changing length" if "is_dynamic" in values else why
            signs["lost-graphs"] = f"the server lowered its CUDA graph mode to {graph_mode}{why}"
    if graph_mode:
        facts["settings"] = facts.get("settings", {}) | {"cudagraph_mode": graph_mode}
    run.speculates |= bool(facts.get("method"))
    known = {name: value for name, value in run.facts.items() if value is not None}
    run.facts = facts | known | {"server_warnings": signs}


def _assignments(text: str) -> dict[str, Any]:
    """The first value of each name."""
    found: dict[str, Any] = {}
    for name, quoted, word in ASSIGNMENT.findall(text):
        is_count = word.isascii() and word.isdigit()
        found.setdefault(name, int(word) if is_count else WORDS.get(word, word or quoted[1:-1]))
    return found


def _allowed(found: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: found[name] for name in sorted(names) if found.get(name) is not None}


def _count(found: dict[str, Any], name: str) -> int:
    return found[name] if type(found.get(name)) is int else 0


def _vllm_facts(text: str) -> dict[str, Any]:
    found = _assignments(text)
    found["max_model_len"] = found.get("max_seq_len")
    found["num_speculative_tokens"] = found.get("num_spec_tokens")
    has_drafter = found.get("speculative_config") is not None
    sizes = (_count(found, f"{way}_parallel_size") for way in ("tensor", "pipeline"))
    return {
        "model": found.get("model"),
        "method": found.get("method") if has_drafter else None,
        "draft_depth": found.get("num_spec_tokens"),
        "device": found.get("device_config"),
        "ranks": next(sizes) * (next(sizes) or 1) or None,
        "settings": _allowed(found, VLLM_SETTINGS),
    }


def _sglang_facts(found: dict[str, Any]) -> dict[str, Any]:
    method = str(found.get("speculative_algorithm") or "").lower() or None
    settings = _allowed(found, SGLANG_SETTINGS)
    depth = None
    if method:
        found["topk"] = found.get("speculative_eagle_topk")
        settings |= _allowed(found, sglang.SPECULATION_SETTINGS)
        is_tree = method != "ngram" and _count(found, "topk") > 1
        depth = _count(found, "speculative_num_draft_tokens") - 1
        depth = _count(found, "speculative_num_steps") if is_tree else depth
    replicas = _count(found, "dp_size" if found.get("enable_dp_attention") else "attn_dp_size")
    ranks = _count(found, "tp_size") * (_count(found, "pp_size") or 1) // (replicas or 1)
    return {
        "model": found.get("model_path"),
        "method": "eagle" if method == "nextn" else method,
        "draft_depth": depth if depth and depth > 0 else None,
        "device": found.get("device"),
        "ranks": ranks or None,
        "settings": settings,
    }
