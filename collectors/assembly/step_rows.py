"""From the probes' records of one step to the rows of a recording."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from specprof.collectors.channel.messages import COLLECTIVE, REQUEST, SPAN, Counts, Timing
from specprof.model.collectives import match_calls
from specprof.model.tables import Rows
from specprof.records import ABSENT, TABLES, Clock, Op, Part, Phase

TableRows = Iterator[tuple[str, Rows]]
PHASES = (Phase.DRAFT, Phase.VERIFY, Phase.SAMPLE)
PHASE_PARTS = [(int(phase), int(Part[phase.name])) for phase in PHASES]
TOKEN_COUNTS = np.array([REQUEST[n] for n in ("drafted", "accepted", "delivered")])
ABOUT_CALL = np.array([COLLECTIVE[n] for n in ("op", "phase", "bytes", "group_size", "is_wait")])
NO_REQUESTS = np.zeros((0, len(REQUEST)), np.int64)


def uncounted(timing: Timing) -> Counts:
    """For a step whose scheduler is on another machine."""
    return Counts(timing.key, timing.at_ns, ABSENT, ABSENT, ABSENT, ABSENT, ABSENT, NO_REQUESTS)


def mark_rows(step: int, counts: Counts, timings: Mapping[int, Timing]) -> TableRows:
    """What finds the step on another machine: its key, and a moment that all ranks share."""
    moments = (_shared_moment_ns(timing, len(timings)) for timing in timings.values())
    yield "step_marks", _row(step, counts.key, *min(moments, default=(counts.at_ns, ABSENT)))


def _shared_moment_ns(timing: Timing, ranks_here: int) -> tuple[int, int]:
    """Ranks leave an all-reduce together, and a forward pass ends soon after its last one.

    Also gives that all-reduce's length, from its call to the end of any wait for it.
    """
    calls = dict(zip(COLLECTIVE, timing.collectives.T, strict=True))
    is_shared = (calls["op"] == Op.ALL_REDUCE) & (calls["group_size"] > ranks_here)
    if len(starts_ns := calls["start_ns"][is_shared & (calls["is_wait"] == 0)]):
        end_ns = int((calls["start_ns"] + calls["duration_ns"])[is_shared][-1])
        return end_ns, end_ns - int(starts_ns[-1])
    spans = timing.spans[timing.spans[:, SPAN["phase"]] == Phase.VERIFY].tolist()
    return (spans[-1][1] + spans[-1][2] if spans else timing.start_ns), ABSENT


def count_rows(step: int, counts: Counts, replica: int = 0) -> TableRows:
    if counts.kind == ABSENT:
        known = {"step": step, "result_ns": counts.at_ns, "replica": replica}
        yield "steps", _row(*(known.get(name, ABSENT) for name in TABLES["steps"]))
        return
    requests = counts.requests
    drafted, real, accepted = (
        requests[:, REQUEST[n]] for n in ("drafted", "real_drafted", "accepted")
    )
    real_drafts = ABSENT if ABSENT in real.tolist() else np.count_nonzero(real)
    shape = (counts.kind, counts.at_ns, counts.batch, counts.tokens, counts.context_tokens)
    tokens = requests.take(TOKEN_COUNTS, axis=1).sum(axis=0).tolist()
    totals = (np.count_nonzero(drafted), real_drafts, *tokens)
    queue = (counts.waiting, counts.kv_permille)
    yield "steps", _row(step, *shape, len(requests), *totals, replica, *queue)
    yield "requests", _prefixed(requests, step)
    if lengths := Counter(accepted[drafted > 0].tolist()):
        yield "acceptance", np.array([(step, *each) for each in lengths.items()], np.int64)
    if counts.drafters is not None:
        yield "drafters", _prefixed(counts.drafters, step)
    if counts.trial is not None:
        yield "trial_steps", _row(step, *counts.trial)


def timing_rows(
    step: int, counts: Counts, timings: Mapping[int, Timing], has_every_rank: bool
) -> TableRows:
    phases_ns = []
    for rank, timing in timings.items():
        phases_ns.append(_phases_ns(timing))
        where = (step, rank, timing.thread)
        yield "rank_steps", _row(*where, _clock(timing), *timing.period, *phases_ns[-1])
        yield "spans", _prefixed(timing.spans, *where)
        if len(timing.collectives):
            yield "collectives", _prefixed(timing.collectives, *where)

    ranks = list(timings.values())
    # The rank with the fewest graphs sets the pace.
    conditions = (
        min((timing.graph_mode for timing in ranks), default=ABSENT),
        min((timing.draft_replays for timing in ranks), default=ABSENT),
        any(timing.burst_step != ABSENT for timing in ranks),
        _probe_ns(counts, ranks),
    )
    if not ranks or any(not timing.measured for timing in ranks):
        # On an asynchronous device, only the arrival of results keeps time with the work.
        start_ns = counts.previous_at_ns
        if start_ns == ABSENT:
            if not ranks or counts.kind == ABSENT:
                return
            start_ns = min(timing.start_ns for timing in ranks)
        period = (start_ns, counts.at_ns - start_ns)
        is_late = not ranks or any(timing.at_ns < counts.at_ns for timing in ranks)
        clock = Clock.LATE_RESULTS if is_late else Clock.RESULTS
        yield "step_times", _row(step, clock, *period, *[ABSENT] * 5, *conditions)
    elif has_every_rank:
        sums = _collective_sums(ranks)
        collectives_ns = ABSENT if sums is None else sum(row[4] for row in sums)
        step_ns = _mean([timing.period[1] for timing in ranks])
        *means_ns, catch_up_ns = (_mean(values) for values in zip(*phases_ns, strict=True))
        parts_ns = (*means_ns, collectives_ns, catch_up_ns)
        start_ns = min(timing.period[0] for timing in ranks)
        yield "step_times", _row(step, _clock(ranks[0]), start_ns, step_ns, *parts_ns, *conditions)
        if sums:
            yield "collective_sums", _prefixed(np.array(sums, np.int64), step)


def _probe_ns(counts: Counts, ranks: Sequence[Timing]) -> int:
    """The scheduler's, and a mean rank's: the ranks run side by side."""
    of_ranks = [timing.probe_ns for timing in ranks if timing.probe_ns != ABSENT]
    if not of_ranks:
        return counts.probe_ns
    return _mean(of_ranks) + (0 if counts.probe_ns == ABSENT else counts.probe_ns)


def _clock(timing: Timing) -> Clock:
    return Clock.HOST if timing.device_period is None else Clock.DEVICE


def _phases_ns(timing: Timing) -> list[int]:
    """The time in each of PHASES, and then the part of drafting that was catch-up."""
    totals: defaultdict[int, int] = defaultdict(int)
    for phase, _, duration_ns in timing.spans.tolist():
        totals[phase] += duration_ns
    # Every step has a forward pass. Where none was seen, that hook is being bypassed.
    # The same holds for sampling, while a step may well have no drafting.
    measured = timing.measured if Phase.VERIFY in totals else timing.measured & Part.DRAFT
    if Phase.SAMPLE not in totals:
        measured &= ~Part.SAMPLE
    totals[Phase.DRAFT] += totals.get(Phase.CATCH_UP, 0)
    phases_ns = [totals[phase] if measured & part else ABSENT for phase, part in PHASE_PARTS]
    return [*phases_ns, totals.get(Phase.CATCH_UP, ABSENT)]


def _collective_sums(ranks: Sequence[Timing]) -> list[tuple[int, ...]] | None:
    """One step's calls, added up by operation, phase and size. Times are means over the ranks.

    None where the calls are unmeasured or do not match.
    """
    if not all(timing.measured & Part.COLLECTIVES for timing in ranks):
        return None
    if max(timing.start_ns for timing in ranks) > min(timing.at_ns for timing in ranks):
        return None  # ranks that talk to each other overlap in time
    counts = [len(timing.collectives) for timing in ranks]
    if not any(counts):
        return []
    calls = np.concatenate([timing.collectives for timing in ranks])
    group, duration_ns = calls[:, COLLECTIVE["group"]], calls[:, COLLECTIVE["duration_ns"]]
    matches = match_calls(group, np.arange(len(ranks)).repeat(counts), duration_ns)
    identity = 2 * calls[:, COLLECTIVE["op"]] + calls[:, COLLECTIVE["is_wait"]]
    if (matches.is_unmatched | (identity != identity[matches.partner])).any():
        return None

    all_ranks_ns = np.zeros(len(calls), np.int64)
    np.add.at(all_ranks_ns, matches.partner, duration_ns)
    once = (matches.partner == np.arange(len(calls))).nonzero()[0]  # one row for each call
    totals: defaultdict[tuple[int, ...], list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    for (op, phase, size, group_size, is_wait), members, total_ns, transfer_ns in zip(
        calls.take(once, axis=0).take(ABOUT_CALL, axis=1).tolist(),
        matches.ranks[once].tolist(),
        all_ranks_ns[once].tolist(),
        matches.transfer_ns[once].tolist(),
        strict=True,
    ):
        total = totals[op, phase, size]  # calls, their time, their transfer, and ranks missing
        total[0] += 0 if is_wait else members
        total[1] += total_ns
        total[2] += transfer_ns * members
        if group_size - members > total[3]:
            total[3] = group_size - members
    if not all(counts) and any(total[3] for total in totals.values()):
        return None  # a rank without calls may be the one that seems to be missing
    return [
        (*key, *(round(value / len(ranks)) for value in total[:3]), total[3])
        for key, total in totals.items()
    ]


def _mean(values: Sequence[int]) -> int:
    return ABSENT if ABSENT in values else sum(values) // len(values)


def _row(*values: object) -> Rows:
    return np.array([values], np.int64)


def _prefixed(rows: Rows, *prefix: int) -> Rows:
    result = np.empty((len(rows), len(prefix) + rows.shape[1]), np.int64)
    result[:, : len(prefix)] = prefix
    result[:, len(prefix) :] = rows
    return result
