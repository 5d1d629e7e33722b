"""The interconnect's tab: who waits for whom, what a message costs, and the links themselves."""

from __future__ import annotations

from rich.text import Text

from specprof.analysis.measure.machine.hardware import GpuLoad, Hardware
from specprof.analysis.measure.parallel.link_use import LinkUse
from specprof.analysis.report import Report
from specprof.analysis.series.dashboard_data import DashboardData
from specprof.explain.captions import by_rank_captions
from specprof.explain.explanation import explain
from specprof.explain.links import named_pairs, named_pcie
from specprof.explain.names import gpu_name
from specprof.explain.reasons import counted
from specprof.explain.sources import traced_or_profiled
from specprof.model.figure import Absent, Figure, Known
from specprof.model.gpus import Card, Pair
from specprof.reports.document import Document
from specprof.tui.drawing import charts, marks
from specprof.tui.drawing.area import Area, Lines, paragraphs, table, wrapped
from specprof.tui.drawing.charts import Bar
from specprof.tui.tabs.tab import Tab

NO_NVML = (
    "`specprof attach --pid` reads them on a machine with NVIDIA GPUs, and --link FILE takes the "
    "output of `nvidia-smi topo -m`"
)


class InterconnectTab(Tab):
    title = "Interconnect"

    def draw(self, data: DashboardData, document: Document, area: Area) -> Lines:
        report, use, width = data.report, data.report.ranks.link_use, area.inner_width
        if report.facts.ranks == 1 and not use.by_size:
            lines = area.box("collectives", [Text("The server has one rank, so it makes none.")])
        else:
            lines = area.box(_title(report, use), _by_rank(report, use, area))
            lines += area.box("latency by message size", _by_size(report, use, width))
        lines += area.labelled_box("nodes", document["ranks"].rows("nodes"))
        lines += area.labelled_box("replicas", document["replicas"].rows())
        lines += area.labelled_box("from --link", document["link"].rows())
        return lines + _hardware(report, area)


def _title(report: Report, use: LinkUse) -> str:
    kind = traced_or_profiled(report) if use.is_profiled else "decode"
    steps = counted(use.steps, f"{kind} step")
    over = "in all of the traces" if use.is_total else f"in ms a step, over the last {steps}"
    title = "transfer and wait by rank"
    return title if isinstance(use.by_rank, Absent) else f"{title}, {over}"


def _by_rank(report: Report, use: LinkUse, area: Area) -> Lines:
    width = area.inner_width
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
        line.append(Text.assemble(" ", charts.stacked_bar(shares, room, area.has_colour, {})))
    head.append(Text.assemble(" ", marks.legend(["transfer", "rank_wait"], area.has_colour)))
    captions = by_rank_captions(report, use.by_rank[0].wait_ms)
    return [head, *lines, *marks.captions(captions, width)]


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


def _hardware(report: Report, area: Area) -> Lines:
    hardware = report.hardware
    width = area.inner_width
    if hardware is None or not hardware.gpus:
        reason = (hardware and hardware.problem) or NO_NVML
        return area.box("PCIe link and topology", marks.how_to_get("", reason, width))
    rows: list[list[Text | str]] = [["", "under load", "maximum", "sent", "received", "replays"]]
    rows += [_gpu(card, load, area) for card, load in hardware.gpus]
    faults = [Text(f"! {each.evidence}", "bold") for each in explain(report).hardware_findings]
    faults += [marks.absent(hardware.problem)] if hardware.problem else []
    return [
        *area.box("PCIe link", table(rows) + paragraphs(faults, width)),
        *area.box("topology", _topology(hardware, width)),
    ]


def _gpu(card: Card, load: GpuLoad, area: Area) -> list[Text | str]:
    cells: list[Text | str] = [f"{gpu_name(card)}, lost" if card.is_lost else gpu_name(card)]
    for link in ((load.generation, load.width), (card.max_generation, card.max_width)):
        cells.append(named_pcie(*link) if any(link) else marks.absent())
    counts = [(load.tx_mb_per_s, " MB/s"), (load.rx_mb_per_s, " MB/s"), (load.replays, "")]
    cells += [marks.absent("-") if n is None else f"{n:,.0f}{unit}" for n, unit in counts]
    return [*cells, card.name] if area.is_roomy else cells


def _topology(hardware: Hardware, width: int) -> Lines:
    if not hardware.pairs:
        return []
    paths = {frozenset(pair.gpus): _path(pair) for pair in hardware.pairs}
    gpus = [card.index for card, _ in hardware.gpus]
    rows = [[f"GPU {a}", *(paths.get(frozenset((a, b)), "·") for b in gpus)] for a in gpus]
    legend = "; ".join(named_pairs(hardware.pairs))
    if any(pair.has_p2p is False and not pair.has_nvlink for pair in hardware.pairs):
        legend += ". * is P2P off"
    return table([["", *map(str, gpus)], *rows]) + wrapped(Text(legend), width)


def _path(pair: Pair) -> str:
    mark = "*" if pair.has_p2p is False else ""
    return "NVLink" if pair.has_nvlink else f"{pair.path or '?'}{mark}"
