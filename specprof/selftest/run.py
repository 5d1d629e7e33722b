"""The whole self-test: choosing its parts, running each with a deadline, and saving the results."""

from __future__ import annotations

import json
import platform
import re
import shutil
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from specprof.collectors.hardware.nvml import NoDriver, open_driver
from specprof.collectors.jobs.gpus import Torch, ask_torch, refuse_if_busy
from specprof.collectors.jobs.job import Exited, Job, Overdue, new_job
from specprof.errors import SpecprofError
from specprof.redaction import cleaned, shareable_text, without_homes
from specprof.selftest import results
from specprof.selftest.attached.checks import check_attached
from specprof.selftest.attached.experiment import RECORDING, Method, Placement
from specprof.selftest.cupti import checks as cupti
from specprof.selftest.results import PartResult, SelfTestCheck, judged
from specprof.session.console import say
from specprof.version import __version__

# Of the whole time limit: the most that one part gets, and what is held back for each later one.
LARGEST_SHARE, RESERVED_SHARE = 0.3, 0.05
STACK_S = 0.3
INNERMOST_FRAME = re.compile(r'recent call first\):\n +File "(?:.*/)?(.*)", line (\d+) in (.*)')


class SelfTestPart(NamedTuple):
    name: str  # for --only
    about: str
    run: Callable[[Job], Iterator[SelfTestCheck]]


def run_self_test(
    only: Sequence[str],
    keep: Path | None,
    timeout_s: float,
    even_if_busy: bool,
    should_stop: Callable[[], bool],
    for_programs: bool,
) -> bool:
    """Says each result as it comes. Returns whether every part passed."""
    began, finished, texts = time.monotonic(), [], []

    def show(text: str) -> None:
        texts.append(text)
        say(text, to_stdout=not for_programs)

    if keep is not None and keep.exists() and (not keep.is_dir() or any(keep.iterdir())):
        raise SpecprofError(f"{keep} is not an empty folder. Give --keep a new one.")
    torch = _torch_with_gpus(timeout_s / 2, should_stop)
    parts = _chosen(parts_for(torch.gpus), only)
    refuse_if_busy(torch.gpus, even_if_busy, "The self-test")
    if keep is not None:
        keep.mkdir(parents=True, exist_ok=True)
    versions = _versions(torch)
    show(results.versions_text(versions))
    left_s = timeout_s - (time.monotonic() - began)
    for result in run_parts(parts, left_s, keep, should_stop):
        finished.append(result)
        show(results.result_text(result))
    show(results.summary_text(finished))
    document = json.dumps(results.as_json(versions, finished), indent=2)
    if for_programs:
        say(document, to_stdout=True)
    if keep is not None:
        (keep / "self-test.txt").write_text("\n".join([*texts, ""]), encoding="utf-8")
        (keep / "self-test.json").write_text(f"{document}\n", encoding="utf-8")
    return all(result.has_passed for result in finished)


def _torch_with_gpus(timeout_s: float, should_stop: Callable[[], bool]) -> Torch:
    if not find_spec("torch"):
        raise SpecprofError(
            "the self-test needs torch. Run `pip install torch` in specprof's environment, or "
            "install specprof in the server's, to test the torch that it uses."
        )
    torch = ask_torch(timeout_s, should_stop)
    if torch.cuda is None:
        raise SpecprofError(
            f"the self-test needs an NVIDIA GPU, and torch {torch.version} is not built for CUDA. "
            "Install a CUDA build of torch."
        )
    if not torch.gpus:
        raise SpecprofError(
            f"the self-test needs an NVIDIA GPU, and torch {torch.version} can run NCCL on none. "
            f"Check CUDA_VISIBLE_DEVICES, and that `nvidia-smi` shows CUDA {torch.cuda} or later."
        )
    return torch


def _chosen(parts: list[SelfTestPart], only: Sequence[str]) -> list[SelfTestPart]:
    names = [part.name for part in parts]
    if unknown := [name for name in only if name not in names]:
        raise SpecprofError(f"there is no part {unknown[0]} here. --only takes {', '.join(names)}.")
    return [part for part in parts if part.name in only or not only]


def _versions(torch: Torch) -> dict[str, str | None]:
    driver_version = None
    with suppress(NoDriver), open_driver() as driver:
        driver_version = driver.version
    return {
        "specprof": __version__,
        "Python": platform.python_version(),
        "torch": torch.version,
        "CUDA": torch.cuda,
        "CUPTI": torch.cupti,
        "NCCL": torch.nccl,
        "driver": driver_version,
        "GPU": " and ".join(f"{name} x{count}" for name, count in Counter(torch.gpu_names).items()),
    }


def parts_for(gpus: list[str]) -> list[SelfTestPart]:
    """Those that say most come first, in case time runs out."""
    own, shared, gpu = Placement(gpus, len(gpus)), Placement(gpus, 2), gpus[0]
    where = "one rank" if len(gpus) == 1 else f"{len(gpus)} ranks, with NCCL"
    parts = [SelfTestPart(m.name.lower(), where, partial(check_attached, m, own)) for m in Method]
    if len(gpus) == 1:
        where = "two ranks on one GPU, so names and counts but no times"
        parts += [
            SelfTestPart(f"{m.name.lower()}-shared", where, partial(check_attached, m, shared))
            for m in (Method.BURST, Method.CONTINUOUS)
        ]
    return [
        *parts,
        SelfTestPart("cost", "replaying 1,000 kernels under CUPTI", partial(cupti.check_cost, gpu)),
        SelfTestPart("windows", "switching CUPTI on and off", partial(cupti.check_windows, gpu)),
        SelfTestPart("leak", "tracing kernels and copies", partial(cupti.check_leak, gpu)),
        SelfTestPart(
            "leak-without-copies",
            "tracing kernels alone, which specprof does not do",
            partial(cupti.check_leak_without_copies, gpu),
        ),
    ]


def run_parts(
    parts: Sequence[SelfTestPart],
    timeout_s: float,
    keep_in: Path | None,
    should_stop: Callable[[], bool],
) -> Iterator[PartResult]:
    deadline = time.monotonic() + timeout_s
    largest_share = max(LARGEST_SHARE, 1 / len(parts))
    for at, part in enumerate(parts):
        began = time.monotonic()
        spare_s = deadline - began - (len(parts) - at - 1) * RESERVED_SHARE * timeout_s
        limit_s = max(min(spare_s, largest_share * timeout_s), 0)
        with new_job(limit_s, should_stop) as job:
            try:
                checks = list(_run_part(part, job, limit_s))
            finally:
                if keep_in is not None:
                    _keep(job.folder, keep_in, part.name)
        yield PartResult(part.name, part.about, checks, time.monotonic() - began)


def _run_part(part: SelfTestPart, job: Job, limit_s: float) -> Iterator[SelfTestCheck]:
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
