"""When a sentence of advice is given."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from specprof.model.facts import DEEPEST_DRAFT, Facts
from specprof.model.gpus import Pair, read_cards
from specprof.model.traits import Lookup, Release

GPUS = ("cuda", "rocm", "gpu", "vulkan", "xpu")


@dataclass(frozen=True)
class Setup:
    """What a case may ask about a server. Only numbers and truths come out, never its text."""

    facts: Facts
    best_length: int | None = None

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

    @property
    def lookup(self) -> Lookup | None:
        return self.facts.traits.lookup

    @property
    def has_model(self) -> bool:
        """Whether a drafter has weights: a head, or a model of its own."""
        return bool(self.facts.traits.methods) and not self.only_looks_up

    @property
    def only_looks_up(self) -> bool:
        return self.facts.traits.only_looks_up

    @property
    def has_mtp(self) -> bool:
        return any("mtp" in method for method in self.facts.traits.methods)

    @property
    def is_cpu(self) -> bool:
        return self.facts.device == "cpu"

    @property
    def is_cuda(self) -> bool:
        return self.facts.device == "cuda"

    @property
    def is_gpu(self) -> bool:
        return self.facts.device in GPUS

    @property
    def can_shorten(self) -> bool:
        return self.facts.draft_depth != 1

    @property
    def new_length(self) -> int | None:
        """The best draft depth, unless it is today's."""
        best = self.best_length
        return best if best is not None and best >= 1 and best != self.facts.draft_depth else None

    @property
    def tp(self) -> int:
        ranks = self.facts.traits.parallelism.tensor_ranks
        return ranks if ranks <= DEEPEST_DRAFT else 1  # as in `count`

    @property
    def is_pipelined(self) -> bool:
        return self.facts.traits.parallelism.is_pipelined

    @property
    def pairs(self) -> list[Pair]:
        return read_cards(self.facts.hardware)[1]

    @property
    def has_nvlink(self) -> bool:
        """Known to join every two of its GPUs."""
        return bool(self.pairs) and all(pair.has_nvlink for pair in self.pairs)

    @property
    def forgoes_custom_all_reduce(self) -> bool:
        return self.has_nvlink and self.is_on("disable_custom_all_reduce")

    @property
    def suits_pcie_kernels(self) -> bool:
        """Whether FlashInfer's PCIe all-reduce could run here, and is not seen to already."""
        return (
            self.is_cuda
            and self.tp in (2, 4, 8)
            and self.count("activation_bytes") in (None, 2)
            and not self.has_nvlink
            and not any("pcie_ipc" in name for name in self.facts.kernels)
        )

    @property
    def numbers(self) -> dict[str, int | None]:
        """What any sentence may put in braces."""
        length, depth = self.new_length, self.facts.draft_depth
        return {
            "length": length,
            "width": length + 1 if length else None,
            "todays_width": depth + 1 if depth else None,
            "half": self.tp // 2 if self.tp % 2 == 0 else None,
        }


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
