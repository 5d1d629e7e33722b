"""The interconnect's tab: who waits for whom, what a message costs, and the links themselves."""

from __future__ import annotations

from rich.text import Text

from specprof.analysis.measure.hardware import Hardware, label
from specprof.analysis.measure.link_use import LinkUse
from specprof.analysis.report import Report
from specprof.analysis.series.dashboard_data import DashboardData
from specprof.model.gpus import Pair
from specprof.reports import link, rank_wording, wording
from specprof.reports.hardware import pair_lines, pcie
from specprof.tui.tabs.tab import Tab
from specprof.tui.widgets import charts, marks
from specprof.tui.widgets.charts import Bar
from specprof.tui.widgets.page import Lines, Page, paragraphs, table, wrapped

NO_NVML = (
    "`specprof attach --pid` reads them on a machine with NVIDIA GPUs, and --link FILE takes the "
    "output of `nvidia-smi topo -m`"
)
NEEDS_CALLS = "it needs single collectives: `specprof attach --pid`, with --kernels 20 on a GPU"


class Interconnect(Tab):
    title = "Interconnect"

    def draw(self, data: DashboardData, page: Page) -> Lines:
        report, use, width = data.report, data.link_use, page.inner_width
        if report.facts.ranks == 1 and not use.by_size:
            lines = page.box("collectives", [Text("The server has one rank, so it makes none.")])
        else:
            lines = page.box(_title(report, use), _by_rank(report, use, page))
            lines += page.box("latency by message size", _by_size(data, width))
        for title, rows in (
            ("nodes", rank_wording.node_rows(report.facts)),
            ("replicas", rank_wording.replica_rows(report)),
        ):
            texts = (Text.assemble((f"{name}: ", "bold"), text) for name, text in rows)
            lines += page.box(title, paragraphs(texts, width))
        given = (Text.assemble((f"{name}: ", "bold"), text) for name, text in link.rows(report))
        lines += page.box("from --link", paragraphs(given, width))
        return lines + _hardware(report.hardware, page)


def _title(report: Report, use: LinkUse) -> str:
    kind = rank_wording.profiled(report) if use.is_profiled else "decode"
    steps = wording.counted(use.steps, f"{kind} step")
    over = "in all of the traces" if use.is_total else f"in ms a step, over the last {steps}"
    return f"transfer and wait by rank, {over}" if use.by_rank else "transfer and wait by rank"


def _why_absent(report: Report) -> str:
    gaps = report.not_measured
    return NEEDS_CALLS if report.facts.has_windows else gaps.get("collectives", NEEDS_CALLS)


def _lacks_ranks(report: Report) -> bool:
    return report.budget is not None and report.budget.ranks_are_missing


def _wait_mark(report: Report, use: LinkUse) -> str:
    """Tracing can add to the wait, and a rank that was not seen hides some."""
    if _lacks_ranks(report):
        return "~" if use.is_profiled else "≥"
    return "≤" * use.wait_is_upper_bound


def _by_rank(report: Report, use: LinkUse, page: Page) -> Lines:
    width = page.inner_width
    if not use.by_rank:
        return marks.how_to_get("", _why_absent(report), width)
    at_most = "≤" * use.transfer_is_upper_bound
    rows = [
        [
            " on ".join(filter(None, [f"rank {each.rank}", report.facts.node_of(each.rank)])),
            at_most + wording.milliseconds(each.transfer_ms),
            _wait_mark(report, use) + wording.milliseconds(each.wait_ms)
            if use.has_wait
            else marks.absent(),
        ]
        for each in use.by_rank
    ]
    head, *lines = table([["", "transfer", "wait"], *rows])
    longest_ms = max(each.transfer_ms + each.wait_ms for each in use.by_rank) or 1
    for line, each in zip(lines, use.by_rank, strict=True):
        shares = {"transfer": each.transfer_ms / longest_ms, "rank_wait": each.wait_ms / longest_ms}
        room = max(width - line.cell_len - 1, 0)
        line.append(Text.assemble(" ", charts.stacked_bar(shares, room, page.has_colour, {})))
    head.append(Text.assemble(" ", marks.legend(["transfer", "rank_wait"], page.has_colour)))
    notes = []
    for late in report.ranks.waited_for:
        arrive = "they arrive" if len(late.ranks) > 1 else "it arrives"
        notes.append(Text(f"The others wait for {late.name}: {arrive} last.", "bold"))
    if report.budget and report.budget.waits_for_replicas:
        notes.append(marks.absent("Transfer includes waiting for other replicas."))
    elif not use.has_wait or _lacks_ranks(report):
        notes.append(marks.absent("Telling transfer from waiting takes every rank."))
    elif use.wait_is_upper_bound:
        notes.append(Text("Tracing may itself skew the ranks, so the wait is an upper bound."))
    if report.suspected_collectives:
        notes.append(Text("This leaves out kernels that may be collectives; tab 6 names them."))
    return [head, *lines, *paragraphs(notes, width)]


def _by_size(data: DashboardData, width: int) -> Lines:
    report, use, is_derived = data.report, data.link_use, data.sizes_are_estimates
    if not use.by_size:
        by_table = "; --link FILE estimates it from linkbench" * (report.facts.source is None)
        return marks.how_to_get("", f"see above{by_table}", width)
    calls = "calls" if use.is_total else "a step"
    rows = [Bar(["", "size", calls, "transfer", "wait", "good link"], None, "")]
    for each in use.by_size:
        transfer = marks.number(each.transfer_us, ",.0f", use.is_estimate, " µs")
        wait = f"{_wait_mark(report, use)}{each.wait_us:,.0f} µs"
        cells: list[Text | str] = [
            each.op.replace("_", "-"),
            marks.absent("unknown") if each.bytes is None else "~" * is_derived + _size(each.bytes),
            marks.number(each.calls, ",.0f" if use.is_total else ",.1f", use.is_estimate),
            Text.assemble("≤" * use.transfer_is_upper_bound, transfer, style="bold"),
            wait if use.has_wait else marks.absent("-"),
            marks.absent("-")
            if each.good_us is None
            else marks.estimate(f"{each.good_us:,.0f} µs"),
        ]
        rows.append(Bar(cells, each.transfer_us, marks.COLOURS["transfer"], use.is_estimate))
    origin = report.budget.estimated_from if report.budget and use.is_estimate else None
    notes = marks.estimated_from("transfer", origin, width) if origin else []
    notes += marks.estimated_from("size", "the model's shape", width) * is_derived
    return charts.bars(rows, width) + notes


def _size(size_bytes: float) -> str:
    for unit, unit_bytes in (("MiB", 2**20), ("KiB", 2**10)):
        if size_bytes >= unit_bytes:
            return f"{size_bytes / unit_bytes:,.1f} {unit}"
    return f"{size_bytes:.0f} B"


def _hardware(hardware: Hardware | None, page: Page) -> Lines:
    width = page.inner_width
    if hardware is None or not hardware.gpus:
        reason = (hardware and hardware.problem) or NO_NVML
        return page.box("PCIe link and topology", marks.how_to_get("", reason, width))
    rows: list[list[Text | str]] = [["", "under load", "maximum", "sent", "received", "replays"]]
    for card, load in hardware.gpus:
        counts = [(load.tx_mb_per_s, " MB/s"), (load.rx_mb_per_s, " MB/s"), (load.replays, "")]
        rows.append(
            [
                label(card) + ", lost" * card.is_lost,
                *(
                    marks.absent() if text == wording.NOT_MEASURED else text
                    for text in (
                        pcie(load.generation, load.width),
                        pcie(card.max_generation, card.max_width),
                    )
                ),
                *(
                    marks.absent("-") if value is None else f"{value:,.0f}{unit}"
                    for value, unit in counts
                ),
                *[card.name] * page.is_roomy,
            ]
        )
    faults = [Text(f"! {finding.evidence}", "bold") for finding in hardware.findings]
    faults += [marks.absent(hardware.problem)] if hardware.problem else []
    return [
        *page.box("PCIe link", table(rows) + paragraphs(faults, width)),
        *page.box("topology", _topology(hardware, width)),
    ]


def _topology(hardware: Hardware, width: int) -> Lines:
    if not hardware.pairs:
        return []
    paths = {frozenset(pair.gpus): _path(pair) for pair in hardware.pairs}
    gpus = [card.index for card, _ in hardware.gpus]
    rows = [[f"GPU {a}", *(paths.get(frozenset((a, b)), "·") for b in gpus)] for a in gpus]
    legend = "; ".join(pair_lines(hardware.pairs))
    if any(path.endswith("*") for path in paths.values()):
        legend += ". * is P2P off"
    return table([["", *map(str, gpus)], *rows]) + wrapped(Text(legend), width)


def _path(pair: Pair) -> str:
    return "NVLink" if pair.has_nvlink else (pair.path or "?") + "*" * (pair.has_p2p is False)
