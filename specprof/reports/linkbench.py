"""`linkbench`, for people and for programs. `--link` reads both back."""

from __future__ import annotations

from typing import Any

from specprof.analysis.link.linkbench import DEFAULTS, LinkBench
from specprof.explain.reasons import counted

TOOL = "specprof linkbench"


def as_text(bench: LinkBench) -> str:
    table, shape = bench.measured.table, bench.shape
    marks = {
        shape.plain_bytes: f"plain step ({counted(shape.batch, 'token')})",
        shape.verify_bytes: f"verify step ({counted(shape.verify_tokens, 'token')})",
    }
    cliffs = {cliff.to_bytes: "cliff" for cliff in bench.cliffs}
    lines = [
        f"{TOOL}: all-reduce of {counted(table.ranks or 0, 'rank')} on {table.device}",
        bench.measured.method,
        *(f"{name}={value}" for name, value in bench.measured.tuning.items()),
        "",
        f"{'size':>12}{'latency':>15}{'quartiles':>22}",
    ]
    for size, latency_us in sorted(table.latency_us.items()):
        mark = ", ".join(filter(None, (marks.get(size), cliffs.get(size))))
        spread = "{:.1f} to {:.1f}".format(*bench.measured.quartiles_us[size])
        row = f"{size:>10} B {latency_us:>11.2f} us {spread:>21}"
        lines.append(f"{row}  <- {mark}" if mark else row)
    return "\n".join([*lines, "", *_conclusions(bench)])


def _conclusions(bench: LinkBench) -> list[str]:
    shape = bench.shape
    lines = [f"A verify step's all-reduce takes {bench.verify_to_plain:.2f}x a plain step's."]
    lines += [
        f"Cliff: latency rises {cliff.rise:.1f}x from {cliff.from_bytes:,} to "
        f"{cliff.to_bytes:,} bytes."
        for cliff in bench.cliffs
    ]
    if not bench.cliffs:
        lines.append("No cliff was found between the two sizes.")
    elif bench.measured.table.device == "cuda":
        lines.append("Try a shorter draft, or run again with NCCL_PROTO=LL and compare.")
    if bench.is_noisy:
        lines.append("The rounds vary too much to trust that. Run it again on a quiet machine.")
    if bench.measured.table.ranks == 1:
        lines.append("With one rank nothing crosses a link: this only shows that linkbench runs.")
    if shape.assumed:
        options = " ".join(f"--{name.replace('_', '-')} {DEFAULTS[name]}" for name in shape.assumed)
        lines.append(f"Assumed: {options}")
        lines.append("Give your server's own values, or --like RECORDING.")
    return lines


def as_json(bench: LinkBench) -> dict[str, Any]:
    table, quartiles_us, shape = bench.measured.table, bench.measured.quartiles_us, bench.shape

    def step(tokens: int) -> dict[str, float]:
        size = shape.bytes_of(tokens)
        return {"tokens": tokens, "bytes": size, "latency_us": table.latency_us[size]}

    return {
        "tool": TOOL,
        "schema": 1,
        "ranks": table.ranks,
        "device": table.device,
        "method": bench.measured.method,
        "tuning": bench.measured.tuning,
        "hidden_size": shape.hidden_size,
        "activation_bytes": shape.activation_bytes,
        "assumed": list(shape.assumed),
        "plain_step": step(shape.batch),
        "verify_step": step(shape.verify_tokens),
        "verify_to_plain": bench.verify_to_plain,
        "is_noisy": bench.is_noisy,
        "cliffs": [cliff._asdict() for cliff in bench.cliffs],
        "sizes": [
            {
                "bytes": size,
                "latency_us": latency_us,
                "quartiles_us": quartiles_us[size],
            }
            for size, latency_us in sorted(table.latency_us.items())
        ],
    }
