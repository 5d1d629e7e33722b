"""The lines that vLLM prints. collectors/logs/engine_log.py says how to add one."""

from __future__ import annotations

import numpy as np

from specprof.collectors.engines.vllm.probe import SETTINGS
from specprof.collectors.logs.bulk import (
    FROM_LOAD,
    ROUNDING,
    SILENCE_S,
    LineColumns,
    LineValues,
    Mask,
    RowNumbers,
    WindowColumns,
    changes,
    differs,
    filled,
    is_steady,
    last_known,
    mean_of_ends,
    only_where,
    previous,
    switches,
)
from specprof.collectors.logs.engine_log import EngineLog
from specprof.collectors.logs.patterns import SHARES, Line, Values, key, numbers_in
from specprof.collectors.logs.runs import LogRun, Notes
from specprof.collectors.logs.startup import PrintedSettings
from specprof.collectors.logs.summaries import shares_from_histogram
from specprof.collectors.windows import NS_PER_MS, PPM, Window

LOG = EngineLog("vllm", "vLLM (`Avg generation throughput`, `SpecDecoding metrics`)")

START = Line(
    r"Initializing an? (?:V\d )?LLM engine \(v(?P<version>[\w.+-]{1,60})\) with config :",
    r"(?s)(?P<settings>model=.*)",
    needs="",
    keywords=("LLM engine",),
    longest=30_000,
)
LOWERED_GRAPHS = Line(
    r"CUDAGraphMode\.[A-Z_]{1,30} is not supported|Overriding cudagraph_mode"
    r"|Dynamic speculative decoding changes(?:[\s\S]{0,119}?Overriding cudagraph_mode)?",
    r"not supported (?P<why>with (?:spec- decode for attention backend )?\w{1,60}(?: backend)?)",
    r"(?P<is_dynamic>Dynamic speculative)",
    r"(?:setting cudagraph_mode =|cudagraph_mode(?: from)?(?: [A-Z_]{1,30})? to)"
    r" (?P<mode>PIECEWISE|NONE|FULL)",
    needs="mode",
    keywords=("CUDAGraphMode.", "Overriding", "Dynamic speculative"),
)
# A reply's metrics and the offline example's summary differ only in how they name the drafts.
TOTALS = (
    key("num_draft_tokens"),
    key("num_accepted_tokens"),
    key("num_accepted_draft_tokens"),
    key("num_spec_tokens"),
    key("total_num_output_tokens"),
    key("acceptance_histogram", r"\[[\d,\s]{1,2000}\]"),
)


@LOG.start(START)
def _start(values: Values, notes: Notes) -> None:
    settings = PrintedSettings(values["settings"])
    settings["max_model_len"] = settings.get("max_seq_len")
    settings["num_speculative_tokens"] = settings.get("num_spec_tokens")
    has_drafter = settings.get("speculative_config") is not None
    stages = settings.count("pipeline_parallel_size") or 1
    notes.facts |= {
        "version": values["version"],
        "model": settings.get("model"),
        "method": settings.get("method") if has_drafter else None,
        "draft_depth": settings.get("num_spec_tokens"),
        "device": settings.get("device_config"),
        "ranks": settings.count("tensor_parallel_size") * stages or None,
        "settings": settings.only(name for names in SETTINGS.values() for name in names),
    }


@LOG.warning(LOWERED_GRAPHS)
def _lowered_graphs(values: Values, notes: Notes) -> None:
    if (mode := values["mode"]) not in ("PIECEWISE", "NONE"):
        return
    warning = f"the server lowered its CUDA graph mode to {mode}"
    if values["is_dynamic"]:
        warning += ", for drafts of changing length"
    elif values["why"]:
        warning += f": full graphs are not supported {' '.join(values['why'].split())}"
    notes.warnings["lost-graphs"] = warning
    notes.settings["cudagraph_mode"] = mode


@LOG.summary(key("num_spec_steps"), *TOTALS, is_reply=True)
def _reply(values: Values, notes: Notes) -> Window | None:
    return _totals(values["num_spec_steps"], values, notes)


@LOG.summary(key("num_drafts"), *TOTALS)
def _offline_example(values: Values, notes: Notes) -> Window | None:
    return _totals(values["num_drafts"], values, notes)


def _totals(drafts: float | None, values: Values, notes: Notes) -> Window | None:
    accepted = values["num_accepted_tokens"]
    if accepted is None:
        accepted = values["num_accepted_draft_tokens"]
    if drafts is None or accepted is None:
        return None
    window = Window(drafts=drafts, drafted=values["num_draft_tokens"], accepted=accepted)
    window.by_position = shares_from_histogram(numbers_in(values["acceptance_histogram"] or ""))
    if (tokens := values["total_num_output_tokens"]) is not None:
        window.request_steps = max(tokens - accepted, drafts)
        keys = ("counts.request_steps", "tokens_per_step", "coverage")
        notes.estimated |= dict.fromkeys(keys, "the output tokens, first ones included")
    if values["num_spec_tokens"]:
        notes.facts["draft_depth"] = int(values["num_spec_tokens"])
    return window


# The line of throughput and load, and the line of speculation that follows it in V1.
LOAD = Line(
    r"(?:Engine (?P<replica>\d{1,4}) : )?Avg (?:prompt throughput : (?P<prompt_rate>NUM) "
    r"tokens/s , Avg )?generation throughput :",
    r"generation throughput : (?P<rate>NUM) tok",
    r"Running : (?P<running>INT) req",
    r"(?:Waiting|Pending) : (?P<waiting>INT) req",
    r"KV cache usage : (?P<kv_percent>NUM) %",
    r"Prefix cache hit rate : (?P<hit_percent>NUM) %",
    needs="prompt_rate rate running kv_percent",
    keywords=("generation throughput",),
)
SPECULATION = Line(
    r"SpecDecoding metrics :",
    r"Mean acceptance length : (?P<length>INT\.\d\d)",
    r"Drafted throughput : (?P<drafted_rate>NUM) tok",
    r"Accepted : (?P<accepted>INT) tok",
    r"Drafted : (?P<drafted>INT) tok",
    rf"Per- position acceptance rate : (?P<shares>{SHARES})",
    r"(?P<has_rate>Draft acceptance rate) : (?:NUM|nan) %",
    needs="accepted drafted shares",
    longest=3000,
)
INTERVAL_S = 10.0  # unless the lines come more often
FEWEST_TOKENS, FULL_COVERAGE = 50, 0.9
NO_LENGTH = "these lines give neither the drafts nor their length"
NEEDS_LOAD = "it needs vLLM's `Avg generation throughput` lines too"
NOT_STEADY = (
    "no window had about as many requests running at its start as at its end; keep the load "
    "steady for 30 seconds, or use `specprof attach --url`"
)


def _v1_windows(lines: LineColumns) -> WindowColumns:
    firsts, lasts = _pairs(lines)
    load, speculation = lines.at(firsts), lines.at(lasts)  # the same line, where one is missing
    replica, running, at_s = load["replica"], load["running"], load["time_s"]
    speculates = speculation.are(SPECULATION)
    length, depth, drafts = _acceptance(speculation)
    drafted, accepted = speculation["drafted"], speculation["accepted"]
    # The rates of the speculation line cover all the time since the last one, however long.
    since_s = drafted / speculation["drafted_rate"]

    # No line means no draft, but at the end of a log it may have been cut off.
    has_no_draft = ~speculates & (np.arange(len(firsts)) < len(firsts) - 1)
    has_no_draft |= ~speculates.any()
    has_no_draft &= ~_lost_its_line(at_s, replica, since_s, (drafts + accepted) / load["rate"])
    drafts, drafted, accepted = (np.where(has_no_draft, 0, x) for x in (drafts, drafted, accepted))

    gap_s = at_s - previous(at_s, replica)
    interval_s = _interval_s(gap_s, since_s)
    is_exact = (abs(since_s / interval_s - 1) < 0.2) & (speculation["drafted_rate"] >= 10)
    duration_s = np.where(is_exact, since_s, interval_s)
    tokens = np.round(load["rate"] * duration_s)
    request_steps = only_where(tokens - accepted >= drafts / 2, tokens - accepted)
    request_steps = np.where(request_steps < drafts, drafts, request_steps)

    before = previous(running, replica)
    mean_running = mean_of_ends(running, before)
    is_timed = is_steady(running, before) & ~(gap_s > 1.5 * interval_s + 1) & (request_steps > 0)
    # A prompt's tokens are counted when its prefill ends, but its cache hits when it starts.
    kv, hits = load["kv_percent"], load["hit_percent"]
    holds_prefill = (load["prompt_rate"] > 0) | changes(hits, replica)
    holds_prefill |= kv < previous(kv, replica)

    coverage = only_where(tokens >= FEWEST_TOKENS, drafts / request_steps)
    is_other = switches(coverage > FULL_COVERAGE, coverage == 0)
    is_other |= (hits == 0) & (previous(hits, replica) >= 1)
    starts_run = (is_other & (gap_s > SILENCE_S)) | differs(depth, last_known(depth))
    values = {
        "replica": replica,
        "running": np.where(is_timed, mean_running, running),
        "waiting": load["waiting"],
        "kv_permille": kv * 10,
        "holds_prefill": holds_prefill,
        "request_steps": request_steps,
        "drafts": drafts,
        "drafted": drafted,
        "accepted": accepted,
        "delivered": tokens,
        "accept_length_ppm": only_where(np.isnan(drafts), length * PPM),
        "step_ns": only_where(is_timed, mean_running * duration_s / request_steps * 1e9),
    }
    shares = only_where(depth[:, None] > 0, speculation["shares"])
    return WindowColumns(firsts, values, starts_run, speculates, shares)


def _pairs(lines: LineColumns) -> tuple[RowNumbers, RowNumbers]:
    """The first and the last line of each window."""
    is_load, times_s = lines.are(LOAD).astype(float), lines["time_s"]
    replica = filled(lines["replica"])
    # A logger with two handlers prints each line twice.
    is_repeat = (is_load == previous(is_load)) & (times_s == previous(times_s))
    for values in (replica, lines["rate"], lines["drafted"], lines["accepted"]):
        is_repeat &= ~changes(values)
    rows = np.flatnonzero(~is_repeat)
    is_load, times_s, replica = is_load[rows], times_s[rows], replica[rows]
    # Replicas that log for themselves may come between each other's two lines.
    follows_load = (is_load == 0) & (previous(is_load, replica) == 1)
    follows_load &= ~(abs(times_s - previous(times_s, replica)) > 2)
    firsts = rows[~follows_load]
    loads = previous(rows.astype(float), replica)[follows_load]
    lasts = firsts.copy()
    lasts[np.searchsorted(firsts, loads)] = rows[follows_load]
    return firsts, lasts


def _acceptance(lines: LineColumns) -> tuple[LineValues, LineValues, LineValues]:
    """Its length, the depth unless the list of positions is missing or cut, and the drafts."""
    accepted, drafted, shares = lines["accepted"], lines["drafted"], lines["shares"]
    depth = (shares >= 0).sum(axis=1)
    share_sum = only_where(depth > 0, np.nansum(shares, axis=1))
    slack = ROUNDING + 0.0005 * depth
    # The earliest lines left the bonus token out of the length.
    length = lines["length"] + (abs(share_sum - lines["length"]) <= slack)
    is_whole = (depth > 0) & ~(abs(1 + share_sum - length) > slack)
    # The sum does not show that a list was cut among its zeros.
    fewest_drafts = np.ceil(drafted / depth)
    is_whole &= ~(length > 1 + accepted / fewest_drafts + ROUNDING)
    is_whole &= lines["has_rate"].astype(bool) | (length > 1)

    # The line does not count the drafts. If all were of full length, they are the fewest.
    all_are_full = abs(accepted / fewest_drafts - share_sum) <= 0.00051 * depth
    from_shares = np.fmax(np.round(accepted / share_sum), fewest_drafts)
    from_shares = np.where(all_are_full, fewest_drafts, from_shares)
    drafts = np.where(is_whole, from_shares, np.round(accepted / (length - 1)))
    drafts = only_where(np.isfinite(drafts) & (drafts > 0), drafts)
    return length, only_where(is_whole, depth), drafts


def _lost_its_line(
    at_s: LineValues, replica: LineValues, since_s: LineValues, drafting_s: LineValues
) -> Mask:
    """Whether the next window drafted throughout, and says that a line was printed in this one."""
    next_s, since_s, drafting_s = (
        previous(each[::-1], replica[::-1])[::-1] for each in (at_s, since_s, drafting_s)
    )
    return np.asarray((abs(next_s - at_s - since_s) < 2) & (drafting_s > FULL_COVERAGE * since_s))


def _interval_s(gap_s: LineValues, since_last_drafts_s: LineValues) -> float:
    confirmed = since_last_drafts_s[abs(since_last_drafts_s - gap_s) <= 1]
    gaps = gap_s[gap_s >= 0]
    if len(confirmed) > 2 and len(confirmed) * 2 > len(gaps):
        return float(np.median(confirmed))
    usual_s = float(np.quantile(gaps, 0.5, method="lower")) if gaps.any() else INTERVAL_S
    if usual_s < INTERVAL_S - 1:  # the stamps have whole seconds, so only a mean is exact
        return max(float(gaps[gaps <= usual_s + 1].mean()), 0.01)
    return usual_s if len(gaps) > 5 and np.ptp(gaps) <= 1 else INTERVAL_S


def _finish_v1(run: LogRun) -> None:
    run.facts.setdefault("draft_depth", run.positions or None)
    has_load = not np.isnan(run.column("delivered")).all()
    run.absent["step_ms"] = NOT_STEADY if has_load else NEEDS_LOAD + _pace(run)
    run.absent["tokens_per_step"] = NEEDS_LOAD
    run.absent["accept_length"] = NO_LENGTH
    run.estimated["step_ms"] = FROM_LOAD
    from_rates = "the log's throughput, in which a request's first token counts as a step"
    run.estimated["counts.request_steps"] = run.estimated["delivered"] = from_rates
    if run.speculates:
        run.estimated["tokens_per_step"] = from_rates
        run.estimated["coverage"] = "the same, with any padded draft counted as a real one"
        if differs(run.column("drafts") * run.positions, run.column("drafted")).any():
            run.estimated["counts.drafts"] = "the printed acceptance, as drafts differ in length"


def _pace(run: LogRun) -> str:
    at_ns, drafts = run.column("at_ns"), run.column("drafts")
    paces_ms = np.diff(at_ns) / 1e6 / np.fmax(drafts[1:], 1)
    if not len(paces_ms) or not np.isfinite(drafts + at_ns).all():
        return ""
    return (
        f"; a step took an estimated {np.median(paces_ms):.1f} ms if one request ran throughout, "
        "with a draft in every step"
    )


LOG.bulk([LOAD, SPECULATION], _v1_windows, _finish_v1)


# The speculation lines of V0, whose counts are cumulative, and of the earliest V1.
COUNTS = Line(
    r"Speculative metrics :",
    r"speculative tokens : (?P<depth>INT) ,",
    r"accepted tokens : (?P<accepted>INT) ,",
    r"draft tokens(?: tokens)? : (?P<drafted>INT) ,",
    r"emitted tokens(?: tokens)? : (?P<emitted>INT) \.",
    needs="accepted drafted",
)
TIMES = Line(  # its "scoring" is the target's forward pass, and its "verification" only the sampler
    r"SpecDecodeWorker stage times :",
    r"proposal_tok_ms = (?P<token_ms>INT\.\d\d)",
    r"scoring_time_ms = (?P<verify_ms>INT\.\d\d)",
    r"verification_time_ms = (?P<sample_ms>INT\.\d\d)",
    needs="sample_ms",
)
NO_STEPS = "vLLM V0 does not count the steps without a draft, here or in /metrics; upgrade vLLM"


def _v0_windows(lines: LineColumns) -> WindowColumns:
    is_total = (lines["depth"] > 0) & (lines["drafted"] + lines["emitted"] >= 0)
    is_earliest_v1 = np.isnan(lines["depth"]) & (lines["drafted"] > 0) & (lines["accepted"] >= 0)
    has_times = lines["token_ms"] + lines["verify_ms"] + lines["sample_ms"] >= 0
    depth, all_drafted, all_emitted, starts = (
        only_where(is_total, lines[name]) for name in ("depth", "drafted", "emitted", "starts")
    )
    is_back = differs(depth, last_known(depth)) | (all_drafted < last_known(all_drafted))
    goes_on = (starts == last_known(starts)) & ~is_back
    drafted = all_drafted - np.where(goes_on, last_known(all_drafted), 0)
    emitted = all_emitted - np.where(goes_on, last_known(all_emitted), 0)
    drafts = drafted / depth
    values = {
        "drafts": drafts,
        "drafted": np.where(is_earliest_v1, lines["drafted"], drafted),
        # V0's own count of accepted tokens includes those after a rejection.
        "accepted": np.where(is_earliest_v1, lines["accepted"], np.maximum(emitted - drafts, 0)),
        "draft_ns": lines["token_ms"] * NS_PER_MS,  # of one token
        "verify_ns": lines["verify_ms"] * NS_PER_MS,
        "sample_ns": only_where(has_times, lines["sample_ms"] * NS_PER_MS),
    }
    # Even a line that was cut shows that the server speculates.
    rows = np.flatnonzero((drafts > 0) | (lines.are(COUNTS) & ~is_total) | has_times)

    def keep(run: LogRun, own: slice) -> None:
        if (latest := filled(depth[rows[own]])[-1]) > 0:
            run.facts["draft_depth"] = int(latest)

    restarts = np.cumsum(is_back & ~differs(starts, last_known(starts)))[rows]
    return WindowColumns(
        rows,
        {name: column[rows] for name, column in values.items()},
        starts_run=np.diff(restarts, prepend=0) > 0,
        speculates=np.ones(len(rows), bool),
        keep=keep,
    )


def _finish_v0(run: LogRun) -> None:
    """Each line of times is of a single step, so one window with their means replaces them."""
    run.absent |= dict.fromkeys(("step_ms", "tokens_per_step"), NO_STEPS)
    has_times = run.column("sample_ns") >= 0
    if not has_times.all():
        run.absent["accept_length"] = NO_LENGTH
    if not has_times.any():
        return
    token_ns, verify_ns, sample_ns = (
        float(np.average(run.column(name)[has_times], weights=run.column("merged")[has_times]))
        for name in ("draft_ns", "verify_ns", "sample_ns")
    )
    if not (depth := run.facts.get("draft_depth") or 0):
        run.absent["draft"] = (
            f"drafting took {token_ns / NS_PER_MS:.2f} ms a draft token, and the draft length "
            "is missing; add a `Speculative metrics` line"
        )
    run.keep_only(~has_times)
    run.add(Window(draft_ns=token_ns * depth or None, verify_ns=verify_ns, sample_ns=sample_ns))


LOG.bulk([COUNTS, TIMES], _v0_windows, _finish_v0)
