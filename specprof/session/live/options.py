"""What the user chose for a live run."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from specprof.model.commands import Command

if TYPE_CHECKING:
    from specprof.session.sinks.exporter import Exporter


@dataclass(frozen=True)
class RecordOptions:
    output: Path | None = None
    force: bool = False
    duration_s: float | None = None
    headless: bool = True
    commands: tuple[Command, ...] = ()  # for the collector, from the start
    max_bytes: int | None = None
    writes_file: bool = True
    exporter: Exporter | None = None
