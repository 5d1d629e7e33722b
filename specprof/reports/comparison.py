"""`compare`, as text and as JSON."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from specprof.analysis.comparison import Change, Comparison
from specprof.reports.json_report import SCHEMA
from specprof.reports.text import listed
from specprof.reports.wording import within

UNITS = {"acceptance": "tokens a step", "accept_length": "tokens", "batch": "requests"}


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    return {"schema": SCHEMA, **asdict(comparison)}


def comparison_text(comparison: Comparison) -> str:
    step = comparison.step_ms
    unit = "tok/s" if comparison.tokens_per_s else "ms" if step else "tokens"
    rows = [f"  {'':<27}{'A':>10}{'B':>10}   effect in {unit}, with its 95% interval"]
    rows += [
        _row(f"{name.replace('_', ' ')} ({UNITS.get(name, 'ms')})", change)
        for name, change in comparison.parts.items()
    ]
    if step is not None:
        rows.append(_row(f"in all ({unit})", comparison.tokens_per_s or step))
    if step is not None and comparison.tokens_per_s is not None:
        rows.append(f"  {'whole step (ms)':<27}{step.a:>10.2f}{step.b:>10.2f}")
    sections = [
        [_summary(comparison)],
        rows,
        listed("Settings that differ", comparison.differences),
        listed("Notes", comparison.notices),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _summary(comparison: Comparison) -> str:
    whole = comparison.tokens_per_s or comparison.step_ms
    what = "tok/s of decode steps" if comparison.tokens_per_s else "ms a step"
    if whole is None:
        ((name, whole),) = comparison.parts.items()
        what = "tokens a step" if name == "acceptance" else "in accept length"
    style = ".1f" if comparison.step_ms else ".2f"
    change = f"{whole.b / whole.a - 1:+.1%}{', estimated' * whole.is_estimate}"
    text = f"From {whole.a:{style}} to {whole.b:{style}} {what} ({change}), which is "
    if whole.interval is None:
        text += "from too few windows to tell from noise."
        if comparison.step_ms is None:
            return text
    elif whole.is_beyond_noise:
        text += "beyond noise."
    else:
        moved = [name for name, part in comparison.parts.items() if part.is_beyond_noise]
        but = f" These changed beyond it: {', '.join(moved).replace('_', ' ')}." * bool(moved)
        return f"{text}within noise.{but}"
    name = max(comparison.parts, key=lambda part: comparison.parts[part].effect * whole.effect)
    estimated = ", by estimate," * comparison.parts[name].is_estimate
    return f"{text} The largest share{estimated} is from {name.replace('_', ' ')}."


def _row(label: str, change: Change) -> str:
    marks = ["estimate"] * change.is_estimate + ["beyond noise"] * change.is_beyond_noise
    ends = change.interval and (_tidy(change.interval[0]), _tidy(change.interval[1]))
    effect = f"{_tidy(change.effect):+.2f}{within(ends, '+.2f')}"
    return (
        f"  {label:<27}{change.a:>10.2f}{change.b:>10.2f}   {effect:<28}{', '.join(marks)}".rstrip()
    )


def _tidy(value: float) -> float:
    return round(value, 2) + 0.0  # not -0.00
