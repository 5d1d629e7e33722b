"""When a sentence of advice is given."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from specprof.model.facts import DEEPEST_DRAFT, Facts
from specprof.model.gpus import read_cards
from specprof.model.traits import Release

GPUS = ("cuda", "rocm", "gpu", "vulkan", "xpu")


class Situation(NamedTuple):
    """What the report's own figures show, so that advice can agree with them."""

    best_length: int | None = None  # by the forecast, where there is one
    shorter_length: int | None = None  # to try, where the forecast or the acceptance gives one
    shorter_loses: bool = False  # by the forecast, at every length
    has_full_graphs: bool = False  # in all phases that could idle
    last_paying_batch: int | None = None  # where every larger one that was decided lost
    losing_batches: tuple[int, int] | None = None  # the least and the most, where others gained
    wanted_batch: int | None = None  # that plain decoding ran, or else all that ran and waited


class Setup:
    """What a case may ask about a server. Only numbers and truths come out, never its text."""

    def __init__(self, facts: Facts, situation: Situation) -> None:
        traits, depth = facts.traits, facts.draft_depth
        best_length = situation.best_length
        self.facts, self.situation, self.best_length = facts, situation, best_length
        self.lookup, self.only_looks_up = traits.lookup, traits.only_looks_up
        self.has_model = bool(traits.methods) and not traits.only_looks_up  # or a head: any weights
        self.has_mtp = any("mtp" in method for method in traits.methods)
        self.can_shorten = depth != 1 and not situation.shorter_loses
        self.new_length = best_length if best_length and best_length != depth else None

        self.is_cpu, self.is_cuda = facts.device == "cpu", facts.device == "cuda"
        self.is_gpu = facts.device in GPUS
        ranks = traits.parallelism.tensor_ranks
        self.tp = ranks if ranks <= DEEPEST_DRAFT else 1  # as in `count`
        self.is_pipelined = traits.parallelism.is_pipelined
        _, self.pairs = read_cards(facts.hardware)
        has_nvlink = bool(self.pairs) and all(pair.has_nvlink for pair in self.pairs)
        self.forgoes_custom_all_reduce = has_nvlink and self.is_on("disable_custom_all_reduce")
        # FlashInfer's PCIe all-reduce could run here, and is not seen to already.
        self.suits_pcie_kernels = (
            self.is_cuda
            and self.tp in (2, 4, 8)
            and self.count("activation_bytes") in (None, 2)
            and not has_nvlink
            and not any("pcie_ipc" in name for name in facts.kernels)
        )
        # What any sentence may put in braces.
        self.numbers = {
            "length": self.new_length,
            "width": self.new_length + 1 if self.new_length else None,
            "todays_width": depth + 1 if depth else None,
            "last_paying_batch": situation.last_paying_batch,
            "first_losing_batch": situation.losing_batches and situation.losing_batches[0],
            "last_losing_batch": situation.losing_batches and situation.losing_batches[1],
            "half": self.tp // 2 if self.tp % 2 == 0 else None,
        }

    def uses(self, *names: str) -> bool:
        """Whether a method starts with one of the names, which are spelled with `-`."""
        return any(method.startswith(names) for method in self.facts.traits.methods)

    def runs(self, *names: str) -> bool:
        """Whether a method is exactly one of the names."""
        return not set(names).isdisjoint(self.facts.traits.methods)

    def count(self, setting: str) -> int | None:
        value = self.facts.settings.get(setting)
        return value if type(value) is int and 0 <= value <= DEEPEST_DRAFT else None

    def is_on(self, setting: str) -> bool:
        return self.facts.settings.get(setting) is True


@dataclass(frozen=True, eq=False)
class Case:
    causes: str = ""  # separated by spaces. General advice names none: it is its cause's own
    _: KW_ONLY
    place: int = 1  # among the cause's sentences; the first case that fits takes it
    when: Callable[[Setup], object] = lambda _: True
    since: str | None = None
    before: str | None = None
    numbers: Callable[[Setup], dict[str, int | None]] = lambda _: {}  # for its braces

    def holds_in(self, running: Release) -> bool:
        has_begun = self.since is None or release(self.since) <= running
        return has_begun and (self.before is None or running < release(self.before))


# Every name of an engine's goes in backticks, where the tests find it.
Advice = dict[Case, str]


def release(number: str) -> Release:
    return tuple(map(int, re.findall("[0-9]+", number)))
