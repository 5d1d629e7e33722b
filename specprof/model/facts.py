"""What a recording knows besides its steps.

It comes from a server or a file, so `Facts.updated` checks it against the types here, and no later
code needs to. A new fact is one more field: it is then checked, stored and read like the others.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, TypedDict

from msgspec import Meta

from specprof.model.traits import Traits
from specprof.model.untrusted import MOST_ITEMS, sound_fields
from specprof.redaction import LONGEST_CLEANED, model_name, shareable_text

DEEPEST_DRAFT = 4096
MOST_RANKS = 2**20
MOST_NODE_ITEMS = 256
MOST_KERNEL_NAMES = 4096

WINDOW_SOURCES = ("log", "benchmark", "metrics", "url")

Count = Annotated[int, Meta(ge=0, le=2**62)]
SmallCount = Annotated[int, Meta(ge=0, le=MOST_RANKS)]
Integer = Annotated[int, Meta(gt=-(2**62), lt=2**62)]
Amount = Count | Annotated[float, Meta(ge=0, le=2**53)]
Share = Annotated[int, Meta(ge=0, le=1)] | Annotated[float, Meta(ge=0, le=1)]
Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
NodeItems = Annotated[list[Annotated[int, Meta(ge=0, lt=2**32)]], Meta(max_length=MOST_NODE_ITEMS)]
Setting = bool | int | Finite | str


class BurstFacts(TypedDict, total=False):
    """What was asked of a kernel burst, and what came of it."""

    asked_steps: Count
    steps: Count
    stall_ms: Amount
    ended: str  # why, if it was early
    problem: str  # why it counts as not measured


class ContinuousFacts(TypedDict, total=False):
    """How tracing kernels in windows went."""

    steps: Count  # traced since the attach
    windows: Count
    share: Share  # of the steps, that it now aims to trace
    slowdown: Amount  # traced over untraced step time, at like load
    cost: Share  # of the throughput
    stall_ms: Amount  # of the start
    cupti: Count  # its version
    problem: str  # why it was refused, or stopped for good


class TrialFacts(TypedDict, total=False):
    """What was asked of a trial of draft lengths, and how it ended."""

    asked_rounds: Count
    lengths: Annotated[list[Annotated[int, Meta(ge=0, le=DEEPEST_DRAFT)]], Meta(max_length=16)]
    settings: dict[str, Setting]  # in the engine's words, for the advice
    ended: str  # why, if it was early
    problem: str  # why it was refused


class AskedLoad(TypedDict, total=False):
    """What a benchmark's client sent."""

    concurrency: Count | None  # at most
    requests_per_s: Amount | None  # None is as fast as they are answered
    requests: Count | None


class ClientFacts(TypedDict, total=False):
    """Of a run that `specprof tune` made: what it asked for, and what its client saw."""

    draft_length: Annotated[int, Meta(ge=0, le=DEEPEST_DRAFT)]  # 0 is the plain server
    concurrency: Count
    requests: Count  # that were answered
    tokens_per_s: Amount  # over the whole run, with the prompts' time
    token_ms: Amount  # that a request waited for each token after its first, on average
    first_token_ms: Amount  # the median


class SampledFunction(TypedDict):
    name: str
    file: str
    caller: str
    samples: Count


class HostFunctionFacts(TypedDict, total=False):
    """py-spy's samples in host time, or why there are none."""

    samples: Count
    functions: list[SampledFunction]
    problem: str


class _IndexedCard(TypedDict):
    index: SmallCount


class CardFacts(_IndexedCard, total=False):
    """One GPU as it is stored. `gpus.Card` explains the fields."""

    uuid: str
    name: str
    max_generation: SmallCount | None
    max_width: SmallCount | None
    card_generation: SmallCount | None
    card_width: SmallCount | None
    max_sm_clock_mhz: SmallCount | None
    nvlinks: SmallCount | None
    node: str
    index_on_node: SmallCount


class HardwareFacts(TypedDict, total=False):
    """What NVML told. `gpus.read_cards` turns it into cards and pairs."""

    driver: str
    problem: str  # why there is less here than there could be
    gpus: list[CardFacts | None]
    # Each matrix has a row and a column for each of `gpus`.
    paths: list[list[Integer | None] | None]
    p2p: list[list[bool | None] | None]
    nvlink: list[list[bool | None] | None]
    rank_gpus: list[Integer | None]  # the index of each rank's GPU, or ABSENT
    lost: list[SmallCount]  # the indices of those that fell off the bus


@dataclass(frozen=True)
class Node:
    """One machine of a server that spans several."""

    name: str = ""
    ranks: NodeItems = field(default_factory=list)  # those that were recorded on it
    lost: str = ""  # why its records stopped early
    lost_at_step: Integer | None = None
    clock_offset_ns: Integer | None = None  # estimated; it was taken off all of the node's times
    clock_error_ns: Integer | None = None
    clock_from: str = ""  # what the offset is estimated from
    # For `merge`, in one node's own recording:
    wall_ahead_ns: Integer | None = None  # of its monotonic clock
    port_pairs: NodeItems = field(default_factory=list)  # of TCP connections that leave it


@dataclass(frozen=True)
class Facts:
    # The server.
    engine: str | None = None
    version: str | None = None
    method: str | None = None  # None where speculation is off
    draft_depth: Annotated[int, Meta(ge=0, le=DEEPEST_DRAFT)] | None = None
    model: str | None = None
    device: str | None = None
    python: str | None = None
    settings: dict[str, Setting] = field(default_factory=dict)
    server_warnings: dict[str, str] = field(default_factory=dict)  # from its log, by cause

    # Where it runs.
    ranks: SmallCount | None = None  # that work on one step, recorded or not
    replicas: SmallCount = 1  # data-parallel ones that were recorded
    gpus: list[str] = field(default_factory=list)  # each rank's UUID, or ""
    nodes: list[Node] = field(default_factory=list)  # empty where the server is on one machine
    hardware: HardwareFacts = field(default_factory=lambda: HardwareFacts())

    # How the recording went.
    source: str | None = None  # "traces" or one of WINDOW_SOURCES; None where it was attached
    specprof_version: str | None = None
    started_at: str | None = None
    ended: str | None = None  # why; None while recording, and after a crash
    notices: list[str] = field(default_factory=list)
    absent: dict[str, str] = field(default_factory=dict)  # why a part was not timed
    estimated: dict[str, str] = field(default_factory=dict)  # by the report's key, from what
    lost_steps: Count = 0
    trimmed_steps: Count = 0  # the oldest, left out to stay under a size cap
    trimmed_windows: Count = 0
    burst: BurstFacts = field(default_factory=lambda: BurstFacts())
    continuous: ContinuousFacts = field(default_factory=lambda: ContinuousFacts())
    trial: TrialFacts = field(default_factory=lambda: TrialFacts())
    host_functions: HostFunctionFacts = field(default_factory=lambda: HostFunctionFacts())
    cpu_problem: str | None = None  # why `cpu_samples` lacks rows, or ""; None if none were tried

    # The names behind the numbers in `drafters`, and in `kernels` and `traced_calls`.
    drafters: list[str] = field(default_factory=list)
    kernels: Annotated[list[str], Meta(max_length=MOST_KERNEL_NAMES)] = field(default_factory=list)

    client: ClientFacts = field(default_factory=lambda: ClientFacts())

    # What a text says besides its windows.
    asked_load: AskedLoad = field(default_factory=lambda: AskedLoad())
    printed_tokens_per_s: Amount | None = None  # where no window has a step time

    # A log can hold several runs of a server.
    label: str | None = None  # what tells this run from the others
    run: Count = 0  # the one in `windows` that these facts describe
    runs: list[Facts] = field(default_factory=list)  # all of them, where there are several

    # What the above mean. They are worked out as a recording is opened, and never stored.
    traits: Traits = field(default=Traits(), compare=False, repr=False)

    @property
    def has_continuous_kernels(self) -> bool:
        return bool(self.continuous.get("steps"))

    @property
    def has_windows(self) -> bool:
        return self.source in WINDOW_SOURCES

    def node_of(self, rank: int) -> str | None:
        return next((node.name for node in self.nodes if rank in node.ranks), None)

    def updated(self, untrusted: Mapping[str, Any]) -> Facts:
        """With the sound values of known names, free of secrets. None changes nothing."""
        told = {name: value for name, value in untrusted.items() if value is not None}
        told.pop("traits", None)
        if "signs" in told:  # the name in a file
            told["server_warnings"] = told.pop("signs")
        model, runs = told.pop("model", None), told.pop("runs", None)
        changes = sound_fields(Facts, told)
        if isinstance(model, str):
            changes["model"] = shareable_text(model_name(model[:LONGEST_CLEANED])) or None
        if isinstance(runs, list):  # a run has no runs of its own
            runs = [run for run in runs[:MOST_ITEMS] if isinstance(run, dict)]
            changes["runs"] = [Facts().updated({**run, "runs": []}) for run in runs]
        return replace(self, **changes)

    def cleaned(self) -> Facts:
        """For others to read: specprof's own notices can name a home folder or a URL too."""
        return Facts().updated(asdict(self))

    def as_stored(self) -> dict[str, Any]:
        stored = asdict(self.cleaned())
        for each in (stored, *stored["runs"]):
            each["signs"] = each.pop("server_warnings")
            del each["traits"]
        return stored
