"""The one vocabulary: what is recorded of a step, and in which units.

The probe takes this module into the server, so it uses the standard library alone.
The numbers of the enumerations are stored in recordings and never change.
"""

from enum import IntEnum

ABSENT = -1  # an integer that was not measured


class StepKind(IntEnum):
    DECODE = 0
    PREFILL = 1
    MIXED = 2


class Phase(IntEnum):
    HOST = 0
    DRAFT = 1
    VERIFY = 2
    SAMPLE = 3


class Op(IntEnum):
    ALL_REDUCE = 0
    ALL_GATHER = 1
    REDUCE_SCATTER = 2
    ALL_TO_ALL = 3
    BROADCAST = 4
    GATHER = 5
    REDUCE = 6
    BARRIER = 7


class Clock(IntEnum):
    HOST = 0  # CLOCK_MONOTONIC in the rank's process
    RESULTS = 1  # the same clock, read as each step's result reached the host
    LATE_RESULTS = 2  # the same, where the next step was launched before this result was taken


class Part(IntEnum):
    """Something that can be timed or not. Each is one bit of a mask."""

    DRAFT = 1
    VERIFY = 2
    SAMPLE = 4
    COLLECTIVES = 8


ALL_PARTS = sum(Part)

# Rows that the probe writes as runs of 64-bit integers, in this order.
REQUEST_FIELDS = (
    "request",
    "context_tokens",
    "generated_tokens",
    "drafted",
    "real_drafted",
    "accepted",
    "delivered",
)
SPAN_FIELDS = ("phase", "start_ns", "duration_ns")
COLLECTIVE_FIELDS = (
    "op",
    "group",
    "group_size",
    "bytes",
    "is_wait",
    "phase",
    "start_ns",
    "duration_ns",
)

# The tables of a recording. docs/recording.md explains each column.
TABLES: dict[str, tuple[str, ...]] = {
    "steps": (
        "step",
        "kind",
        "result_ns",
        "batch",
        "tokens",
        "context_tokens",
        "request_steps",
        "drafts",
        "real_drafts",
        "drafted",
        "accepted",
        "delivered",
    ),
    "requests": ("step", *REQUEST_FIELDS),
    "acceptance": ("step", "accepted", "drafts"),
    "rank_steps": (
        "step",
        "rank",
        "thread",
        "clock",
        "start_ns",
        "step_ns",
        "draft_ns",
        "verify_ns",
        "sample_ns",
    ),
    "spans": ("step", "rank", "thread", *SPAN_FIELDS),
    "collectives": ("step", "rank", "thread", *COLLECTIVE_FIELDS),
    "step_times": (
        "step",
        "clock",
        "start_ns",
        "step_ns",
        "draft_ns",
        "verify_ns",
        "sample_ns",
        "collectives_ns",
    ),
    "collective_sums": (
        "step",
        "op",
        "phase",
        "bytes",
        "calls",
        "total_ns",
        "transfer_ns",
        "ranks_missing",
    ),
}
ENUM_COLUMNS: dict[str, type[IntEnum]] = {
    "kind": StepKind,
    "phase": Phase,
    "op": Op,
    "clock": Clock,
}
NULLABLE_COLUMNS = frozenset(
    {
        "tokens",
        "generated_tokens",
        "real_drafts",
        "real_drafted",
        "draft_ns",
        "verify_ns",
        "sample_ns",
        "collectives_ns",
    }
)
