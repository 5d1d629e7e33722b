"""`linkbench`, for people and for programs. `--link` reads both back."""

from __future__ import annotations

from typing import Any

from specprof.analysis.link.linkbench import LinkBench
from specprof.explain.linkbench import conclusions
from specprof.explain.reasons import counted
from specprof.reports import text
from specprof.reports.document import Document, Overflow, Paragraph, Section, Table, TableColumn

TOOL = "specprof linkbench"
COLUMNS = (
    TableColumn("size", 12, is_flush_right=True),
    TableColumn("latency", 14, gap=1, is_flush_right=True),
    TableColumn("quartiles", 21, gap=1, is_flush_right=True),
    TableColumn(gap=2),
)


def as_text(bench: LinkBench) -> str:
    table, shape = bench.measured.table, bench.shape
    marks = {
        shape.plain_bytes: f"plain step ({counted(shape.batch, 'token')})",
        shape.verify_bytes: f"verify step ({counted(shape.verify_tokens, 'token')})",
    }
    cliffs = {cliff.to_bytes: "cliff" for cliff in bench.cliffs}
    opening = [
        f"{TOOL}: all-reduce of {counted(table.ranks or 0, 'rank')} on {table.device}",
        bench.measured.method,
        *(f"{name}={value}" for name, value in bench.measured.tuning.items()),
    ]
    rows = []
    for size, latency_us in sorted(table.latency_us.items()):
        mark = ", ".join(filter(None, (marks.get(size), cliffs.get(size))))
        spread = "{:.1f} to {:.1f}".format(*bench.measured.quartiles_us[size])
        rows.append((f"{size} B", f"{latency_us:.2f} us", spread, f"<- {mark}" if mark else ""))
    sections = [
        Section(blocks=list(map(Paragraph, opening))),
        Section(blocks=[Table(rows, COLUMNS, Overflow.RUNS_ON)]),
        Section(blocks=list(map(Paragraph, conclusions(bench)))),
    ]
    return text.render(Document(sections))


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
            {"bytes": size, "latency_us": latency_us, "quartiles_us": quartiles_us[size]}
            for size, latency_us in sorted(table.latency_us.items())
        ],
    }
