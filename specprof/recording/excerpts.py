"""A recording cut to a range of time.

A step or a window belongs to the range in which it ends, so ranges that meet add up to the whole.
What a source tells only of its whole length is left out, or else a notice says whose it is.
"""

from __future__ import annotations

import copy
import math
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd

from specprof.errors import SpecprofError
from specprof.model.time_range import NS_PER_S, Excerpt, TimeRange, limits_ns, nothing_there
from specprof.recording.reader import Recording, Selection
from specprof.recording.stream import Stream

DAY_NS = 86_400 * 10**9
# Tables of which one window of a log carries the whole run's rows, with the figure that each gives.
CARRIED = {"window_positions": "accepted_by_position", "window_drafters": "drafters"}
ONLY_OF_RUN = "of a log it is kept only for a whole run; leave out --from and --to"
ONLY_OF_RECORDING = "the recording has py-spy's samples only for its whole length"


def excerpt_of(whole: Recording, time_range_s: TimeRange | None) -> Recording:
    """Of a source with several runs, the range cuts the one that the facts describe."""
    if time_range_s is None:
        return whole
    ends_ns = end_times_ns(whole)
    if ends_ns.empty:
        raise _without_times(whole)
    first_ns, last_ns = _span_ns(whole, ends_ns)
    start_ns, end_ns = limits_ns(time_range_s, first_ns, last_ns)
    notices = _check_merged_windows(whole, time_range_s, start_ns > first_ns, last_ns - first_ns)
    after_ns = start_ns if start_ns > first_ns else -math.inf  # the first window ends at 0
    inside = ends_ns.index[(ends_ns > after_ns) & (ends_ns <= end_ns)].to_numpy()
    if not len(inside):
        raise nothing_there(first_ns, last_ns)
    if len(inside) == len(ends_ns):  # so the totals hold too
        cut = copy.copy(whole)
    elif whole.facts.has_windows:
        cut = _with_windows(whole, inside, notices)
    else:
        cut = _with_steps(whole, Selection(inside, after_ns, end_ns))
    times_ns = (min(start_ns, last_ns), min(end_ns, last_ns), last_ns)
    cut.excerpt, cut.uncut = Excerpt(*((ns - first_ns) / NS_PER_S for ns in times_ns)), whole
    return cut


def latest_rows(recording: Recording, count: int) -> Recording:
    """The last steps or windows of an excerpt, or the last windows of a run."""
    ends_ns = end_times_ns(recording)
    if count >= len(ends_ns):
        return recording
    if (whole := recording.uncut) and (excerpt := recording.excerpt):
        first_ns, last_ns = _span_ns(whole, end_times_ns(whole))
        start_ns = int(ends_ns[ends_ns < ends_ns.nlargest(count).min()].to_numpy().max(initial=0))
        if start_ns <= first_ns:
            return recording
        # Both count back from the end, which is all that a very long log allows.
        to_s = excerpt.to_s - excerpt.whole_s or None
        return excerpt_of(whole, ((start_ns - last_ns) / NS_PER_S, to_s))
    windows, cut = recording.windows, copy.copy(recording)
    is_older = (windows["window"] < ends_ns.index[-count]) & (windows["is_total"].fillna(0) != 1)
    cut.windows = windows[~(_is_own(recording) & is_older)]
    return cut


def end_times_ns(recording: Recording) -> pd.Series:
    """By the number of each step, or of each window of the run, that has a place in time."""
    if recording.facts.has_windows:
        windows = _single_windows(recording).dropna(subset="at_ns")
        times_ns = windows["at_ns"].to_numpy(np.int64)
        # A log's clock starts again at midnight or New Year, if it prints no date or no year.
        back_ns = -np.diff(times_ns, prepend=times_ns[:1])
        days = np.where(back_ns > DAY_NS // 2, -(-back_ns // DAY_NS), 0)
        return pd.Series(times_ns + days.cumsum() * DAY_NS, windows["window"].to_numpy(np.int64))
    steps, times = recording.steps.set_index("step"), recording.step_times.set_index("step")
    ends_ns = (times["start_ns"] + times["step_ns"]).astype("Int64").reindex(steps.index)
    return ends_ns.fillna(steps["result_ns"]).bfill().ffill().dropna().astype(np.int64)


def _span_ns(recording: Recording, ends_ns: pd.Series) -> tuple[int, int]:
    """As in the Chrome trace, so that a time read off it selects the same steps."""
    if not recording.facts.has_windows:
        steps = range(int(ends_ns.index.min()), int(ends_ns.index.max()) + 1)
        with closing(Stream(recording.place)) as stream:
            if (first_ns := stream.first_ns(steps)) is not None:
                return first_ns, max(stream.last_ns(steps), int(ends_ns.max()))
    return int(ends_ns.min()), int(ends_ns.max())


def _with_steps(whole: Recording, selection: Selection) -> Recording:
    cut, facts, notices = whole.only(selection), whole.facts, []
    if facts.host_functions.get("samples"):
        facts = replace(facts, host_functions={"problem": ONLY_OF_RECORDING})
    if cut.traced_steps.empty and not (cut.step_times["profiled"] == 1).any():
        facts = replace(facts, burst={})
    if facts.continuous:
        notices.append("the share, slowdown and cost of tracing are those of the whole recording")
    if facts.lost_steps or whole.unreadable_steps:
        notices.append("lost steps have no time, so their count is that of the whole recording")
    if (whole.kernel_totals["step"] < 0).any() or (whole.traced_sums["step"] < 0).any():
        notices.append("a range of time leaves out the kernels that belong to no step")
    cut.facts = replace(facts, notices=[*facts.notices, *notices])
    return cut


def _with_windows(whole: Recording, inside: np.ndarray, notices: list[str]) -> Recording:
    # A burst's steps are on another clock than the windows.
    cut, facts = whole.only(Selection(inside[:0], math.inf, math.inf)), whole.facts
    own = whole.windows[_is_own(whole)]
    left_out = own["window"][~own["window"].isin(inside)]
    cut.windows = whole.windows[~whole.windows["window"].isin(left_out)].reset_index(drop=True)
    absent = dict(facts.absent)
    for table, figure in CARRIED.items():
        rows, unwanted = getattr(whole, table), left_out
        if facts.source != "url" and own["window"].isin(rows["window"]).sum() == 1:
            unwanted, absent[figure] = own["window"], ONLY_OF_RUN
        setattr(cut, table, rows[~rows["window"].isin(unwanted)].reset_index(drop=True))
    if (own["is_total"] == 1).any():
        absent |= dict.fromkeys(("accept_length", "accepted_by_position", "draft"), ONLY_OF_RUN)
        if own["drafts"][own["window"].isin(inside)].hasnans:  # the rest may be just the zeros
            absent["coverage"] = ONLY_OF_RUN
    if (own["at_ns"].isna() | (own["is_total"] == 1)).any():
        notices.append("a range of time leaves out totals, and lines that have no time")
    if facts.burst:
        notices.append("a range of time leaves out the kernel burst, which has its own clock")
    if facts.runs:
        notices.append("the range of time cuts only this run, and the others are listed whole")
    cut.facts = replace(facts, absent=absent, burst={}, notices=[*facts.notices, *notices])
    return cut


def _check_merged_windows(
    recording: Recording, time_range_s: TimeRange, starts_inside: bool, span_ns: int
) -> list[str]:
    """The older lines of a very long log were added up, and lost their times. Gives any notice."""
    if not (_single_windows(recording)["merged"] > 1).any():
        return []
    kept = f"only the last {span_ns / NS_PER_S:,.0f} s of this long log keep their times"
    if not starts_inside or any(each is not None and each >= 0 for each in time_range_s):
        raise SpecprofError(
            f"{kept}. Count back from the end within those, as with --from -60, or give specprof "
            "only the lines that you want."
        )
    return [f"{kept}, so the range is told from the start of those"]


def _without_times(recording: Recording) -> SpecprofError:
    holds = (
        "only totals that have no time" if recording.facts.has_windows else "no step with a time"
    )
    return SpecprofError(
        f"--from and --to need times, and {recording.name} gives {holds}. Leave them out to see "
        "all of it."
    )


def _single_windows(recording: Recording) -> pd.DataFrame:
    windows = recording.windows
    return windows[_is_own(recording) & (windows["is_total"].fillna(0) != 1)]


def _is_own(recording: Recording) -> pd.Series:
    return recording.windows["run"].fillna(0) == recording.facts.run
