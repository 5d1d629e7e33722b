"""`compare`, as text and as JSON."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from specprof.analysis.comparison import Change, Comparison
from specprof.explain.figures import IN_TABLE, shown
from specprof.explain.reasons import as_sentence
from specprof.model.figure import Absent, Known, unless_absent
from specprof.reports.json_marks import with_marks
from specprof.reports.json_report import SCHEMA
from specprof.reports.text import listed

UNITS = {"acceptance": "tokens a step", "accept_length": "tokens", "batch": "requests"}


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    tree = {
        "schema": SCHEMA,
        "tokens_per_s": _change_json(comparison.tokens_per_s),
        "step_ms": _change_json(comparison.step_ms),
        "parts": {name: _change_json(change) for name, change in comparison.parts.items()},
        "differences": _differences(comparison),
        "notices": list(map(as_sentence, comparison.notices)),
    }
    return with_marks(tree)


def comparison_text(comparison: Comparison) -> str:
    step, rate = unless_absent(comparison.step_ms), unless_absent(comparison.tokens_per_s)
    unit = "tok/s" if rate else "ms" if step else "tokens"
    rows = [f"  {'':<27}{'A':>10}{'B':>10}   effect in {unit}, with its 95% interval"]
    rows += [
        _row(f"{name.replace('_', ' ')} ({UNITS.get(name, 'ms')})", change)
        for name, change in comparison.parts.items()
    ]
    if step is not None:
        rows.append(_row(f"in all ({unit})", rate or step))
    if step is not None and rate is not None:
        rows.append(_row("whole step (ms)", step, has_effect=False))
    sections = [
        [_summary(comparison.parts, step, rate)],
        rows,
        listed("Settings that differ", _differences(comparison)),
        listed("Notes", list(map(as_sentence, comparison.notices))),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _change_json(change: Change | Absent) -> dict[str, Any] | Absent:
    if isinstance(change, Absent):
        return change
    return {
        "a": change.a,
        "b": change.b,
        "effect": change.effect,
        "interval": change.effect.interval,
        "is_beyond_noise": change.is_beyond_noise,
        "is_estimate": change.effect.is_estimate,
    }


def _differences(comparison: Comparison) -> list[str]:
    return [f"{name} {a} in A, {b} in B" for name, a, b in comparison.differences]


def _summary(parts: dict[str, Change], step: Change | None, rate: Change | None) -> str:
    whole, what = rate or step, "tok/s of decode steps" if rate else "ms a step"
    if whole is None:
        ((name, whole),) = parts.items()
        what = "tokens a step" if name == "acceptance" else "in accept length"
    a, b = (shown(each, ".1f" if step else ".2f", notation=IN_TABLE) for each in (whole.a, whole.b))
    text = f"From {a} to {b} {what} ({shown(whole.b / whole.a - 1, '+.1%')}), which is "
    if whole.effect.interval is None:
        text += "from too few windows to tell from noise."
        if step is None:
            return text
    elif whole.is_beyond_noise:
        text += "beyond noise."
    else:
        moved = ", ".join(name for name, part in parts.items() if part.is_beyond_noise)
        but = f" These changed beyond it: {moved.replace('_', ' ')}." if moved else ""
        return f"{text}within noise.{but}"
    name = max(parts, key=lambda part: parts[part].effect.value * whole.effect.value)
    estimated = ", by estimate," if parts[name].effect.is_estimate else ""
    return f"{text} The largest share{estimated} is from {name.replace('_', ' ')}."


def _row(label: str, change: Change, has_effect: bool = True) -> str:
    a, b = (shown(each, ".2f", notation=IN_TABLE) for each in (change.a, change.b))
    effect, marks = "", ["estimate"] if change.effect.is_estimate else []
    if has_effect:
        effect = shown(_tidy(change.effect), "+.2f", notation=IN_TABLE, with_interval=True)
        marks += ["beyond noise"] if change.is_beyond_noise else []
    return f"  {label:<27}{a:>10}{b:>10}   {effect:<28}{', '.join(marks)}".rstrip()


def _tidy(effect: Known) -> Known:
    """So that nothing prints as -0.00."""
    value, *ends = (round(each, 2) + 0.0 for each in (effect.value, *(effect.interval or ())))
    return replace(effect, value=value, interval=(ends[0], ends[1]) if ends else None)
