"""The parts of the self-test, each run in processes of its own with a deadline."""

from __future__ import annotations

import re
import shutil
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from specprof.collectors.jobs.job import Exited, Job, Overdue, new_job
from specprof.model.self_test import PartResult, SelfTestCheck, judged
from specprof.redaction import cleaned, shareable_text, without_homes
from specprof.selftest.attached.checks import check_attached
from specprof.selftest.attached.experiment import RECORDING, Method, Placement
from specprof.selftest.cupti import checks as cupti

# Of the whole time limit: the most that one part gets, and what is held back for each later one.
LARGEST_SHARE, RESERVED_SHARE = 0.3, 0.05
STACK_S = 0.3
INNERMOST_FRAME = re.compile(r'recent call first\):\n +File "(?:.*/)?(.*)", line (\d+) in (.*)')


class Part(NamedTuple):
    name: str  # for --only
    about: str
    run: Callable[[Job], Iterator[SelfTestCheck]]


def parts_for(gpus: list[str]) -> list[Part]:
    """Those that say most come first, in case time runs out."""
    own, gpu = Placement(gpus, len(gpus)), gpus[0]
    where = "one rank" if len(gpus) == 1 else f"{len(gpus)} ranks, with NCCL"
    parts = [Part(m.name.lower(), where, partial(check_attached, m, own)) for m in Method]
    if len(gpus) == 1:
        where = "two ranks on one GPU, so names and counts but no times"
        parts += [
            Part(f"{m.name.lower()}-shared", where, partial(check_attached, m, Placement(gpus, 2)))
            for m in (Method.BURST, Method.CONTINUOUS)
        ]
    return [
        *parts,
        Part("cost", "replaying 1,000 kernels under CUPTI", partial(cupti.check_cost, gpu)),
        Part("windows", "switching CUPTI on and off", partial(cupti.check_windows, gpu)),
        Part("leak", "tracing kernels and copies", partial(cupti.check_leak, gpu)),
        Part(
            "leak-without-copies",
            "tracing kernels alone, which specprof does not do",
            partial(cupti.check_leak_without_copies, gpu),
        ),
    ]


def run_parts(
    parts: Sequence[Part], timeout_s: float, keep_in: Path | None, should_stop: Callable[[], bool]
) -> Iterator[PartResult]:
    deadline = time.monotonic() + timeout_s
    largest_share = max(LARGEST_SHARE, 1 / len(parts))
    for at, part in enumerate(parts):
        began = time.monotonic()
        spare_s = deadline - began - (len(parts) - at - 1) * RESERVED_SHARE * timeout_s
        limit_s = max(min(spare_s, largest_share * timeout_s), 0)
        with new_job(limit_s, should_stop) as job:
            try:
                checks = list(_checks_of(part, job, limit_s))
            finally:
                if keep_in is not None:
                    _keep(job.folder, keep_in, part.name)
        yield PartResult(part.name, part.about, checks, time.monotonic() - began)


def _checks_of(part: Part, job: Job, limit_s: float) -> Iterator[SelfTestCheck]:
    try:
        yield from part.run(job)
    except Exited as exited:
        yield judged("finished", False, f"{exited}{_place(job, exited.name)}")
    except Overdue:
        for rank in job.ranks:
            rank.send_signal(signal.SIGUSR1)  # it prints its stack
        time.sleep(STACK_S)
        places = (f"rank {at}{_place(job, f'rank {at}')}" for at in range(len(job.ranks)))
        detail = f"not within {limit_s:.0f} s, so it was stopped: {'; '.join(places)}"
        yield judged("finished", False, detail)
    except Exception as error:  # a recording that is not as expected must not end the other parts
        yield judged("finished", False, shareable_text(f"{type(error).__name__}: {error}"))


def _place(job: Job, name: str) -> str:
    """Where a process was when it crashed or hung, if it has said."""
    frames = INNERMOST_FRAME.findall(job.log(name))
    return shareable_text(", in {2} ({0}:{1})".format(*frames[-1])) if frames else ""


def _keep(folder: Path, keep_in: Path, name: str) -> None:
    for log in folder.glob("*.log"):
        text = without_homes(cleaned(log.read_text(errors="replace")))  # it is kept to be sent
        (keep_in / f"{name}-{log.name}").write_text(text, encoding="utf-8")
    for file in folder.glob(f"{RECORDING}*"):  # an unfinished one has files beside it
        shutil.copy(file, keep_in / file.name.replace(RECORDING, f"{name}.specprof"))
