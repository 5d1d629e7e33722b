"""Why a figure is absent or estimated, as a code. `explain.reasons` has the sentence for each."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto


@dataclass(frozen=True)
class Reason:
    code: Why
    details: tuple[Reason | str | float, ...]  # the numbers and names in its sentence


class Why(Enum):
    """Call a code with its details to get a reason: `Why.TOO_MANY_TOKENS(256)`.

    The one detail of STATED is a sentence that a collector stored. It is only ever printed.
    """

    def __call__(self, *details: Reason | str | float) -> Reason:
        return Reason(self, details)

    # Why a figure is absent.
    STATED = auto()
    SPECULATION_IS_OFF = auto()
    NO_STEPS = auto()
    NO_DRAFT = auto()
    NO_COUNTS = auto()
    NOT_IN_LOG = auto()
    NOT_IN_BENCHMARK = auto()
    NOT_IN_METRICS = auto()
    NOT_IN_ENDPOINTS = auto()
    PRINTED_RATE = auto()
    NOT_IN_THIS_ROW = auto()
    NO_FAIR_WINDOWS = auto()
    ENGINE_DOES_NOT_TELL = auto()
    DRAFTS_ON_DEVICE = auto()
    CALLS_SERVE_SEVERAL = auto()
    NEEDS_SINGLE_STEPS = auto()
    NEEDS_REQUESTS = auto()
    NEEDS_COUNTS = auto()
    NEEDS_DRAFTS_OR_STEPS = auto()
    NEEDS_DRAFT_DEPTH = auto()
    NEEDS_BASELINE = auto()
    NEEDS_BASELINE_LOG = auto()
    NEEDS_BASELINE_RESULT = auto()
    HOOKS_BYPASSED = auto()
    CANNOT_ATTACH = auto()
    PARTS_NEED_PID = auto()
    PARTS_NEED_PID_OR_BURST = auto()
    TRACES_CANNOT_TELL = auto()
    SCHEDULER_ELSEWHERE = auto()
    NO_CATCH_UP = auto()
    NO_LASTING_QUEUE = auto()
    NO_SUCCESSIVE_DELIVERIES = auto()

    # Why a baseline gives no figure.
    BASELINE_OF_OTHER_SERVER = auto()
    BASELINE_LACKS_PREFILL = auto()
    BASELINE_IS_UNTIMED = auto()
    ALL_HOLD_PREFILL = auto()
    BASELINE_SPECULATES = auto()
    BASELINE_AT_OTHER_LOADS = auto()
    FEW_STEPS_AT_THIS_LOAD = auto()
    GIVEN_OF_ONE_LOAD = auto()
    GIVEN_AT_UNKNOWN_BATCH = auto()
    PLAIN_RAN_MORE = auto()
    NO_LOAD_IS_DECIDED = auto()

    # Collectives and kernels.
    NEEDS_KERNELS = auto()
    NEEDS_EVERY_PHASE = auto()
    NEEDS_EVERY_RANK = auto()
    NEEDS_CALLS = auto()
    NEEDS_ONE_CLOCK = auto()
    NO_COLLECTIVE = auto()
    NO_MESSAGE_SIZE = auto()
    HIDDEN_IN_GRAPHS = auto()
    TAKE_A_BURST = auto()
    BURST_FOR_COLLECTIVES = auto()
    BURST_FOR_IDLE_TIME = auto()
    BURST_FAILED = auto()
    BURST_LACKS_REDUCTIONS = auto()
    BURST_NOT_COMPARED = auto()
    CONTINUOUS_FAILED = auto()
    NO_WINDOW_YET = auto()
    WINDOWS_LACK_REDUCTIONS = auto()
    NONE_TRACED = auto()
    TRACING_STOPPED = auto()
    TRACING_DID_NOT_TELL = auto()
    TRACED_AT_OTHER_LOAD = auto()
    ONLY_IN_BURST = auto()
    ONLY_IN_TRACED_STEPS = auto()
    NOT_ALL_TRACED = auto()
    ONLY_FROM_LINK_TABLE = auto()

    # Why the table of --link gives no estimate.
    LINK_IS_TOPOLOGY = auto()
    LINK_NEEDS_STEP_TIME = auto()
    LINK_OF_ONE_PROCESS = auto()
    LINK_OF_PIPELINE = auto()
    LINK_TABLE_OF_ONE_RANK = auto()
    LINK_OF_ONE_RANK = auto()
    LINK_NEEDS_PLAIN_PARALLELISM = auto()
    LINK_OF_OTHER_RANKS = auto()
    LINK_OF_OTHER_DEVICE = auto()
    LINK_NEEDS_MODEL = auto()
    LINK_OF_OTHER_SIZES = auto()
    LINKBENCH_OPTIONS = auto()
    BYTES = auto()
    BYTE_RANGE = auto()
    LINK_TOO_SLOW = auto()
    LINK_TOO_SLOW_FOR_PLAIN = auto()

    # Why a cause has no price, or a forecast is missing or wide.
    COLLECTIVES_NOT_MEASURED = auto()
    UNKNOWN_COLLECTIVES = auto()
    WAITS_FOR_REPLICAS = auto()
    WAITED_FOR_A_CORE = auto()
    NEEDS_DRAFT_AND_VERIFY = auto()
    NEEDS_VERIFY_ALONE = auto()
    NEEDS_PLAIN_STEP = auto()
    NEEDS_HOST_TIME = auto()
    TOO_MANY_TOKENS = auto()
    TOO_FEW_DRAFTS = auto()
    TOO_FEW_REQUESTS = auto()
    STILL_PAYS = auto()
    NEEDS_OTHER_LOADS = auto()
    NEEDS_CONCURRENCY = auto()

    # Host functions and GPUs.
    NO_GPU_READING = auto()
    NEVER_SAMPLED = auto()
    TOO_FEW_SAMPLES = auto()
    NO_LARGE_FUNCTION = auto()

    # Waiting for a core.
    CPU_NOT_SAMPLED = auto()
    TOO_FEW_CPU_SAMPLES = auto()
    CGROUP_NOT_SEEN = auto()
    PARTLY_IDLE_SAMPLES = auto()

    # What a figure is estimated from.
    PREDICTED = auto()
    OPPOSED_BOUNDS = auto()
    BOTH = auto()
    TOKENS_PER_STEP = auto()
    RUNNING_REQUESTS = auto()
    UNFAIR_WINDOWS = auto()
    HOLDS_PREFILL = auto()
    ALSO_HOLDS_PREFILL = auto()
    LATE_RESULTS = auto()
    DRAFT_FREE_STEPS = auto()
    ESTIMATED_STEP_TIMES = auto()
    SHARES_OF_BURST = auto()
    BURST = auto()
    TRACED_STEPS = auto()
    FEW_TRACED_STEPS = auto()
    SOME_RANKS_TRACED = auto()
    GRAPH_GAPS = auto()
    MODEL_SHAPE = auto()
    LINKBENCH_TABLE = auto()
    NCCL_TABLE = auto()
    OF_RANKS = auto()
    OF_UNSTATED_RANKS = auto()
    LAST_THAT_FITS = auto()
    TAKEN_TO_FIT = auto()
    LATEST_STEPS = auto()
    STACK_SAMPLES = auto()
    TRACING_PACE = auto()

    # What qualifies a scenario or a comparison.
    LONGER_DRAFT = auto()
    DEEPER_POSITIONS = auto()
    SLOWER_LINK = auto()
    COMBINED_CHANGES = auto()
    EITHER_HOLDS_PREFILL = auto()
    EITHER_LACKS_TOKENS = auto()
    EITHER_LACKS_TIMES = auto()
    EITHER_LACKS_PARTS = auto()
    EITHER_LACKS_A_PART = auto()
    EITHER_HAS_BOUNDS = auto()
    EITHER_WARMS_UP = auto()
    NO_SHARED_LOAD = auto()
    FEW_SHARED_LOADS = auto()
    NEARLY_LIKE_BATCHES = auto()
    LOADS_OF_ONE_REPLICA = auto()
    UNLIKE_LOADS = auto()
    UNLIKE_WAITS_FOR_A_CORE = auto()
