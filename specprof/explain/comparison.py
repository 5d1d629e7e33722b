"""What `compare` concludes: how much changed, whether that is noise, and where it came from."""

from __future__ import annotations

from specprof.analysis.comparison import Comparison
from specprof.explain.figures import IN_TABLE, shown
from specprof.model.figure import unless_absent


def comparison_summary(comparison: Comparison) -> str:
    step, rate = unless_absent(comparison.step_ms), unless_absent(comparison.tokens_per_s)
    parts = comparison.parts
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
