"""`specprof merge`, and what one node's own recording says."""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import specprof
from specprof.analysis.report import analyse
from specprof.collectors.assembly.assembler import Replicas
from specprof.collectors.attach.local import LocalCollector
from specprof.collectors.channel.messages import REQUEST, Counts
from specprof.collectors.discovery.servers import find_server
from specprof.collectors.inject.payload import Adapter, adapter_source
from specprof.collectors.merging.alignment import StepMarks, align
from specprof.errors import SpecprofError
from specprof.explain.explanation import explain
from specprof.explain.names import named_late_ranks
from specprof.model.figure import Bound
from specprof.model.state import State
from specprof.recording.writer import Writer
from specprof.records import ABSENT
from specprof.reports.json_report import as_json
from specprof.samples.traffic import send
from tests.support import cli
from tests.support.figures import values
from tests.support.gpu_recordings import BURST
from tests.support.machine import needs_injector
from tests.support.merging import A, B, gpu_part, merged
from tests.support.nodes import TOY, Part, S, run_of
from tests.support.paths import FIXTURES
from tests.support.recordings import MS, Step
from tests.support.reports import full_text

pytestmark = pytest.mark.lengthy
FIGURES = ("steps", "counts", "step_ms", "budget_ms", "phase_ms", "collectives", "tokens_per_s")


def merged_parts(folder, events, *parts, facts=TOY):
    return merged(*(part.write(folder, events, facts) for part in parts))


def whole(folder, events, facts=TOY, **options):
    return specprof.load(
        Part("whole", [*range(facts.ranks)], **options).write(folder, events, facts)
    )


def figures(recording, names=FIGURES):
    report = as_json(analyse(recording))
    return {name: report[name] for name in names}


@pytest.mark.process
@needs_injector
def test_a_real_servers_ranks_5_s_apart_give_the_single_recordings_budget(
    planted, tmp_path, monkeypatch
):
    """One process takes one probe, so the three recordings are made of the same probes' records."""
    records, take_in = [], Replicas.take_in

    def keep(replicas, link, record):
        records.append((link.rank, record))
        take_in(replicas, link, record)

    monkeypatch.setattr(Replicas, "take_in", keep)
    attachment = LocalCollector(
        find_server(planted.pids[0]), Adapter(adapter_source("transformers"))
    )
    with closing(Writer(tmp_path / "single.specprof")) as writer:
        try:
            cli.wait_until(lambda: attachment.poll() or attachment.state is State.RECORDING)
            for _ in range(4):
                send(planted.port, tokens=40, delays_ms={"rank1": 10})
        finally:
            writer.append(attachment.detach(), attachment.facts)

    paths = []
    for part in (A, B):
        own = [(None if isinstance(r, Counts) else k, r) for k, r in records if [k] == part.ranks]
        paths.append(part.write(tmp_path, [[record] for record in own], attachment.facts))
    single, recording = specprof.load(tmp_path / "single.specprof"), merged(*paths)
    assert figures(recording) == figures(single)
    assert figures(single)["budget_ms"]["rank_wait"] > 3
    assert recording.facts.nodes[1].clock_offset_ns == pytest.approx(5 * S, abs=5 * MS)


@pytest.mark.parametrize("has_scheduler", [True, False], ids=["every rank counts", "workers apart"])
def test_it_gives_the_single_recording(tmp_path, has_scheduler):
    events = run_of()
    recording = merged_parts(tmp_path, events, replace(B, has_scheduler=has_scheduler), A)
    single = whole(tmp_path, events)
    assert figures(recording) == figures(single)
    for name in ("steps", "requests", "rank_steps", "spans", "step_times", "collective_sums"):
        pd.testing.assert_frame_equal(getattr(recording, name), getattr(single, name))
    assert [(n.name, n.ranks, n.clock_offset_ns) for n in recording.facts.nodes] == [
        ("a", [0], 0),
        ("b", [1], 5 * S),
    ]
    assert (recording.facts.notices, recording.facts.absent) == ([], {})


def test_the_scheduler_may_have_a_node_to_itself(tmp_path):
    events, facts = run_of(ranks=4), replace(TOY, ranks=4)
    workers = [Part(f"w{n}", [n, n + 1], n * S, has_scheduler=False) for n in (0, 2)]
    recording = merged_parts(tmp_path, events, *workers, Part("head", [], -9 * S), facts=facts)
    assert figures(recording) == figures(whole(tmp_path, events, facts))


@pytest.mark.parametrize(
    ("parts", "of_ranks_ns", "expected_ns"),
    [
        ([A, B], (600, 1000), 1000),
        ([A, replace(B, has_scheduler=False)], (600, 1000), 1000),
        ([Part("head", []), Part("w", [0, 1, 2], S), Part("x", [3])], (6, 6, 6, 10), 407),
        ([Part("head", []), Part("w", [0], S), Part("x", [1])], (6, ABSENT), None),
    ],
    ids=["every rank counts", "workers apart", "scheduler alone", "a node without it"],
)
def test_the_probes_time_is_carried_over(tmp_path, parts, of_ranks_ns, expected_ns):
    step, ranks = Step(scheduler_probe_ns=400, rank_probe_ns=of_ranks_ns), len(of_ranks_ns)
    if not parts[0].ranks:
        parts = [parts[0], *(replace(part, has_scheduler=False) for part in parts[1:])]
    events, facts = run_of(ranks=ranks, step=step), replace(TOY, ranks=ranks)
    times = merged_parts(tmp_path, events, *parts, facts=facts).step_times
    assert times["probe_ns"].tolist() == [expected_ns or pd.NA] * len(events)


@pytest.mark.slow
@settings(max_examples=15)
@given(
    st.tuples(*[st.integers(0, 40)] * 4),
    st.integers(-500 * S, 10**15),
    st.sampled_from([0, 1e-4]),
    st.sets(st.integers(45, 70), max_size=3),
    st.integers(0, 99),
)
def test_repeated_requests_match_whenever_each_node_starts_and_ends(
    cuts, ahead_ns, drift, lost, seed
):
    events = run_of(10, seed=seed)
    a = replace(A, steps=slice(cuts[0], 120 - cuts[1]))
    b = Part("b", [1], ahead_ns, drift, slice(cuts[2], 120 - cuts[3]), tuple(lost), False)
    with tempfile.TemporaryDirectory() as folder:
        recording = merged_parts(Path(folder), events, a, b)
    common = [n for n in range(max(cuts[::2]), 120 - max(cuts[1::2])) if n not in lost]
    assert recording.step_times["step"].tolist() == [n - cuts[0] for n in common]
    assert recording.step_times["step_ns"].tolist() == [events[n][1][1].period[1] for n in common]
    assert len(recording.steps) == 120 - cuts[0] - cuts[1]
    assert any("counted but not timed" in n for n in recording.facts.notices) == (
        len(common) < len(recording.steps)
    )


def test_drift_stalls_and_one_key_for_every_step():
    random = np.random.default_rng(0)
    at_ns = np.cumsum(random.integers(9 * MS, 11 * MS, 60_000) + (random.random(60_000) < 1e-3) * S)
    late_ns = random.integers(0, 200_000, len(at_ns)) + (random.random(len(at_ns)) < 0.01) * 8 * MS
    theirs_ns = (at_ns * (1 + 1e-4)).astype(np.int64) + late_ns + 5 * S
    keys, calls_ns = np.zeros_like(at_ns), np.full_like(at_ns, ABSENT)
    found = align(
        StepMarks(keys[:-500], at_ns[:-500], calls_ns[:-500]),
        StepMarks(keys[777:], theirs_ns[777:], calls_ns[777:]),
    )
    assert (found.lead == found.other + 777).all()
    assert len(found.lead) == len(at_ns) - 777 - 500


def test_clocks_that_drift_while_the_server_idles_cost_no_collective(tmp_path):
    events = run_of(idle_ms=3_600_000)
    recording = merged_parts(tmp_path, events, A, replace(B, drift=2e-5))
    assert figures(recording) == figures(whole(tmp_path, events))
    starts_ns = recording.rank_steps.groupby("step")["start_ns"]
    assert (starts_ns.max() - starts_ns.min()).max() < MS / 10


@pytest.mark.parametrize(("accepted", "steps"), [(None, 96), (0, 86)], ids=["alike", "otherwise"])
def test_a_longer_recording_gives_the_counts_only_if_it_counts_as_the_first_rank(
    tmp_path, accepted, steps
):
    events, theirs = run_of(), run_of()
    for (_, counts), *_ in theirs if accepted is not None else ():
        counts.requests[:, REQUEST["accepted"]] = accepted
    paths = replace(A, steps=slice(10, None)).write(tmp_path, events), B.write(tmp_path, theirs)
    assert merged(*paths).steps["accepted"].tolist() == [n % 4 for n in range(96 - steps, 96)]


def test_nodes_with_one_host_name_and_one_file_name_are_told_apart(tmp_path):
    paths = []
    for folder, part in {tmp_path / "x": A, tmp_path / "y": replace(B, name="a")}.items():
        folder.mkdir()
        paths.append(part.write(folder, run_of()))
    assert [node.name for node in merged(*paths).facts.nodes] == [f"a ({p})" for p in paths]


def test_steps_whose_single_collectives_were_dropped_are_not_timed(tmp_path):
    events = run_of()
    recording = merged_parts(tmp_path, events, A, replace(B, kept_collectives=400))
    first = int(recording.step_times["step"].min())
    assert 40 < first < 60
    timed = ("step_ms", "budget_ms")
    assert figures(recording, timed) == figures(whole(tmp_path, events[first:]), timed)
    assert len(recording.steps) == len(events)
    assert f"{first} of 96 steps are counted but not timed" in recording.facts.notices[0]


def test_results_keep_time_where_the_ranks_do_not(tmp_path):
    events = run_of(step=Step(measured=0))
    recording = merged_parts(tmp_path, events, A, replace(B, has_scheduler=False))
    pd.testing.assert_frame_equal(recording.step_times, whole(tmp_path, events).step_times)


def test_replicas_stay_apart_and_workers_find_their_own(tmp_path):
    runs = run_of(seed=1), run_of(seed=2, step=Step(verify_ms=19, wait_ms=4))
    paths = [
        part.write(tmp_path, events, replace(TOY, lost_steps=3))
        for number, events in enumerate(runs)
        for part in (
            Part(f"head{number}", [0], number * S, replica=number),
            Part(f"worker{number}", [1], 7 * S, has_scheduler=False),
        )
    ]
    report = analyse(merged(*paths))
    assert report.lost_steps == 6
    assert "tok/s over all replicas is an estimate" in report.facts.notices[0]
    by_replica = as_json(report)["by_replica"]
    assert [each["nodes"] for each in by_replica] == [["head0", "worker0"], ["head1", "worker1"]]
    for number, events in enumerate(runs):
        (tmp_path / str(number)).mkdir()
        alone = figures(whole(tmp_path / str(number), events), ("steps", "step_ms", "budget_ms"))
        assert {name: by_replica[number][name] for name in alone} == alone
    assert [(w.replica, named_late_ranks(w)) for w in report.ranks.waited_for] == [
        (0, "rank 1 on worker0"),
        (1, "rank 3 on worker1"),
    ]


def test_a_node_that_is_left_out_is_named_as_missing(tmp_path):
    recording = merged_parts(tmp_path, run_of(ranks=4), A, B, facts=replace(TOY, ranks=4))
    report = as_json(analyse(recording))
    assert (report["missing_ranks"], report["transfer_is_upper_bound"]) == ([2, 3], True)
    assert report["waited_for"] == []
    assert "lacks ranks 2-3, so transfer is an upper bound" in " ".join(report["notices"])


def test_a_node_without_the_scheduler_says_what_it_lacks(tmp_path):
    path = replace(B, has_scheduler=False).write(tmp_path, run_of())
    report = analyse(specprof.load(path))
    assert (report.steps, report.budget.step_ms.value, report.acceptance.accepted.value) == (
        96,
        None,
        None,
    )
    assert "specprof merge" in explain(report).summary
    assert "This recording lacks rank 0." in full_text(report)
    assert cli.run("export", path, "-o", tmp_path / "trace.json").returncode == 0


@pytest.mark.parametrize("second_burst", [BURST, range(40, 46)], ids=["together", "apart"])
def test_bursts_tell_transfer_from_waiting_only_where_all_nodes_took_them(tmp_path, second_burst):
    parts = {"a": BURST, "b": second_burst}
    paths = [
        gpu_part(tmp_path, Part(name, [2 * at, 2 * at + 1], 5 * S * at), burst)
        for at, (name, burst) in enumerate(parts.items())
    ]
    report = analyse(merged(*paths))
    single = analyse(specprof.load(gpu_part(tmp_path, Part("whole", [0, 1, 2, 3]), BURST)))
    assert (report.budget.parts_ms["transfer"].bound is Bound.AT_MOST) == (second_burst != BURST)
    if second_burst == BURST:
        assert values(report.budget.parts_ms) == pytest.approx(values(single.budget.parts_ms))
        assert report.budget.parts_ms["rank_wait"].value > 0
        assert report.kernels == single.kernels
    else:
        assert any("traced no step" in notice for notice in report.facts.notices)


def test_merged_bursts_still_lack_the_replicas_that_share_their_collectives(tmp_path):
    parts = [Part("a", [0, 1]), Part("b", [2, 3], 5 * S)]
    recording = merged(*(gpu_part(tmp_path, part, BURST, data_parallel_size=2) for part in parts))

    sums = recording.traced_sums[["transfer_ns", "ranks_missing"]].drop_duplicates()
    assert sums.to_numpy().tolist() == [[16 * MS, 4]]
    assert analyse(recording).budget.parts_ms["transfer"].bound is Bound.AT_MOST


def test_a_burst_whose_steps_a_size_cap_took_is_said_to_be_gone(tmp_path):
    paths = [gpu_part(tmp_path, Part(f"n{n}", [n, n + 1]), BURST) for n in (0, 2)]
    for path in paths:
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("REPLACE INTO facts VALUES ('trimmed_steps', '30')")
    assert "a size cap took them" in " ".join(full_text(analyse(merged(*paths))).split())


@pytest.mark.parametrize(
    ("part", "events", "facts", "message"),
    [
        (B, run_of(seed=1), TOY, "different runs: they do not share"),
        (replace(B, steps=slice(7)), run_of(), TOY, "different runs: they do not share 8 steps"),
        (B, run_of(), replace(TOY, version="2"), "different runs: their version is 1 and 2"),
        (replace(B, port_pairs=(8,)), run_of(), TOY, "different runs: their processes had no"),
        (replace(B, ranks=[0]), run_of(), TOY, "both have rank 0"),
        (replace(B, ranks=[0], has_scheduler=False), run_of(), TOY, "both have rank 0"),
        (Part("whole", [0, 1]), run_of(), TOY, "every rank of its server already"),
        (B, [], TOY, "has no step"),
        (B, run_of(), replace(TOY, source="url"), "no single steps"),
    ],
)
def test_what_does_not_belong_together_is_refused(tmp_path, part, events, facts, message):
    paths = [A.write(tmp_path, run_of()), part.write(tmp_path, events, facts)]
    with pytest.raises(SpecprofError, match=message):
        merged(*paths)
    assert sorted(tmp_path.iterdir()) == sorted(paths)


def test_the_command_changes_no_input_and_overwrites_nothing_unasked(tmp_path, path):
    a, b = (part.write(tmp_path, run_of()) for part in (A, B))
    before = a.read_bytes(), b.read_bytes()
    result = cli.run("merge", a, b, "-o", path)
    assert (result.returncode, result.stdout) == (0, "")
    assert "b: rank 1; clock +5.0000 s" in result.stderr
    output = path.read_bytes()

    log, copy = FIXTURES / "pastes/vllm_ngram.log", shutil.copy(a, tmp_path / "copy.specprof")
    for arguments, message in {
        (a, b, "-o", path): "exists",
        (a, b, "-o", a, "--force"): "one of the recordings",
        (a, a, "-o", path, "--force"): "named twice",
        (a, copy, "-o", path, "--force"): "both have rank 0",
        (a, log, "-o", path, "--force"): "merge takes nothing else",
        (a, "-o", path, "--force"): "two recordings or more",
        (a, path, "-o", tmp_path / "again"): "merged already",
    }.items():
        cli.assert_user_error(cli.run("merge", *arguments), message)
    assert (a.read_bytes(), b.read_bytes(), path.read_bytes()) == (*before, output)
    assert len(list(tmp_path.iterdir())) == 4

    assert cli.run("export", path, "-o", tmp_path / "trace.json").returncode == 0
    trace = json.loads((tmp_path / "trace.json").read_text())
    steps = [
        [e["ts"] for e in trace["traceEvents"] if (e["name"], e["pid"]) == ("step", r)]
        for r in (0, 1)
    ]
    assert steps[0] == steps[1] != []
    assert trace["otherData"]["nodes"][1]["clock_offset_ns"] == 5 * S
