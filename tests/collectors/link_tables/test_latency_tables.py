"""Reading latency tables, and estimating all-reduce time from them."""

import gzip
import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import specprof
from specprof.analysis.link.latency import describe_origin, estimate_collectives
from specprof.analysis.link.linkbench import LinkBench, step_shape
from specprof.collectors.engines.registry import with_traits
from specprof.collectors.link_tables import reading as link_table
from specprof.collectors.link_tables.reading import read_link
from specprof.errors import SpecprofError
from specprof.explain.reasons import explained
from specprof.model.facts import Facts
from specprof.model.link import LinkMeasurement, LinkTable
from specprof.reports.linkbench import as_json, as_text
from tests.support.link_tables import LATENCIES, nccl
from tests.support.packing import PACKERS
from tests.support.recordings import Step, write_recording
from tests.support.shared_data import PASTED, needs_shared_data

MODEL = {"layers": 30, "hidden_size": 3072, "activation_bytes": 2}
FACTS = Facts(ranks=4, device="cuda", settings=MODEL)


def bench_of(latency_us):
    table = LinkTable(latency_us, "linkbench", 4, "cuda")
    quartiles_us = {size: (us * 0.9, us * 1.1) for size, us in latency_us.items()}
    return LinkBench(LinkMeasurement(table, quartiles_us, "made up", {}), step_shape({}))


def each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines()).encode()


BENCH = bench_of(LATENCIES)
FORMATS = {
    "nccl-tests": nccl(),
    "text": as_text(BENCH),
    "json": json.dumps(as_json(BENCH), indent=2),
    "one-line json": json.dumps(as_json(BENCH), sort_keys=True),
}
SAVINGS = {
    "plain": str.encode,
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without bom": lambda text: text.encode("utf-16-be"),
    "xz": lambda text: PACKERS["xz"](text.encode()),
    "zstd": lambda text: PACKERS["zst"](text.encode("utf-16")),
    "bz2": lambda text: PACKERS["bz2"](text.encode()),
    "gzip": lambda text: gzip.compress(text.encode()),
    "fenced in prose": lambda text: f"Voilà {{this}}:\n```\n{text}\n```\nWhy?".encode("cp1252"),
    "quoted": each_line(lambda line: f"> {line}"),
    "log prefix": each_line(lambda line: f"bench-1  | 2026-01-02T03:04:05.678Z {line}"),
    "mpi tags": each_line(lambda line: f"[1,0]<stdout>:{line}"),
    "colours": each_line(lambda line: f"\x1b[1;32m{line}\x1b[0m"),
    "no-break spaces": lambda text: text.replace("  ", "\xa0 ").encode(),
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(content):
        file = tmp_path / "link.txt"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_link(file)

    return write_and_read


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_is_read_however_it_was_saved(read, kind, saving):
    table = read(SAVINGS[saving](FORMATS[kind]))
    assert (table.latency_us, table.ranks, table.device) == (LATENCIES, 4, "cuda")
    assert table.earlier == ()


@pytest.mark.parametrize("kind", ["nccl-tests", "text"])
def test_a_markdown_table_is_read(read, kind):
    as_cells = each_line(lambda line: f"| {' | '.join(line.split())} |")
    assert read(as_cells(FORMATS[kind].replace("60.25", "**60.25**"))).latency_us == LATENCIES


@pytest.mark.parametrize("kind", ["nccl-tests", "text", "one-line json"])
@pytest.mark.lengthy
def test_a_file_cut_anywhere_never_gives_a_wrong_latency(read, kind):
    text, lengths = FORMATS[kind], set()
    for end in range(len(text), 0, -7 if "json" in kind else -2):
        try:
            rows = read(text[:end]).latency_us.items()
        except SpecprofError:
            continue
        assert rows <= LATENCIES.items()
        lengths.add(len(rows))
    assert lengths == ({4} if "json" in kind else {1, 2, 3, 4})


@pytest.mark.parametrize("listed", [0, 2, 8])
def test_the_bandwidths_tell_the_ranks_where_their_list_was_trimmed(read, listed):
    assert read(nccl(ranks=8, listed=listed)).ranks == 8


def test_of_several_tables_the_last_with_the_servers_ranks_is_used(read):
    table = read(nccl(4, scale=3) + nccl(4) + nccl(8, scale=2) + nccl(4, redop="none"))
    assert table.ranks == 8
    assert table.for_ranks(4).latency_us == LATENCIES
    origin = explained(describe_origin(table, FACTS))
    assert origin == "an nccl-tests table of 4 ranks (the last that fits, of 3)"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (nccl(share=4, redop="none"), "another collective"),
        (nccl(share=4), "another collective"),
        (nccl(root=0), "another collective"),
        (nccl(factor=1), "another collective"),
        ("$ ./build/sendrecv_perf -g 2\n" + nccl(2), "from sendrecv_perf"),
        (nccl().replace(" time ", " cputime "), "launch times"),
        (FORMATS["json"][:-40], "cut short"),
        (FORMATS["json"].replace("1250.0", "NaN"), "was changed"),
        (gzip.compress(nccl().encode())[:-30], "cut short or damaged"),
        ("", "no complete row"),
    ],
    ids=range(10),
)
def test_a_file_without_all_reduce_latencies_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(SpecprofError, match=cause):
        read(content)


def test_size_is_limited_also_after_unpacking(read, monkeypatch, tmp_path):
    monkeypatch.setattr(link_table, "MOST_BYTES", 2000)
    for content in (b" " * 2001, gzip.compress(b" " * 2001)):
        with pytest.raises(SpecprofError, match="too much"):
            read(content)
    with pytest.raises(SpecprofError, match="cannot read"):
        read_link(tmp_path)


@needs_shared_data
def test_tables_that_people_posted_give_their_values():
    entries = json.loads((PASTED / "index.json").read_text())
    expected = {e["file"]: e["expected"] for e in entries if e["file"].startswith("nccl_")}
    assert len(expected) >= 6
    for name, values in expected.items():
        if values in ({"is_allreduce": False}, {"rows": 0}):
            cause = "no complete row" if "rows" in values else "not all-reduce"
            with pytest.raises(SpecprofError, match=cause):
                read_link(PASTED / name)
            continue
        table = read_link(PASTED / name)
        found = {f"us_at_{size}": us for size, us in table.latency_us.items()}
        assert (
            values.items() <= {"ranks": table.ranks, "transport": table.transport, **found}.items()
        )


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("link") / "run.specprof"
    return specprof.load(write_recording(path, [Step(drafted=3), Step(drafted=1)]))


def test_the_estimate_is_calls_times_the_latency_at_each_steps_size(recording):
    sums = estimate_collectives(BENCH.measured.table, FACTS, recording.steps)
    assert sums.dtypes.to_dict() == recording.collective_sums.dtypes.to_dict()
    assert sums.to_dict("list") == {
        "step": [0, 1],
        "op": ["all_reduce"] * 2,
        "phase": ["verify"] * 2,
        "bytes": [24576, 12288],
        "calls": [61, 61],
        "total_ns": [61 * 41_375, 61 * 21_250],
        "transfer_ns": [61 * 41_375, 61 * 21_250],
        "ranks_missing": [0, 0],
    }


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"settings": {"layers": 30, "hidden_size": "wide"}}, "add --model"),
        ({"ranks": 8}, "of 4 ranks and the server has 8"),
        ({"ranks": 1}, "one rank"),
        ({"device": "cpu"}, "measured on cuda"),
        ({"settings": MODEL | {"tp_size": 2, "pp_size": 2}}, "tensor parallelism only"),
        ({"settings": MODEL | {"hidden_size": 1024}}, "4,096 to 8,192 bytes, and the table covers"),
        ({"settings": MODEL | {"hidden_size": 2**20}}, "the table covers 8,192 to 4,194,304"),
    ],
)
def test_a_table_that_does_not_fit_gives_the_reason(recording, changes, reason):
    facts = with_traits(replace(FACTS, **changes))
    assert reason in explained(estimate_collectives(BENCH.measured.table, facts, recording.steps))


@settings(max_examples=30)
@given(st.dictionaries(st.integers(1, 2**28), st.integers(1, 10**8), max_size=8))
def test_whatever_linkbench_prints_reads_back(tmp_path_factory, hundredths):
    latency_us = LATENCIES | {size: value / 100 for size, value in hundredths.items()}
    bench = bench_of(latency_us)
    file = tmp_path_factory.getbasetemp() / "printed.txt"
    for text in (as_text(bench), json.dumps(as_json(bench), indent=2)):
        file.write_text(text)
        assert read_link(file) == bench.measured.table
