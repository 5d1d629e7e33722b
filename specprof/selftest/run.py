"""The whole self-test: choosing its parts, running them, and saving what they showed."""

from __future__ import annotations

import json
import platform
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from specprof.collectors.hardware.nvml import NoDriver, open_driver
from specprof.collectors.jobs.gpus import Torch, ask_torch, refuse_if_busy
from specprof.errors import SpecprofError
from specprof.reports.self_test import as_json, result_text, summary_text, versions_text
from specprof.selftest.parts import Part, parts_for, run_parts
from specprof.version import __version__


def run_self_test(
    only: Sequence[str],
    keep: Path | None,
    timeout_s: float,
    even_if_busy: bool,
    should_stop: Callable[[], bool],
    say: Callable[[str], None],
) -> tuple[bool, str]:
    """Says each result as it comes. Returns whether every part passed, and the results as JSON."""
    began, results, texts = time.monotonic(), [], []

    def show(text: str) -> None:
        texts.append(text)
        say(text)

    if keep is not None and keep.exists() and (not keep.is_dir() or any(keep.iterdir())):
        raise SpecprofError(f"{keep} is not an empty folder. Give --keep a new one.")
    torch = _torch_with_gpus(timeout_s / 2, should_stop)
    parts = _chosen(parts_for(torch.gpus), only)
    refuse_if_busy(torch.gpus, even_if_busy, "The self-test")
    if keep is not None:
        keep.mkdir(parents=True, exist_ok=True)
    versions = _versions(torch)
    show(versions_text(versions))
    left_s = timeout_s - (time.monotonic() - began)
    for result in run_parts(parts, left_s, keep, should_stop):
        results.append(result)
        show(result_text(result))
    show(summary_text(results))
    document = json.dumps(as_json(versions, results), indent=2)
    if keep is not None:
        (keep / "self-test.txt").write_text("\n".join([*texts, ""]), encoding="utf-8")
        (keep / "self-test.json").write_text(f"{document}\n", encoding="utf-8")
    return all(result.has_passed for result in results), document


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


def _chosen(parts: list[Part], only: Sequence[str]) -> list[Part]:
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
