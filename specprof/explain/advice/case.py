"""When a sentence of advice is given."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from specprof.explain.advice.values import Change, Values, lowered, raised
from specprof.explain.names import named_ranks
from specprof.model.facts import DEEPEST_DRAFT, Facts
from specprof.model.gpus import read_cards
from specprof.model.traits import Release

GPUS = ("cuda", "rocm", "gpu", "vulkan", "xpu")
GRAPHS_OFF = ("enforce_eager", "disable_cuda_graph", "disable_decode_cuda_graph")
LONGEST_RANK_NAMES = 30  # in characters; more would crowd a sentence


class BatchRange(NamedTuple):
    first: int
    last: int  # the final range also holds for all larger batches
    length: int | None  # None is the server's own, where that is not known


class Situation(NamedTuple):
    """What the report's own figures show, so that advice can agree with them."""

    shorter_length: int | None = None  # to try, where the forecast or the acceptance gives one
    longer_length: int | None = None  # likewise. Only the cause `draft-length` is told of it
    chosen_length: int | None = None  # by `tune`, whose runs have no one present length
    lengths_by_batch: tuple[BatchRange, ...] = ()  # likewise, where the loads differ in it
    shorter_loses: bool = False  # by the forecast, no shorter draft gains
    has_full_graphs: bool = False  # in all phases that could idle
    ungraphed_batch: int | None = None  # the largest, where only smaller ones had full graphs
    last_paying_batch: int | None = None  # the largest that was seen to gain
    losing_batches: tuple[int, int] | None = None  # the least and the most, where others gained
    running_batch: int | None = None  # while requests waited that plain decoding has room for
    wanted_batch: int | None = None  # that plain decoding ran, or else all that ran and waited
    is_cache_full: bool = False  # the KV cache, or nearly, for some of the time
    has_nvlink: bool = False  # between all GPUs, by a pasted topology
    has_link_table: bool = False  # from which the transfer is estimated
    late_ranks: tuple[int, ...] = ()  # that the others wait for
    allowed_cores: int | None = None  # of the process that waited most for one
    throttling_cores: float | None = None  # its CPU limit, where that explains most of the wait


class Setup:
    """What a case may ask about a server. Only numbers and truths come out, never its text."""

    def __init__(self, facts: Facts, situation: Situation) -> None:
        traits, depth = facts.traits, facts.draft_depth or None
        self.facts, self.situation, self.depth = facts, situation, depth
        self.lookup, self.only_looks_up = traits.lookup, traits.only_looks_up
        self.has_model = bool(traits.methods) and not traits.only_looks_up  # or a head: any weights
        self.has_mtp = any("mtp" in method for method in traits.methods)
        shorter = None if situation.shorter_loses else lowered(depth, situation.shorter_length)
        self.shorter_length = situation.shorter_length if shorter else None
        self.length = situation.chosen_length or situation.longer_length or self.shorter_length
        move = "Set" if situation.chosen_length else "Raise" if situation.longer_length else "Lower"

        self.is_cpu, self.is_cuda = facts.device == "cpu", facts.device == "cuda"
        self.is_gpu = facts.device in GPUS
        self.could_gain_graphs = self.is_cuda and not situation.has_full_graphs
        told = [facts.settings[name] is True for name in GRAPHS_OFF if name in facts.settings]
        self.is_eager = any(told) if told else None
        ranks = traits.parallelism.tensor_ranks
        self.tp = ranks if ranks <= DEEPEST_DRAFT else 1  # as in `count`
        self.is_pipelined = traits.parallelism.is_pipelined
        cards, self.pairs = read_cards(facts.hardware)
        has_nvlink = all(p.has_nvlink for p in self.pairs) if self.pairs else situation.has_nvlink
        self.forgoes_custom_all_reduce = (
            self.is_cuda and has_nvlink and self.is_on("disable_custom_all_reduce")
        )
        # FlashInfer's PCIe all-reduce could run here, and is not seen to already.
        self.suits_pcie_kernels = (
            self.is_cuda
            and self.tp in (2, 4, 8)
            and len(facts.nodes) <= facts.replicas
            and traits.activation_bytes in (None, 2)
            and not has_nvlink
            and not any("pcie_ipc" in name for name in facts.kernels)
        )
        late = named_ranks(list(situation.late_ranks))
        late_gpus = [c.index for c in cards if set(c.ranks) & set(situation.late_ranks)]
        # What any sentence may put in braces.
        self.values: Values = {
            "length": self.length,
            "Move": move,
            "new_length": self.moved(depth, self.length),
            "shorter": shorter,
            "fewer_ranks": self.halved(self.tp),
            "at_losing_batches": self._at_losing_batches(),
            "wanted_batch": situation.wanted_batch,
            "late_ranks": late
            if situation.late_ranks and len(late) <= LONGEST_RANK_NAMES
            else None,
            "allowed_cores": situation.allowed_cores,
            "cpu_limit": _doubled(situation.throttling_cores),
            "late_gpu": late_gpus[0] if len(late_gpus) == 1 and not facts.nodes else None,
        }

    def moved(self, present: int | None, suggested: int | None) -> Change | None:
        """Of a setting that has to go the way that the draft length does."""
        if self.situation.chosen_length:
            return None if suggested is None else Change(None, suggested)
        return (raised if self.situation.longer_length else lowered)(present, suggested)

    def halved(self, ranks: int | None) -> Change | None:
        """With half the ranks, the weights would leave each request less of the cache."""
        if not ranks or ranks % 2 or self.situation.is_cache_full:
            return None
        return Change(ranks, ranks // 2)

    def more_room(self, setting: str, replicas: int = 1) -> Change | None:
        """For a limit on running requests that `replicas` share, unless memory is the limit."""
        wanted = self.situation.wanted_batch
        if wanted is None or self.situation.is_cache_full:
            return None
        return raised(self.count(setting) or None, wanted * replicas)

    def batch_ranges(self) -> list[BatchRange]:
        """A load that was not seen stays as it is, unless it lies above all that lose."""
        if self.situation.losing_batches is None:
            return list(self.situation.lengths_by_batch)
        (first, last), paying = self.situation.losing_batches, self.situation.last_paying_batch or 0
        below = [BatchRange(1, first - 1, self.depth)] if first > 1 else []
        above = [BatchRange(last + 1, paying, self.depth)] if paying > last else []
        return [*below, BatchRange(first, last, 0), *above]

    def _at_losing_batches(self) -> str | None:
        if self.situation.losing_batches is None:
            return None
        first, last = self.situation.losing_batches
        if (self.situation.last_paying_batch or 0) < first:
            return f"from a batch of {first} up"
        return f"at a batch of {first}" if first == last else f"at batches of {first} to {last}"

    def uses(self, *names: str) -> bool:
        """Whether a method starts with one of the names, which are spelled with `-`."""
        return any(method.startswith(names) for method in self.facts.traits.methods)

    def runs(self, *names: str) -> bool:
        """Whether a method is exactly one of the names."""
        return not set(names).isdisjoint(self.facts.traits.methods)

    def count(self, setting: str, most: int = DEEPEST_DRAFT) -> int | None:
        value = self.facts.settings.get(setting)
        return value if type(value) is int and 0 <= value <= most else None

    def is_on(self, setting: str) -> bool:
        return self.facts.settings.get(setting) is True


@dataclass(frozen=True, eq=False)
class Case:
    causes: str = ""  # separated by spaces. General advice names none: it is its cause's own
    _: KW_ONLY
    place: int = 1  # among the cause's sentences; the first case that fits takes it
    joins: bool = False  # it is given even where another case has taken its place
    when: Callable[[Setup], object] = lambda _: True
    since: str | None = None
    before: str | None = None
    names_releases: bool = False  # where the running one was not checked, and is then given too
    values: Callable[[Setup], Values] = lambda _: {}  # for its braces

    def holds_in(self, running: Release) -> bool:
        has_begun = self.since is None or release(self.since) <= running
        return has_begun and (self.before is None or running < release(self.before))


# Every name of an engine's goes in backticks, where the tests find it.
Advice = dict[Case, str]


def release(number: str) -> Release:
    return tuple(map(int, re.findall("[0-9]+", number)))


def _doubled(cores: float | None) -> str | None:
    return f"from {cores:g} to {math.ceil(2 * cores)}" if cores else None
