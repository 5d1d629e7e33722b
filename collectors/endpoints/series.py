"""The series of one scrape, sorted by server."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from specprof.collectors.windows import LARGEST
from specprof.model.facts import DEEPEST_DRAFT

PLACE_LABELS = ("instance", "pod")
REPLICA_LABELS = ("engine", "dp_rank")
RANK_LABELS = ("pp_rank", "tp_rank")

Labels = frozenset[tuple[str, str]]


@dataclass
class ServerSeries:
    """One server's. Names have no prefix and no `_total`."""

    engine: str
    model: str | None = None
    place: str | None = None
    values: dict[str, dict[Labels, float]] = field(default_factory=lambda: defaultdict(dict))

    def matching(self, name: str, **wanted: str) -> Iterator[tuple[dict[str, str], float]]:
        for labels, value in self.values.get(name, {}).items():
            if labels.issuperset(wanted.items()):
                yield dict(labels), value

    def total(self, *names: str, **wanted: str) -> float | None:
        """Of the first name that is there. Ranks repeat each other, so only the first counts."""
        for name in names:
            # With priority scheduling, the empty priority is the sum of the others.
            rows = list(self.matching(name, priority="", **wanted))
            if rows := rows or list(self.matching(name, **wanted)):
                first = min(_rank(labels) for labels, _ in rows)
                return sum(value for labels, value in rows if _rank(labels) == first)
        return None

    def totals(self, names: Mapping[str, str]) -> dict[str, float]:
        """`names` has, for each key, the names that releases have given its series."""
        found = {key: self.total(*spellings.split()) for key, spellings in names.items()}
        return {key: value for key, value in found.items() if value is not None}

    def positions(self) -> dict[int, float]:
        counts: dict[int, float] = defaultdict(float)
        for labels, value in self.matching("spec_decode_num_accepted_tokens_per_pos"):
            position = _number(labels.get("position"))
            if position is not None and position < DEEPEST_DRAFT:
                counts[position] += value
        return dict(counts)

    def by_replica(self) -> dict[int | None, ServerSeries]:
        """Under None is what belongs to the server as a whole."""
        replicas: dict[int | None, ServerSeries] = {}
        for name, rows in self.values.items():
            for labels, value in rows.items():
                texts = (text for label, text in labels if label in REPLICA_LABELS)
                replica = _number(min(texts, default=None))
                if replica not in replicas:
                    replicas[replica] = ServerSeries(self.engine, self.model, self.place)
                replicas[replica].values[name][labels] = value
        return replicas


def name_prefixes(engines: Iterable[str]) -> dict[str, str]:
    """The engine of each way in which a name starts. Ray and some agents replace the colon."""
    return {f"{ray}{e}{mark}": e for e in engines for ray in ("", "ray_") for mark in ":_"}


def servers_in(lines: Iterable[str], engines: Iterable[str]) -> list[ServerSeries]:
    """From Prometheus text, live or saved. Where a series comes twice, the later value holds."""
    servers: dict[tuple[str, str | None, str | None], ServerSeries] = {}
    prefixes = name_prefixes(engines)
    pattern = re.compile(rf"({'|'.join(prefixes)})(.+?)(?:_total)?")
    for sample in _samples(lines):
        named, labels = pattern.fullmatch(sample.name), sample.labels
        if named is None or named[2].endswith("_bucket") or not 0 <= sample.value < LARGEST:
            continue
        place = next(filter(None, map(labels.get, PLACE_LABELS)), None)
        key = (prefixes[named[1]], labels.get("model_name") or labels.get("model"), place)
        if key not in servers:
            servers[key] = ServerSeries(*key)
        servers[key].values[named[2]][frozenset(labels.items())] = float(sample.value)
    return list(servers.values())


def _samples(lines: Iterable[str]) -> Iterator[Sample]:
    for line in lines:  # one by one, so that a bad line spoils no other
        with suppress(ValueError, IndexError, OverflowError):
            for family in text_string_to_metric_families(line):
                yield from family.samples


def _rank(labels: Mapping[str, str]) -> tuple[int, ...]:
    return tuple(_number(labels.get(name)) or 0 for name in RANK_LABELS)


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 7 else None
