"""From a report, the figures that advice has to agree with."""

from __future__ import annotations

from itertools import groupby

from specprof.analysis.diagnose.faults import Fault
from specprof.analysis.observe.timed import EAGER_SHARE, lacks_full_graph
from specprof.analysis.predict.lengths.from_today import DraftLengths
from specprof.analysis.report import Report
from specprof.explain.advice.case import Situation
from specprof.model.figure import unless_absent
from specprof.model.link import PCIE_PATHS

SELDOM_ACCEPTED = 0.1  # of the drafts
LEAST_GAIN = 1.01  # for which a shorter draft is advised
FULL_CACHE_PERMILLE = 800  # schedulers keep some room for the running requests to grow
FULL_CACHE_SHARE = 0.1  # of the steps


def situation_of(report: Report) -> Situation:
    lengths, baseline = unless_absent(report.draft_lengths), unless_absent(report.baseline)
    shorter_length = _shorter_length(lengths) if lengths else _often_accepted(report)
    room = baseline.capacity if baseline else None
    wanted = room and (room.plain_running.value or (room.running + room.waiting).value)
    cpu = unless_absent(report.cpu)
    is_throttled = cpu and (cpu.throttled_share.value or 0) > cpu.waited_share.value / 2
    return Situation(
        shorter_length=shorter_length,
        longer_length=lengths.best.k if lengths and lengths.best.k > lengths.today.k else None,
        shorter_loses=bool(lengths) and shorter_length is None,
        has_full_graphs=_has_full_graphs(report),
        ungraphed_batch=_ungraphed_batch(report),
        last_paying_batch=_last_paying_batch(report),
        losing_batches=_losing_batches(report),
        running_batch=round(room.running.value) if room else None,
        wanted_batch=round(wanted) if wanted else None,
        is_cache_full=_is_cache_full(report),
        allowed_cores=cpu.allowed_cores if cpu else None,
        throttling_cores=cpu.limit_cores if cpu and is_throttled else None,
        has_nvlink=_has_nvlink(report),
        has_link_table=report.link_estimate is not None,
        late_ranks=tuple(sorted(rank for late in report.ranks.waited_for for rank in late.ranks)),
    )


def _shorter_length(lengths: DraftLengths) -> int | None:
    """The one that `draft-length` is priced at, so that findings agree, or else the fastest."""
    fastest = max(lengths.rows, key=lambda each: each.gain.value)
    chosen = fastest if lengths.best is lengths.today else lengths.best
    return chosen.k if chosen.k < lengths.today.k and chosen.gain.value >= LEAST_GAIN else None


def _often_accepted(report: Report) -> int | None:
    """How many positions are, unless all are."""
    shares = unless_absent(report.acceptance.by_position) or []
    often = max(sum(share.value >= SELDOM_ACCEPTED for share in shares), 1)
    return often if often < len(shares) else None


def _has_full_graphs(report: Report) -> bool:
    if "full" not in (report.graph_modes or {}):
        return False
    lacking = lacks_full_graph(report.seen.timed.steps, report.facts)
    return all(is_lacking.mean() <= EAGER_SHARE for is_lacking in lacking.values())


def _ungraphed_batch(report: Report) -> int | None:
    steps = report.seen.timed.steps
    full = steps.loc[steps["graph_mode"].isin(["full"]), "batch"].dropna()
    others = steps.loc[lacks_full_graph(steps, report.facts)["verify"], "batch"].dropna()
    return round(others.max()) if len(full) and len(others) and others.max() > full.max() else None


def _is_cache_full(report: Report) -> bool:
    permille = report.seen.timed.steps["kv_permille"].dropna()
    return len(permille) > 0 and bool((permille >= FULL_CACHE_PERMILLE).mean() >= FULL_CACHE_SHARE)


def _has_nvlink(report: Report) -> bool:
    topology = report.link.topology_for(report.facts.ranks) if report.link else None
    links = list(topology.links.values()) if topology else []
    return bool(links) and not any(link in PCIE_PATHS for link in links)


def _losing_batches(report: Report) -> tuple[int, int] | None:
    """No load between the two pays. Of several such spans, it is the one with the most time."""
    if Fault.LOSES_AT_LOAD not in report.verdict.faults:
        return None
    decided = (load for load in report.by_load if load.loses or load.pays)
    spans = [list(loads) for loses, loads in groupby(decided, lambda load: load.loses) if loses]
    span = max(spans, key=lambda loads: sum(load.time_share.value for load in loads))
    return round(span[0].batch.value), round(span[-1].batch.value)


def _last_paying_batch(report: Report) -> int | None:
    paying = [round(load.batch.value) for load in report.by_load if load.pays]
    return max(paying, default=None)
