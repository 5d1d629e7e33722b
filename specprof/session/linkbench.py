"""`specprof linkbench`: choosing the devices, and measuring all-reduces among them."""

from __future__ import annotations

from specprof.collectors.jobs.gpus import ask_torch, refuse_if_busy
from specprof.collectors.linkbench import measurement
from specprof.model.link import LinkMeasurement
from specprof.session.console import say
from specprof.session.signals import stop_signals

CPU_RANKS = 2


def measure_link(
    sizes: list[int],
    device: str | None,
    ranks: int | None,
    recorded_gpus: list[str],
    even_if_busy: bool,
    timeout_s: float,
) -> LinkMeasurement:
    with stop_signals() as stop:
        gpus: list[str] = []
        if device != "cpu":
            torch = ask_torch(timeout_s, stop.is_requested)
            if device is None and len(torch.gpus) < 2:
                seen = f"torch {torch.version} sees {'only one GPU' if torch.gpus else 'no GPU'}"
                say(f"{seen}, so this measures gloo between CPU processes")
            else:
                gpus = measurement.choose_gpus(torch.gpus, ranks, recorded_gpus)
        if gpus:
            refuse_if_busy(gpus, even_if_busy, "linkbench")
        say(f"measuring {len(sizes)} sizes on {'cuda' if gpus else 'cpu'}")
        ranks = len(gpus) or ranks or CPU_RANKS
        return measurement.measure(ranks, gpus, sizes, timeout_s, stop.is_requested)
