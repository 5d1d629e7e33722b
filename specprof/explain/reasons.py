"""The sentence for each reason.

`{0}` is the reason's first detail, which may be a reason too. `{0:count step}` gives "1 step" or
"2 steps".
"""

from __future__ import annotations

from string import Formatter
from typing import Any

from specprof.model.reasons import Reason, Why

UNFIT = "the baseline does not fit"
NO_KNOWN_REDUCTION = "no decode step with an all-reduce of a known family"

SENTENCES = {
    # Why a figure is absent, and how to get it.
    Why.STATED: "{0}",
    Why.SPECULATION_IS_OFF: "speculation is off",
    Why.NO_STEPS: "no decode step was timed; record while the server has traffic",
    Why.NO_DRAFT: "no draft was seen; record for longer",
    Why.NO_COUNTS: "the source has none",
    Why.NOT_IN_LOG: "it cannot be derived from a log",
    Why.NOT_IN_BENCHMARK: "it cannot be derived from a benchmark's result",
    Why.NOT_IN_METRICS: "it cannot be derived from saved metrics",
    Why.NOT_IN_ENDPOINTS: "it cannot be derived from the server's endpoints",
    Why.PRINTED_RATE: "the mean of the printed rates, which may span prefill and idle time",
    Why.NOT_IN_THIS_ROW: "the source does not give it for that step or window",
    Why.ENGINE_DOES_NOT_TELL: "this engine does not tell",
    Why.DRAFTS_ON_DEVICE: "the drafts stay on the device, so the host cannot see their padding",
    Why.CALLS_SERVE_SEVERAL: "the drafter's calls are not counted for each request",
    Why.NEEDS_SINGLE_STEPS: "it needs single steps, which `specprof attach --pid` records",
    Why.NEEDS_REQUESTS: "it needs each request's steps, which `specprof attach --pid` records",
    Why.NEEDS_COUNTS: "it needs the counts of drafted and accepted tokens",
    Why.NEEDS_DRAFTS_OR_STEPS: "it needs the number of drafts or of steps",
    Why.NEEDS_DRAFT_DEPTH: "it needs the accept length and the draft length",
    Why.NEEDS_BASELINE: "add --baseline-tps N, or --baseline RECORDING made with speculation off",
    Why.NO_FAIR_WINDOWS: "the windows that could be timed are no fair sample of the tokens",
    Why.NEEDS_BASELINE_RESULT: (
        "run the same benchmark with speculation off, and give its result as --baseline"
    ),
    Why.NEEDS_BASELINE_LOG: (
        "add --baseline-tps N, or --baseline LOG from a run with speculation off"
    ),
    Why.HOOKS_BYPASSED: (
        "the engine bypassed the hooks, as compiled code does; run it in eager mode"
    ),
    Why.CANNOT_ATTACH: (
        "to time the parts of a step, serve the model with an engine that `specprof attach --help` "
        "lists"
    ),
    Why.PARTS_NEED_PID: "run `specprof attach --pid` to time the parts of a step",
    Why.PARTS_NEED_PID_OR_BURST: (
        "run `specprof attach --pid`, or `attach --url` with --kernels 20, to time the parts of a "
        "step"
    ),
    Why.TRACES_CANNOT_TELL: "run `specprof attach` to measure what a trace cannot",
    Why.SCHEDULER_ELSEWHERE: (
        "the scheduler is on another node: `specprof merge` joins this with its recording"
    ),
    Why.NO_LASTING_QUEUE: "requests were not seen to wait for much of the time",
    Why.NO_CATCH_UP: "no draft model catches up in a call of its own",
    Why.NO_SUCCESSIVE_DELIVERIES: "no request could be followed from one delivery to its next",
    Why.SOURCE_HAS_NO_HOOKS: "this source was not recorded through specprof's hooks",
    Why.HOOKS_NOT_TIMED: "the hooks' own time is only in a new recording of a Python server",
    # Why a baseline gives no figure.
    Why.BASELINE_OF_OTHER_SERVER: (
        f"{UNFIT}: its {{0}} is {{1}}, not {{2}}; record the same server with speculation off"
    ),
    Why.BASELINE_LACKS_PREFILL: (
        f"{UNFIT}: it times decode steps alone, and these windows also hold prefill; give a log, "
        "or use --baseline-tps"
    ),
    Why.BASELINE_IS_UNTIMED: f"{UNFIT}, as it gives no time for a decode step: {{0}}",
    Why.ALL_HOLD_PREFILL: "every window also holds prefill",
    Why.BASELINE_SPECULATES: f"{UNFIT}: it has speculation on; record the server with it off",
    Why.BASELINE_NOT_SHOWN_PLAIN: (
        f"{UNFIT}: its traces do not show one token for each request of a step; trace the server "
        "with speculation off, or use --baseline-tps"
    ),
    Why.BASELINE_AT_OTHER_LOADS: (
        f"{UNFIT}: it has too few plain steps at these batch sizes and context lengths; record "
        "the same traffic with speculation off"
    ),
    Why.FEW_STEPS_AT_THIS_LOAD: "too few steps were seen there, with speculation or without",
    Why.GIVEN_OF_ONE_LOAD: "one given tok/s cannot stand for several loads; add --baseline",
    Why.GIVEN_AT_UNKNOWN_BATCH: (
        "requests waited here, so the given tok/s may be of a larger batch; add --baseline"
    ),
    Why.PLAIN_RAN_MORE: "plain decoding ran more requests at once, so its steps are not like these",
    Why.NO_TRIAL_STEPS: "none of these steps is the trial's; it begins once the server has traffic",
    Why.TOO_FEW_TRIAL_STEPS: "the trial has too few decode steps at like batch sizes",
    Why.NO_LOAD_IS_DECIDED: "at no load is the speed-up known well enough; record for longer",
    # Collectives and kernels.
    Why.NEEDS_KERNELS: "only the traced kernels of a GPU show it",
    Why.NEEDS_EVERY_PHASE: "it needs the times of drafting, verifying and sampling",
    Why.NEEDS_EVERY_RANK: "it needs the trace of every rank",
    Why.NEEDS_CALLS: (
        "it needs single collectives: `specprof attach --pid`, with --kernels 20 on a GPU"
    ),
    Why.NEEDS_ONE_CLOCK: "it needs the call on several ranks, whose clocks agree",
    Why.NO_COLLECTIVE: "these steps make no collective",
    Why.NO_MESSAGE_SIZE: "the kernel does not tell the size of its message",
    Why.HIDDEN_IN_GRAPHS: "on a GPU only traced kernels show them",
    Why.TAKE_A_BURST: "{0}; record with --kernels 20",
    Why.BURST_FOR_COLLECTIVES: "record with --kernels 20 to measure the collectives",
    Why.BURST_FOR_IDLE_TIME: "record with --kernels 20 to measure the GPU's idle time inside it",
    Why.BURST_FAILED: "the burst of --kernels gave nothing: {0}",
    Why.BURST_LACKS_REDUCTIONS: f"the burst of --kernels had {NO_KNOWN_REDUCTION}",
    Why.BURST_NOT_COMPARED: "too few decode steps of like load before and after",
    Why.CONTINUOUS_FAILED: "--kernels continuous gave nothing: {0}",
    Why.NO_WINDOW_YET: "no window has been measured yet",
    Why.WINDOWS_LACK_REDUCTIONS: f"the traced windows had {NO_KNOWN_REDUCTION}",
    Why.NONE_TRACED: "none of these decode steps was traced",
    Why.TRACING_STOPPED: "none of these decode steps was traced; tracing stopped: {0}",
    Why.TRACING_DID_NOT_TELL: "too few steps were traced to tell",
    Why.TRACED_AT_OTHER_LOAD: (
        "the traced decode steps had another load or graph mode than most; repeat --kernels under "
        "usual load"
    ),
    Why.ONLY_IN_BURST: "--kernels measures them in its burst alone; the budget estimates them",
    Why.ONLY_IN_TRACED_STEPS: (
        "--kernels measures them in its traced steps alone; the budget estimates them"
    ),
    Why.NOT_ALL_TRACED: "their totals leave out the steps that were not traced",
    Why.ONLY_FROM_LINK_TABLE: "the budget only estimates them, from --link; {0}",
    # Why the table of --link gives no estimate.
    Why.LINK_IS_TOPOLOGY: (
        "a topology does not say how long an all-reduce takes; run `specprof linkbench`"
    ),
    Why.LINK_NEEDS_STEP_TIME: "no decode step is timed, so there is none to take a share of",
    Why.LINK_OF_ONE_PROCESS: (
        "this engine drives its GPUs from one process; a split by layer makes no all-reduce, and "
        "no other split is estimated"
    ),
    Why.LINK_OF_PIPELINE: "the server is split by pipeline stage alone, so it makes no all-reduce",
    Why.LINK_TABLE_OF_ONE_RANK: "the table is of one rank, so it timed no link",
    Why.LINK_OF_ONE_RANK: "the server has one rank, so it makes no all-reduce",
    Why.LINK_NEEDS_PLAIN_PARALLELISM: (
        "the estimate knows plain tensor parallelism only, and this server uses more"
    ),
    Why.LINK_OF_OTHER_RANKS: (
        "the table is of {0:count rank} and the server has {1}; "
        "run `specprof linkbench --ranks {1}`"
    ),
    Why.LINK_OF_OTHER_DEVICE: (
        "the table was measured on {0} and the server runs on {1}; "
        "run `specprof linkbench` on the server's machine"
    ),
    Why.LINK_NEEDS_MODEL: (
        "the model's shape is not known; add --model with its name, its folder or its config.json"
    ),
    Why.LINK_OF_OTHER_SIZES: (
        "the steps all-reduce {0}, and the table covers {1}; run `specprof linkbench {2}`"
    ),
    Why.LINKBENCH_OPTIONS: (
        "--hidden-size {0} --activation-bytes {1} --batch {2} --draft-length {3}"
    ),
    Why.BYTES: "{0:,.0f} bytes",
    Why.BYTE_RANGE: "{0:,.0f} to {1:,.0f} bytes",
    Why.LINK_TOO_SLOW: (
        "{0} predicts about as much all-reduce time as was measured in all, or more, so the server "
        "has a faster all-reduce than the one that it timed"
    ),
    Why.LINK_TOO_SLOW_FOR_PLAIN: (
        "{0} predicts about as much all-reduce time as the baseline's whole step takes, or more, "
        "so the server has a faster all-reduce than the one that it timed"
    ),
    # Why a cause has no price, or a forecast is missing or wide.
    Why.COLLECTIVES_NOT_MEASURED: "collectives are not measured",
    Why.UNKNOWN_COLLECTIVES: "some collectives seem to be of no known family",
    Why.WAITS_FOR_REPLICAS: "waiting for other replicas is not told from transfer",
    Why.WAITED_FOR_A_CORE: "the wait for a CPU core could explain this time; end that wait first",
    Why.NEEDS_DRAFT_AND_VERIFY: "drafting and verifying are not both measured",
    Why.NEEDS_VERIFY_ALONE: "verifying is not measured apart from its collectives",
    Why.NEEDS_PLAIN_STEP: (
        "it needs a plain step's time without its collectives; add --baseline RECORDING"
    ),
    Why.NEEDS_HOST_TIME: "host work and sampling are not measured",
    Why.TOO_MANY_TOKENS: "it is not priced above {0} tokens a step",
    Why.TOO_FEW_DRAFTS: "too few steps with a draft were seen; record for longer",
    Why.TOO_FEW_REQUESTS: "it takes two requests of a few steps",
    Why.STILL_PAYS: "speculation pays at a batch of {0}, and was not seen to lose at a larger one",
    Why.NEEDS_PLAIN_RUN: "run the same traffic with speculation off, and give that as --baseline",
    Why.NEEDS_DRAFTING_RUN: "record the server with any lookup, and give this one as --baseline",
    Why.NEEDS_RUN_AT_LENGTH: (
        "run the same traffic at a draft length of {0}, and give all the runs to `specprof tune`"
    ),
    Why.TOO_FEW_STEPS_AT_ONE_LOAD: "it has too few timed steps at any one load",
    Why.NO_LENGTH_WOULD_PAY: "almost nothing is accepted, so no length would pay",
    Why.LENGTH_NOT_STATED: (
        "the source does not state its draft length; include the start of the server's log, or "
        "record the server with `specprof attach --pid`"
    ),
    Why.NO_PLAIN_RUN_AT_LOAD: "no run with speculation off is at this load",
    Why.ONLY_TUNE_HAS_A_CLIENT: "only a run that `specprof tune` sent traffic to has it",
    Why.NEEDS_CONCURRENCY: "record at a concurrency of {0} too, with speculation on and off",
    # Host functions and GPUs.
    Why.NO_GPU_READING: "too few samples under load have it, or the GPU does not tell",
    Why.NEVER_SAMPLED: (
        "py-spy runs only while specprof records a Python server by its pid, "
        "and only once host work and sampling are measured to be large"
    ),
    Why.TOO_FEW_SAMPLES: (
        "py-spy took too few samples in host time: record for longer, under traffic"
    ),
    Why.NO_LARGE_FUNCTION: "no function has {0:.0%} of py-spy's samples in host time",
    # Waiting for a core.
    Why.CPU_NOT_SAMPLED: (
        "the wait for a core is not in this source; a new recording by `specprof attach --pid` "
        "has it, but not one under --ray"
    ),
    Why.TOO_FEW_CPU_SAMPLES: "the wait for a core needs {0:g} s of steps; record for longer",
    Why.CGROUP_NOT_SEEN: "the server's cgroup cannot be read from where specprof ran",
    Why.PARTLY_IDLE_SAMPLES: "samples in which the server also ran between its steps",
    # Origins of estimates. Each completes "estimated from".
    Why.PREDICTED: "a model of the measured steps",
    Why.OPPOSED_BOUNDS: "figures that are only bounds",
    Why.BOTH: "{0} and {1}",
    Why.TOKENS_PER_STEP: "tokens per step; it is higher if some steps had no draft",
    Why.RUNNING_REQUESTS: "the requests that were running in each window",
    Why.UNFAIR_WINDOWS: (
        "the windows that could be timed, whose steps give {0:.0%} of the usual tokens"
    ),
    Why.HOLDS_PREFILL: "windows that also hold prefill, so a step may be shorter",
    Why.ALSO_HOLDS_PREFILL: "{0}, in windows that also hold prefill, so a step may be shorter",
    Why.LATE_RESULTS: "results that were taken late, so that steps overlap",
    Why.DRAFT_FREE_STEPS: "draft-free steps",
    Why.TRIAL_LESS_DRAFTING: "the trial's steps at length 0, less the drafting that they still do",
    Why.SHORT_TRIAL_REQUESTS: "a trial in which {0:.0%} of the requests missed a length",
    Why.PROFILED_STEPS: "steps that a profiler slowed, set against steps that it did not",
    Why.ESTIMATED_STEP_TIMES: "step times that are estimates",
    Why.SHARES_OF_BURST: "their shares of the burst's steps",
    Why.BURST: "the burst's {0:count decode step}",
    Why.TRACED_STEPS: "the {0:count decode step} that tracing measured ({1:.0%} of them all)",
    Why.FEW_TRACED_STEPS: "the {0:count decode step} that tracing measured (under 1% of them all)",
    Why.SOME_RANKS_TRACED: "the ranks that were traced",
    Why.GRAPH_GAPS: "an assumed {0:g} µs that a CUDA graph itself leaves between kernels",
    Why.MODEL_SHAPE: "the model's shape",
    Why.LINKBENCH_TABLE: "a linkbench table {0}",
    Why.NCCL_TABLE: "an nccl-tests table {0}",
    Why.OF_RANKS: "of {0} ranks",
    Why.OF_UNSTATED_RANKS: "that does not state its ranks",
    Why.LAST_THAT_FITS: "{0} (the last that fits, of {1})",
    Why.TAKEN_TO_FIT: "{0}, taken to fit as the server's ranks are not stated",
    Why.LATEST_STEPS: "the latest {0:count step}",
    Why.STACK_SAMPLES: "py-spy's samples",
    Why.TRACING_PACE: "the slowdown of the traced steps, and their share",
    Why.TIMED_HOOKS: (
        "the time inside the hooks, plus that of an empty wrapper in this server for each hook "
        "that ran; it leaves out specprof's background thread, kernel tracing, py-spy and effects "
        "on CPU caches, and a server that waits for its GPU may hide it"
    ),
    Why.COUNTED_BETWEEN_POLLS: "the server's counters, without the run's first and last second",
    Why.SCALED_TO_BATCH: "the speed of one request at a batch of nearly that size",
    # What qualifies a scenario or a comparison.
    Why.SLOWER_LINK: "no link this slow was seen: every collective is given the same added delay",
    Why.COMBINED_CHANGES: "the changes are priced one by one, and then combined",
    Why.EITHER_HOLDS_PREFILL: "the step times of A or B also hold prefill, so they may be too high",
    Why.EITHER_LACKS_TOKENS: "tokens are not counted in both, so only the step time is compared",
    Why.EITHER_LACKS_BATCH: "the batch size is not stated in both, so their loads may differ",
    Why.EITHER_IS_SHORT: (
        "the timed decode steps are few, {0} in A and {1} in B, so the intervals are wide or absent"
    ),
    Why.ONE_IS_PROFILED: "only one of them is a trace, and a profiler slows the steps",
    Why.EITHER_LACKS_TIMES: "the step is not timed in both, so only acceptance is compared",
    Why.EITHER_LACKS_PARTS: "the parts of a step are not measured in both",
    Why.EITHER_LACKS_A_PART: (
        "not every part is measured in both, so the phases contain their collectives"
    ),
    Why.EITHER_HAS_BOUNDS: "transfer or rank wait is only an upper bound in A or B",
    Why.EITHER_WARMS_UP: "a cache warmed up in A or B, and the loads leave its cold steps out",
    Why.NO_SHARED_LOAD: "A and B have too few steps at the same load",
    Why.FEW_SHARED_LOADS: "much of the time of A or B was at loads that the other did not see",
    Why.NEARLY_LIKE_BATCHES: "where a load's batches differ a little, its ratio is per request",
    Why.LOADS_OF_ONE_REPLICA: "a load's batch and tok/s are those of one replica",
    Why.UNLIKE_WAITS_FOR_A_CORE: (
        "A waited for a CPU core for about {0:.0%} of its time and B for {1:.0%}, which changes "
        "step times too"
    ),
    Why.UNLIKE_LOADS: (
        "the mean {0} is {1:,.1f} in A and {2:,.1f} in B, which changes step times too"
    ),
}


def explained(reason: Reason) -> str:
    return _Sentences().format(SENTENCES[reason.code], *reason.details)


def as_sentence(reason: Reason | None) -> str:
    """Nothing for no reason."""
    return "" if reason is None else sentence(explained(reason))


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class _Sentences(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, Reason):
            return explained(value)
        if format_spec.startswith("count "):
            return counted(value, format_spec.removeprefix("count "))
        return format(value, format_spec)
