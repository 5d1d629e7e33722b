"""`--link` with `nvidia-smi topo -m`, and both kinds of table as people paste them."""

import csv
import io
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specprof import SpecprofError
from specprof.collectors.link_tables.reading import read_link
from tests.support.logs import DAMAGE, output_of, report, vllm_run

TOPOLOGY = (
    "\t\x1b[4mGPU0\tGPU1\tGPU2\tGPU3\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\n"
    "GPU0\t X \tNV12\tSYS\tSYS\tPIX\t0-15,32-47\t0\t\tN/A\n"
    "GPU1\tNV12\t X \tSYS\tSYS\tPIX\t0-15,32-47\t0\t\tN/A\n"
    "GPU2\tSYS\tSYS\t X \tPHB\tSYS\t16-31,48-63\t1\t\tN/A\n"
    "GPU3\tSYS\tSYS\tPHB\t X \tSYS\t16-31,48-63\t1\t\tN/A\n"
    "NIC0\tPIX\tPIX\tSYS\tSYS\t X \n\nLegend:\n\n  X    = Self\n  SYS  = Across sockets\n"
)
LINKS = {(0, 1): "NV12", (2, 3): "PHB"} | {(a, b): "SYS" for a in (0, 1) for b in (2, 3)}
NCCL = "#  Rank  0 Group  0 Pid 7 on box device  0\n#  Rank  1 Group  0 Pid 7 on box device  1\n"
NCCL += "".join(
    f"{size:12} {size // 4:13}     float     sum      -1 {us:8.2f} {size / us / 1000:7.2f} "
    f"{size / us / 1000:7.2f}      0 {us:8.2f} {size / us / 1000:7.2f}    1.00      0\n"
    for size, us in ((1024, 12.34), (16384, 15.67), (262144, 41.05))
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def save(content, name="link.txt"):
        path = tmp_path_factory.getbasetemp() / name
        path.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize("damage", DAMAGE)
def test_both_tables_are_read_however_they_were_pasted(saved, damage):
    table = read_link(saved(DAMAGE[damage](TOPOLOGY + NCCL)))
    (topology,) = table.topologies
    assert (topology.gpus, topology.links, topology.numa_nodes) == (4, LINKS, 2)
    assert (table.latency_us, table.ranks) == ({1024: 12.34, 16384: 15.67, 262144: 41.05}, 2)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_matrix_from_a_spreadsheet_keeps_its_numa_nodes(saved, delimiter, quoting):
    text = TOPOLOGY.replace("Affinity", "AFFINITY").replace("\t0\t", "\t0.0\t")
    writer = csv.writer(sheet := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerows(line.split("\t") for line in text.splitlines())
    (topology,) = read_link(saved(sheet.getvalue())).topologies
    assert (topology.links, topology.numa_nodes) == (LINKS, 2)


def test_a_size_that_was_run_several_times_gives_its_median(saved):
    rows = (f"1024 256 float sum -1 {us} 0.05 0.05 0\n" for us in (20.0, 19.5, 21.5, 22.0, 18.0))
    assert read_link(saved("".join(rows))).latency_us == {1024: 20}


def test_a_matrix_cut_anywhere_gives_no_wrong_link(saved):
    for end in range(TOPOLOGY.index("SYS"), TOPOLOGY.index("Legend")):
        (topology,) = read_link(saved(TOPOLOGY[:end])).topologies
        assert topology.gpus == 4
        assert topology.links.items() <= LINKS.items()
        assert topology.is_whole == (topology.links == LINKS)


def test_the_report_shows_the_topology_and_estimates_no_latency_from_it(saved):
    files = ("--link", saved(TOPOLOGY), "--link", saved(NCCL, "nccl.txt"))
    alone, both = report(vllm_run(), *files[:2]), report(vllm_run(), *files)
    described = {"gpus": 4, "worst": "SYS", "nvlink": "partial", "numa_nodes": 2}
    assert alone["link"]["topologies"] == [described | {"is_whole": True, "is_used": True}]
    assert "crosses CPU sockets" in alone["verdict"]["findings"][-1]["evidence"]
    assert "a topology does not say" in alone["not_measured"]["transfer_estimate"]
    assert alone["budget_ms"]["transfer"] is None
    assert both["link"]["sizes"][0] == {"bytes": 1024, "latency_us": 12.34}
    assert both["link"]["topologies"] == alone["link"]["topologies"]
    printed = output_of("report", "-", "--full", *files, piped=vllm_run())
    assert "4 GPUs, NVLink between some" in printed


@given(st.lists(st.sampled_from([*(TOPOLOGY + NCCL).split(), "GPU999", "NV0", "\n"]), max_size=60))
def test_no_order_of_a_tables_words_gives_a_traceback(saved, words):
    with suppress(SpecprofError):
        for topology in read_link(saved(" ".join(words))).topologies:
            assert topology.worst in topology.links.values()
            assert all(a < b < topology.gpus for a, b in topology.links)
