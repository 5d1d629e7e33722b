"""What the user chose for a live run."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from specprof.collectors.kernel_order import KernelOrder

if TYPE_CHECKING:
    from specprof.session.prometheus.exporter import Exporter


@dataclass(frozen=True)
class RecordOptions:
    output: Path | None
    force: bool
    duration_s: float | None
    headless: bool
    kernels: KernelOrder = field(default_factory=KernelOrder)
    max_bytes: int | None = None
    writes_file: bool = True
    exporter: Exporter | None = None
