"""The one vocabulary: what is recorded of a step, and in which units.

The probe takes this module into the server, so it uses the standard library alone.
The numbers of the enumerations are stored in recordings and never change.
"""

from enum import IntEnum

ABSENT = -1  # an integer that was not measured
LONGEST_KERNEL_NAME = 400


class StepKind(IntEnum):
    DECODE = 0
    PREFILL = 1
    MIXED = 2


class Phase(IntEnum):
    HOST = 0
    DRAFT = 1
    VERIFY = 2
    SAMPLE = 3
    CATCH_UP = 4  # a draft model reads the target's batch; this counts as drafting


class Op(IntEnum):
    ALL_REDUCE = 0
    ALL_GATHER = 1
    REDUCE_SCATTER = 2
    ALL_TO_ALL = 3
    BROADCAST = 4
    GATHER = 5
    REDUCE = 6
    BARRIER = 7
    SEND_RECV = 8
    OTHER = 9  # a collective's kernel that does not say which


class KernelClass(IntEnum):
    OTHER = 0
    ATTENTION = 1
    GEMM = 2
    MOE = 3
    COLLECTIVE = 4
    COPY = 5
    IDLE = 6  # between the kernels of a phase


class Clock(IntEnum):
    HOST = 0  # CLOCK_MONOTONIC in the rank's process
    RESULTS = 1  # the same clock, read as each step's result reached the host
    LATE_RESULTS = 2  # the same, where the next step was launched before this result was taken
    DEVICE = 3  # CUDA events, placed on the host's clock


class GraphMode(IntEnum):
    """How the target's forward pass ran on a GPU."""

    EAGER = 0
    PIECEWISE = 1
    FULL = 2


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
# `drafter` is a position in the recording's list of drafters.
DRAFTER_FIELDS = ("drafter", "calls", "draft_ns", "drafts", "drafted", "accepted")
# `length` is what the step verified, and `own_length` what the server would have chosen.
TRIAL_FIELDS = ("round", "length", "own_length", "is_settled", "lacks_graph")
GPU_READINGS = (
    "link_generation",
    "link_width",
    "busy_percent",
    "tx_kb_per_s",
    "rx_kb_per_s",
    "replays",
    "sm_clock_mhz",
    "throttle_reasons",
)

# From torch profiler traces. `name` is a position in the recording's list of kernels.
TRACE_TABLES: dict[str, tuple[str, ...]] = {
    "kernels": (
        "step",
        "rank",
        "stream",
        "phase",
        "name",
        "kernel_class",
        "in_graph",
        "start_ns",
        "duration_ns",
    ),
    "kernel_sums": ("step", "phase", "kernel_class", "kernels", "total_ns"),
    "kernel_totals": (
        "step",
        "rank",
        "kernels",
        "kernel_ns",
        "graph_launches",
        "graph_kernels",
        "graph_kernel_ns",
        "busy_ns",
        "idle_ns",
    ),
    "traced_calls": (
        "step",
        "rank",
        "call",
        "op",
        "phase",
        "name",
        "bytes",
        "bytes_derived",
        "in_graph",
        "start_ns",
        "duration_ns",
        "transfer_ns",
    ),
    "traced_sums": (
        "step",
        "op",
        "phase",
        "bytes",
        "bytes_derived",
        "is_fused",
        "calls",
        "total_ns",
        "transfer_ns",
        "exposed_ns",
        "exposed_transfer_ns",
        "ranks_missing",
    ),
}
# From logs and endpoints, which give totals and means over many steps. Any value may be absent.
WINDOW_TABLES: dict[str, tuple[str, ...]] = {
    "windows": (
        "window",
        "run",
        "replica",
        "merged",
        "is_total",
        "at_ns",
        "running",
        "waiting",
        "kv_permille",
        "context_tokens",
        "graph_mode",
        "holds_prefill",
        "steps",
        "request_steps",
        "assumed_request_steps",
        "drafts",
        "drafted",
        "accepted",
        "delivered",
        "accept_length_ppm",
        "step_ns",
        "draft_ns",
        "verify_ns",
        "sample_ns",
    ),
    "window_positions": ("window", "position", "share_ppm", "weight"),
    "window_drafters": ("window", *DRAFTER_FIELDS),
}
# The tables of a recording. docs/reference/recording.md explains each column.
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
        "replica",
        "waiting",
        "kv_permille",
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
        "catch_up_ns",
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
        "catch_up_ns",
        "graph_mode",
        "draft_replays",
        "profiled",
        "probe_ns",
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
    "drafters": ("step", *DRAFTER_FIELDS),
    "gpu_samples": ("step", "at_ns", "gpu", *GPU_READINGS),
    "cpu_samples": (
        "step",
        "at_ns",
        "duration_ns",
        "rank",
        "replica",
        "ran_ns",
        "waited_ns",
        "throttled_ns",
        "limit_millicores",
        "allowed_cores",
    ),
    **TRACE_TABLES,
    **WINDOW_TABLES,
    "step_marks": ("step", "key", "at_ns", "call_ns"),
    "trial_steps": ("step", *TRIAL_FIELDS),
}
OPTIONAL_TABLES = ("step_marks",)  # a file of any format may be without these
# The format that added a "table" or a "table.column". All else is in format 1. From an older
# file such a table reads as empty, and such a column as absent: it must be nullable or an enum.
SINCE_FORMAT = {
    "drafters": 2,
    "gpu_samples": 2,
    **dict.fromkeys(TRACE_TABLES, 2),
    "steps.replica": 2,
    "steps.waiting": 2,
    "steps.kv_permille": 2,
    "step_times.graph_mode": 2,
    "step_times.draft_replays": 2,
    "step_times.profiled": 2,
    "rank_steps.catch_up_ns": 2,
    "step_times.catch_up_ns": 2,
    **dict.fromkeys(WINDOW_TABLES, 3),
    "step_marks": 3,
    "cpu_samples": 4,
    "trial_steps": 5,
    "step_times.probe_ns": 6,
}
ENUM_COLUMNS: dict[str, type[IntEnum]] = {
    "kind": StepKind,
    "phase": Phase,
    "op": Op,
    "kernel_class": KernelClass,
    "clock": Clock,
    "graph_mode": GraphMode,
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
        "catch_up_ns",
        "call_ns",
        "replica",
        "waiting",
        "kv_permille",
        "draft_replays",
        "profiled",
        "probe_ns",
        *GPU_READINGS,
        "cpu_samples.rank",
        "throttled_ns",
        "limit_millicores",
        "allowed_cores",
    }
)
# Only traces and llama.cpp lack these, so in any other recording they stay plain integers.
RARELY_ABSENT_COLUMNS = frozenset(
    {
        "batch",
        "result_ns",
        "request_steps",
        "drafts",
        "drafted",
        "accepted",
        "delivered",
        "bytes",
        "context_tokens",
    }
)


def columns_in_format(table: str, version: int) -> tuple[str, ...]:
    """Empty if that format has no such table."""
    if SINCE_FORMAT.get(table, 1) > version:
        return ()
    return tuple(c for c in TABLES[table] if SINCE_FORMAT.get(f"{table}.{c}", 1) <= version)
