"""Kernels of no known family that may be collectives.

Either the ranks start them apart and end them together, or they are unfamiliar and take much of
verify. The ranks' clocks need not agree. In each step they are set by the ends of the known
collectives, or else by the kernel that looks most like one.
"""

from __future__ import annotations

import re

import pandas as pd

from specprof.recording.reader import Recording
from specprof.records import ABSENT

MOST_STEPS = 16
MOST_ROWS = 60_000
MOST_CALLS_A_STEP = 128  # of one kernel
LEAST_CALLS = 3
LEAST_SPREAD_NS = 2_000  # less is the jitter of timestamps
MOST_END_SPREAD = 0.4  # as a share of the spread of the starts
LEAST_RIVAL_SHARE = 0.3  # of the spread that the likeliest kernel evens out
ONE_WAY_OPS = ("send_recv", "broadcast", "gather", "reduce")  # a sender need not wait
KNOWN = -2  # in place of a name's code, for all the known collectives together
LARGE_SHARE = 0.15  # of verify's kernel time: a link that took less would hardly be the limit
# Kernels of the class `other` whose names say that they work on one GPU.
FAMILIAR = (
    r"\bat::|\bcub::|triton_|elementwise|norm|rope|rotary|silu|gelu|act_and_mul|quant|softmax"
    r"|top_?k|embed|hadamard|mamba|ssm|selective_s|delta_rule|recurrent|conv"
)


def suspected_collectives(recording: Recording) -> list[str]:
    """Their names, the likeliest first."""
    if "graph_kernels" in recording.facts.absent:  # a whole graph would pass for one
        return []
    return list(dict.fromkeys([*meeting_kernels(recording), *_large_unfamiliar(recording)]))


def _large_unfamiliar(recording: Recording) -> list[str]:
    """Timing shows nothing where the ranks are in step, or where only one of them was traced."""
    has_peers = (recording.facts.ranks or 1) > 1 or recording.traced_sums["ranks_missing"].any()
    if not has_peers or recording.kernel_totals.empty:
        return []
    kernels = recording.kernels.tail(MOST_ROWS)
    verify = kernels[kernels["phase"] == "verify"]
    others = verify[verify["kernel_class"] == "other"]
    times_ns = others.groupby("name", observed=True)["duration_ns"].sum()
    large = times_ns[times_ns > LARGE_SHARE * verify["duration_ns"].sum()]
    names = map(str, large.sort_values(ascending=False, kind="stable").index)
    return [name for name in names if not re.search(FAMILIAR, name, re.IGNORECASE)]


def meeting_kernels(recording: Recording) -> list[str]:
    """The one in which the ranks wait longest comes first."""
    if recording.kernel_totals["rank"].nunique() < 2:
        return []
    calls = _shared_calls(_sampled(recording.kernels))
    traced = recording.traced_calls
    one_way = traced.loc[traced["op"].isin(ONE_WAY_OPS), "name"].unique()
    calls = calls[~calls["name"].isin(one_way)]
    if calls.empty:
        return []
    names = calls["name"].cat
    calls = calls.assign(kind=names.codes.mask(calls["kernel_class"] == "collective", KNOWN))
    pacer = _pacer(calls)
    if pacer is None:
        return []
    offsets_ns = calls[calls["kind"] == pacer].groupby(["step", "rank"])["end_ns"].median()
    calls = calls.join(offsets_ns.rename("offset_ns"), on=["step", "rank"], how="inner")
    found = _converging(_spreads(calls[calls["kind"] != KNOWN]))
    found = found[found["calls"] >= LEAST_CALLS]
    found = found.sort_values("start_ns", ascending=False, kind="stable")
    return [str(name) for name in names.categories[found.index]]


def _sampled(kernels: pd.DataFrame) -> pd.DataFrame:
    """The latest steps that several ranks traced. Traces without steps count as one."""
    by_step = kernels.groupby("step")["rank"].agg(["min", "max", "size"])
    rows = by_step.loc[by_step["min"] < by_step["max"], "size"]
    if len(rows) > 1:
        rows = rows.drop(ABSENT, errors="ignore")
    rows = rows.tail(MOST_STEPS).iloc[::-1]
    return kernels[kernels["step"].isin(rows.index[rows.cumsum() - rows < MOST_ROWS])]


def _shared_calls(kernels: pd.DataFrame) -> pd.DataFrame:
    """The kernels that every rank of a step ran equally often, with a `call` that pairs them.

    `start_ns` and `end_ns` become how much later than the call's mean they were, if the ranks
    began the step together.
    """
    kernels = kernels[kernels["name"].notna() & (kernels["kernel_class"] != "copy")]
    kernels = kernels.sort_values("start_ns", kind="stable")
    own = kernels.groupby(["step", "rank", "name"], observed=True)["start_ns"]
    start_ns = kernels["start_ns"] - kernels.groupby(["step", "rank"])["start_ns"].transform("min")
    calls = kernels.assign(
        order=own.cumcount(),
        count=own.transform("size"),
        ranks=kernels.groupby("step")["rank"].transform("nunique"),
        start_ns=start_ns,
        end_ns=start_ns + kernels["duration_ns"],
    )
    calls = calls[calls["order"] < MOST_CALLS_A_STEP]
    same = calls.groupby(["step", "name", "count", "order"], observed=True)
    means_ns = same[["start_ns", "end_ns"]].transform("mean")
    calls = calls.assign(
        call=same.ngroup(),
        start_ns=calls["start_ns"] - means_ns["start_ns"],
        end_ns=calls["end_ns"] - means_ns["end_ns"],
    )
    return calls[same["rank"].transform("size") == calls["ranks"]]


def _pacer(calls: pd.DataFrame) -> int | None:
    """The kind of kernel whose ends are taken to be simultaneous.

    By its own ends, a kernel that is always slower on one rank looks like a collective too. So
    that one is preferred which is of no compute class, then whose ends vary least, and then by
    which the ranks begin their steps closest together.
    """
    own = calls.groupby(["step", "kind", "rank"])["end_ns"]
    calls = calls.assign(offset_ns=own.transform("median"))
    spreads = _spreads(calls[(calls["kind"] == KNOWN) | (calls["count"] >= LEAST_CALLS)])
    rivals = _converging(spreads)
    if KNOWN in spreads.index:
        known = spreads.loc[[KNOWN]]
        if KNOWN in rivals.index or (known["end_ns"] < LEAST_SPREAD_NS * known["calls"]).all():
            return KNOWN
    if rivals.empty:
        return None
    evened_ns = rivals["start_ns"] - rivals["end_ns"]
    rivals = rivals[evened_ns >= LEAST_RIVAL_SHARE * evened_ns.max()]
    is_compute = rivals.index.isin(calls.loc[calls["kernel_class"] != "other", "kind"].unique())
    means_ns = rivals[["end_ns", "offset_ns"]].div(rivals["calls"], axis="index").round()
    ranked = means_ns.assign(is_compute=is_compute)
    return int(ranked.sort_values(["is_compute", "end_ns", "offset_ns"]).index[0])


def _spreads(calls: pd.DataFrame) -> pd.DataFrame:
    """For each kind, summed over its `calls`: how far apart the ranks' times and offsets were."""
    times_ns = calls[["start_ns", "end_ns"]].sub(calls["offset_ns"], axis="index")
    by_call = times_ns.assign(offset_ns=calls["offset_ns"]).groupby([calls["kind"], calls["call"]])
    return (by_call.max() - by_call.min()).assign(calls=1).groupby("kind").sum()


def _converging(spreads: pd.DataFrame) -> pd.DataFrame:
    start_apart = spreads["start_ns"] >= LEAST_SPREAD_NS * spreads["calls"]
    return spreads[start_apart & (spreads["end_ns"] <= MOST_END_SPREAD * spreads["start_ns"])]
