"""What `doctor` says of the GPUs."""

from __future__ import annotations

from specprof.analysis.measure.machine.hardware import BUSY_PERCENT
from specprof.explain.findings.hardware import pair_findings
from specprof.explain.links import named_pairs, named_pcie
from specprof.explain.reasons import counted
from specprof.model.doctor import Check, Status
from specprof.model.facts import HardwareFacts
from specprof.model.gpus import Card, GpuReading, read_cards


def gpu_checks(
    hardware: HardwareFacts, readings: list[GpuReading], faults: list[str]
) -> list[Check]:
    """`faults` has a line for each GPU that cannot be read."""
    cards, pairs = read_cards(hardware)
    return [
        Check("nvml", Status.OK, f"driver {hardware['driver']}, {counted(len(cards), 'GPU')}"),
        *map(_card_check, cards, readings),
        *(Check("gpu", Status.NO, line, "Look for Xid in `dmesg`.") for line in faults),
        *(Check("links", Status.INFO, line) for line in named_pairs(pairs)),
        *(Check("links", Status.LIMITED, f.evidence, f.advice) for f in pair_findings(pairs)),
    ]


def _card_check(card: Card, now: GpuReading) -> Check:
    """One reading is too little for a finding, so it says what a recording would settle."""
    generation = max(card.max_generation or 0, card.card_generation or 0)
    width = card.card_width or card.max_width or 0
    link, best = named_pcie(now.link_generation, now.link_width), named_pcie(generation, width)
    detail = f"GPU {card.index}, {card.name}: link {link} now, the card's best {best}"
    is_narrow = (now.link_width or width) < width
    if not is_narrow and (now.link_generation or generation) >= (card.max_generation or 0):
        return Check("gpu", Status.OK if now.link_width else Status.INFO, detail)
    if (now.busy_percent or 0) < BUSY_PERCENT:
        fix = "Idle links slow down. `specprof attach` judges this one under load."
        return Check("gpu", Status.INFO, detail, fix)
    return Check("gpu", Status.LIMITED, f"{detail}; it is busy", "Check its slot and riser.")
