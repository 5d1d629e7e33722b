"""The interconnect's tab: who waits for whom, what a message costs, and the links themselves."""

from __future__ import annotations

from rich.text import Text

from specprof.analysis.measure.hardware import Hardware
from specprof.analysis.measure.link_use import LinkUse
from specprof.analysis.report import Report
from specprof.analysis.series.dashboard_data import DashboardData
from specprof.explain.explanation import explain
from specprof.explain.figures import NOT_MEASURED
from specprof.explain.names import gpu_name, named_late_ranks
from specprof.explain.reasons import counted
from specprof.model.figure import Absent, Figure, Known
from specprof.model.gpus import Pair
from specprof.reports import link, rank_wording
from specprof.reports.hardware import pair_lines, pcie
from specprof.tui.tabs.tab import Tab
from specprof.tui.widgets import charts, marks
from specprof.tui.widgets.charts import Bar
from specprof.tui.widgets.page import Lines, Page, paragraphs, table, wrapped

NO_NVML = (
    "`specprof attach --pid` reads them on a machine with NVIDIA GPUs, and --link FILE takes the "
    "output of `nvidia-smi topo -m`"
)


class Interconnect(Tab):
    title = "Interconnect"

    def draw(self, data: DashboardData, page: Page) -> Lines:
        report, use, width = data.report, data.report.ranks.link_use, page.inner_width
        if report.facts.ranks == 1 and not use.by_size:
            lines = page.box("collectives", [Text("The server has one rank, so it makes none.")])
        else:
            lines = page.box(_title(report, use), _by_rank(report, use, page))
            lines += page.box("latency by message size", _by_size(report, use, width))
        for title, rows in (
            ("nodes", rank_wording.node_rows(report.facts)),
            ("replicas", rank_wording.replica_rows(report)),
        ):
            texts = (Text.assemble((f"{name}: ", "bold"), text) for name, text in rows)
            lines += page.box(title, paragraphs(texts, width))
        given = (Text.assemble((f"{name}: ", "bold"), text) for name, text in link.rows(report))
        lines += page.box("from --link", paragraphs(given, width))
        return lines + _hardware(report, page)


def _title(report: Report, use: LinkUse) -> str:
    kind = rank_wording.profiled(report) if use.is_profiled else "decode"
    steps = counted(use.steps, f"{kind} step")
    over = "in all of the traces" if use.is_total else f"in ms a step, over the last {steps}"
    title = "transfer and wait by rank"
    return title if isinstance(use.by_rank, Absent) else f"{title}, {over}"


def _by_rank(report: Report, use: LinkUse, page: Page) -> Lines:
    width, budget = page.inner_width, report.budget
    if isinstance(use.by_rank, Absent):
        return marks.how_to_get("", use.by_rank.reason, width)
    rows: list[list[Text | str]] = [
        [
            " on ".join(filter(None, [f"rank {each.rank}", report.facts.node_of(each.rank)])),
            marks.milliseconds(each.transfer_ms),
            marks.milliseconds(each.wait_ms),
        ]
        for each in use.by_rank
    ]
    head, *lines = table([["", "transfer", "wait"], *rows])
    times_ms = [(each.transfer_ms.value, each.wait_ms.value or 0) for each in use.by_rank]
    longest_ms = max(map(sum, times_ms)) or 1
    for line, (transfer_ms, wait_ms) in zip(lines, times_ms, strict=True):
        shares = {"transfer": transfer_ms / longest_ms, "rank_wait": wait_ms / longest_ms}
        room = max(width - line.cell_len - 1, 0)
        line.append(Text.assemble(" ", charts.stacked_bar(shares, room, page.has_colour, {})))
    head.append(Text.assemble(" ", marks.legend(["transfer", "rank_wait"], page.has_colour)))
    notes = []
    for late in report.ranks.waited_for:
        arrive = "they arrive" if len(late.ranks) > 1 else "it arrives"
        ranks = named_late_ranks(late)
        notes.append(Text(f"The others wait for {ranks}: {arrive} last.", "bold"))
    if budget.waits_for_replicas:
        notes.append(marks.absent("Transfer includes waiting for other replicas."))
    elif isinstance(use.by_rank[0].wait_ms, Absent) or budget.ranks_are_missing:
        notes.append(marks.absent("Telling transfer from waiting takes every rank."))
    elif use.tracing_may_add_wait:
        notes.append(Text("Tracing may itself skew the ranks, so the wait is an upper bound."))
    if report.suspected_collectives:
        notes.append(Text("This leaves out kernels that may be collectives; tab 6 names them."))
    return [head, *lines, *paragraphs(notes, width)]


def _by_size(report: Report, use: LinkUse, width: int) -> Lines:
    if not use.by_size:
        by_table = "; --link FILE estimates it from linkbench" if report.source.has_probe else ""
        return marks.how_to_get("", f"see above{by_table}", width)
    calls = "calls" if use.is_total else "a step"
    rows = [Bar(["", "size", calls, "transfer", "wait", "good link"], None, "")]
    for each in use.by_size:
        cells: list[Text | str] = [
            each.op.replace("_", "-"),
            _size(each.bytes),
            marks.number(each.calls, ",.0f" if use.is_total else ",.1f"),
            marks.bold(marks.number(each.transfer_us, ",.0f", " µs")),
            *(
                marks.number(us, ",.0f", " µs") if isinstance(us, Known) else marks.absent("-")
                for us in (each.wait_us, each.good_us)
            ),
        ]
        rows.append(Bar(cells, each.transfer_us, marks.COLOURS["transfer"]))
    origins = {"transfer": use.by_size[0].transfer_us.estimated_from}
    origins["size"] = next(filter(None, (each.bytes.estimated_from for each in use.by_size)), None)
    notes = (marks.estimated_from(name, why, width) for name, why in origins.items() if why)
    return charts.bars(rows, width) + [line for note in notes for line in note]


def _size(size: Figure) -> Text:
    if isinstance(size, Absent):
        return marks.absent("unknown")
    for unit, unit_bytes in ((" MiB", 2**20), (" KiB", 2**10)):
        if size.value >= unit_bytes:
            return marks.number(size / unit_bytes, ",.1f", unit)
    return marks.number(size, ".0f", " B")


def _hardware(report: Report, page: Page) -> Lines:
    hardware = report.hardware
    width = page.inner_width
    if hardware is None or not hardware.gpus:
        reason = (hardware and hardware.problem) or NO_NVML
        return page.box("PCIe link and topology", marks.how_to_get("", reason, width))
    rows: list[list[Text | str]] = [["", "under load", "maximum", "sent", "received", "replays"]]
    for card, load in hardware.gpus:
        counts = [(load.tx_mb_per_s, " MB/s"), (load.rx_mb_per_s, " MB/s"), (load.replays, "")]
        rows.append(
            [
                gpu_name(card) + ", lost" * card.is_lost,
                *(
                    marks.absent() if text == NOT_MEASURED else text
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
    faults = [
        Text(f"! {finding.evidence}", "bold") for finding in explain(report).hardware_findings
    ]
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
