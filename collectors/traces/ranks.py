"""Finding one trace for each rank among some files, all of one run."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from specprof.collectors.engines.outline import Outline
from specprof.collectors.traces.events import Trace, read_trace
from specprof.collectors.traces.outlining import outline_of
from specprof.collectors.traces.profile import RankProfile, profile_of
from specprof.collectors.traces.stream import BadTrace
from specprof.collectors.user_files import Content, OtherContent, UserFile
from specprof.errors import SpecprofError
from specprof.redaction import plain_text

MOST_CLOCK_SKEW_NS = 60 * 10**9  # between the machines of one run
RANK_IN_NAME = re.compile(r"(?:rank|worker|TP)[-_]?(\d{1,6})(?!\d)")
NOT_A_TRACE = "holds no kernel, collective or step of a torch profiler trace"
ONE_RUN = "Name one trace for each rank of one run."


@dataclass(frozen=True)
class RankTrace:
    file_name: str
    trace: Trace  # without its kernels, which are in the profile
    outline: Outline
    profile: RankProfile
    extent_ns: tuple[int, int]  # since 1970, if the trace says


def read_ranks(files: Iterable[UserFile]) -> dict[int, RankTrace]:
    ranks: dict[int, RankTrace] = {}
    for file in files:
        if (read := _read(file)) is None:
            continue
        in_name = RANK_IN_NAME.search(Path(file.name).name)
        rank = read.trace.rank
        if rank is None:
            rank = int(in_name[1]) if in_name else 0
        if rank in ranks:
            both = f"{ranks[rank].file_name} and {read.file_name}"
            if read.trace.rank is None and not in_name:
                raise SpecprofError(f"{both} do not say their ranks. Name them like rank0.json.")
            raise SpecprofError(f"{both} are both of rank {rank}. {ONE_RUN}")
        if ranks:
            check_same_run(next(iter(ranks.values())), read)
        ranks[rank] = read
        ranks = {n: replace(r, profile=r.profile.shortened(len(ranks))) for n, r in ranks.items()}
    if not ranks:
        raise OtherContent(f"each of the files {NOT_A_TRACE}.")
    return dict(sorted(ranks.items()))


def _read(file: UserFile) -> RankTrace | None:
    """None for a file beside the traces, such as the trace of an engine's HTTP front end."""
    if file.was_found and file.content == Content.JSON:
        return None
    try:
        trace = read_trace(file)
    except BadTrace as error:
        raise (OtherContent if file.content == Content.JSON else SpecprofError)(
            f"{file.name} {plain_text(str(error))}. Wait until the profiler has written all of "
            "it and copy it again, or leave it out."
        ) from None
    if (read := rank_trace(file.name, trace)) is None and not file.was_found:
        raise OtherContent(f"{file.name} {NOT_A_TRACE}. Profile the model's own process.")
    return read


def rank_trace(file_name: str, trace: Trace) -> RankTrace | None:
    """None where it has neither work nor steps."""
    outline = outline_of(trace)
    if not len(trace.work) and not outline.steps:
        return None
    if trace.ran_on_gpu and not trace.has_kernels:
        raise SpecprofError(
            f"{file_name} is of a GPU run but has no kernels, so its times are only those of "
            "launches. Profile again with GPU activity on, in a freshly started server."
        )
    if len({span.process for span in trace.spans}) > 1:
        raise SpecprofError(f"{file_name} merges several processes. {ONE_RUN}")
    times_ns = [step.start_ns for step in outline.steps]
    if len(trace.work):
        times_ns += [int(trace.work[:, 0].min()), int(trace.work[:, 0].max())]
    extent_ns = (trace.base_ns + min(times_ns), trace.base_ns + max(times_ns))
    return RankTrace(file_name, trace, outline, profile_of(trace, outline), extent_ns)


def check_same_run(a: RankTrace, b: RankTrace) -> None:
    apart_ns = max(a.extent_ns[0], b.extent_ns[0]) - min(a.extent_ns[1], b.extent_ns[1])
    differences = {
        "their world sizes differ": a.trace.world_size != b.trace.world_size,
        "only one has GPU kernels": a.trace.has_kernels != b.trace.has_kernels,
        "their step spans differ": a.outline.engine != b.outline.engine,
        f"they were taken {apart_ns / 1e9:,.0f} s apart": apart_ns > MOST_CLOCK_SKEW_NS,
    }
    for difference, holds in differences.items():
        if holds:
            raise SpecprofError(
                f"{a.file_name} and {b.file_name} are of different runs: {difference}. {ONE_RUN}"
            )
