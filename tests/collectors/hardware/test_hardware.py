"""NVML, through the real nvidia-ml-py and a stub of the driver's library."""

import json
from types import SimpleNamespace

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import specprof
from specprof.analysis.measure.machine.hardware import measure_hardware, measure_load
from specprof.collectors.hardware.extension import GpuSamples
from specprof.collectors.hardware.sampler import GpuSampler
from specprof.explain.findings.hardware import hardware_findings
from specprof.model.facts import Facts
from specprof.records import TABLES
from specprof.reports.json_marks import with_marks
from specprof.reports.json_report import hardware_json
from tests.support.nvml import (
    SERVER_PID,
    MadeUpServer,
    build_stub,
    record_with_stub,
    text_lines,
    uuid,
)

RANKS_ON_2_AND_1 = {"gpus": [uuid(2), uuid(1)]}


@pytest.fixture(scope="module")
def stub(tmp_path_factory):
    return build_stub(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def measured(stub, path):
    def measure(scenario, server=RANKS_ON_2_AND_1, **options):
        assert record_with_stub(stub, scenario, path, server, **options)
        return measure_hardware(specprof.load(path))

    return measure


def as_json(hardware):
    return with_marks(hardware_json(hardware, hardware_findings(hardware)))


def evidence(hardware):
    return [(finding.cause, finding.evidence) for finding in hardware_findings(hardware)]


def samples(**columns):
    count = len(next(iter(columns.values())))
    known = {"step": range(count), "at_ns": [n * 10**9 for n in range(count)], "gpu": 0, **columns}
    frame = pd.DataFrame({name: known.get(name) for name in TABLES["gpu_samples"]})
    return frame.astype(dict.fromkeys(TABLES["gpu_samples"][3:], "Int64"))


@pytest.mark.process
def test_a_rank_on_a_mig_instance_is_matched_to_its_card(measured):
    hardware = measured("mig", {"gpus": [uuid(9)]}, most_polls=1000)
    assert [(card.index, card.ranks) for card, _ in hardware.gpus] == [(1, [0])]


@pytest.mark.process
def test_healthy_gpus_are_matched_to_their_ranks_and_give_no_finding(measured, path):
    hardware = measured("escapes dead")
    assert [(card.index, card.ranks) for card, _ in hardware.gpus] == [(1, [1]), (2, [0])]
    assert hardware_findings(hardware) == []
    assert text_lines(hardware)[:5] == [
        "Hardware, from NVML (driver 999.1)",
        "  GPU 1 (rank 1)    Stub [2J",
        "    link            Gen4 x16 under load; maximum Gen4 x16; replays 0",
        "    PCIe traffic    sent 500 MB/s; received 250 MB/s",
        "    load            busy 90%; clock 1,900 MHz of 2,000",
    ]
    assert text_lines(hardware)[-1] == "  between GPUs      1 pair: one PCIe switch (PIX), P2P on"
    assert as_json(hardware)["gpus"][0]["under_load"]["throttled_share"]["power_cap"] == 1
    steps = specprof.load(path).gpu_samples["step"]
    assert steps.iloc[-1] > steps.iloc[0]


@pytest.mark.process
def test_each_fault_becomes_a_finding(measured):
    found = evidence(measured("narrow slow replays no_p2p sockets hot"))
    assert [cause for cause, text in found if "heat" in text] == ["throttling"]
    assert {cause for cause, text in found if "heat" not in text} == {"interconnect"}
    phrases = (
        "GPU 1 (rank 1) runs at x4 under load, and can do x16",
        "GPU 1 (rank 1) runs at PCIe Gen2 under load, and can do Gen4",
        "PCIe packets again",
        "slowed by heat in 100% of its samples under load, at 900 of 2,000 MHz",
        "P2P is off between GPUs 1-2",
        "crosses CPU sockets or NUMA nodes between GPUs 1-2",
    )
    for (_, text), phrase in zip(found, phrases, strict=True):
        assert phrase in text


@pytest.mark.process
def test_a_slot_that_holds_the_card_back_is_found(measured, path):
    device = path.parent / "pci" / "fff0:a1:00.0"
    device.mkdir(parents=True)
    (device / "max_link_width").write_text("16\n")
    narrow, old, capped = (text for _, text in evidence(measured("short_slot old_slot capped")))
    assert "runs at x4 under load, and can do x16" in narrow
    assert "is a Gen4 card in a Gen2 slot" in old
    assert "its power cap" in capped


@pytest.mark.process
def test_faults_of_gpus_that_the_server_does_not_use_are_no_findings(measured, path):
    hardware = measured("narrow slow replays sockets hot", {"gpus": [uuid(2), uuid(3)]})
    assert hardware_findings(hardware) == []
    assert set(specprof.load(path).gpu_samples["gpu"]) == {2, 3}


@pytest.mark.process
def test_replicas_on_different_sockets_are_no_finding(measured):
    hardware = measured("sockets", {"gpus": [uuid(n) for n in range(4)], "ranks": 2})
    assert [pair.gpus for pair in hardware.pairs] == [(0, 1), (2, 3)]
    assert hardware_findings(hardware) == []


@pytest.mark.process
def test_nvlink_makes_the_pcie_path_irrelevant(measured):
    hardware = measured("nvlink sockets no_p2p narrow")
    (narrow,) = hardware_findings(hardware)
    assert "No all-reduce of this server crosses that link" in narrow.advice
    assert "1 pair: NVLink" in text_lines(hardware)[-1]


@pytest.mark.process
def test_a_link_that_is_slow_only_when_idle_is_no_finding(measured, path):
    hardware = measured("wakes", readings=11)
    assert set(specprof.load(path).gpu_samples["link_generation"]) == {1, 4}
    assert (hardware.gpus[0].load.generation, hardware.gpus[0].load.width) == (4, 16)
    assert hardware_findings(hardware) == []


@pytest.mark.process
def test_a_gpu_that_was_never_busy_is_not_judged(measured):
    hardware = measured("idle narrow")
    assert hardware_findings(hardware) == []
    assert "not measured under load" in text_lines(hardware)[2]


@pytest.mark.process
def test_unsupported_answers_are_absent_and_never_zero(measured, path):
    hardware = measured("unsupported", readings=8)
    rows = specprof.load(path).gpu_samples
    assert len(rows) >= 8
    assert rows.iloc[:, 3:].isna().all(axis=None)
    assert hardware_findings(hardware) == []
    assert hardware.pairs[0].has_p2p is None
    assert not any(character.isdigit() for line in text_lines(hardware)[2:4] for character in line)


@pytest.mark.process
def test_a_gpu_that_falls_off_is_a_finding_and_the_others_are_still_read(measured, path):
    hardware = measured("falls", readings=10)
    assert evidence(hardware) == [
        ("hardware", "GPU 1 (rank 1) fell off the bus during the recording")
    ]
    counts = specprof.load(path).gpu_samples["gpu"].value_counts()
    assert counts[1] == 5
    assert counts[2] >= 10


@pytest.mark.process
def test_without_uuids_the_gpus_are_those_where_the_server_holds_memory(measured):
    hardware = measured("", {"gpus": ["", ""], "pids": [SERVER_PID]})
    assert [(card.index, card.ranks) for card, _ in hardware.gpus] == [(1, []), (2, [])]


@pytest.mark.process
@pytest.mark.parametrize(
    ("scenario", "problem"),
    [("unloaded", "Driver Not Loaded"), ("narrow", "none of the server's GPUs")],
)
def test_no_driver_or_no_match_is_a_reason_and_not_an_error(measured, scenario, problem):
    hardware = measured(scenario, {"gpus": [], "pids": [SERVER_PID + 1]}, until_problem=problem)
    assert (hardware.gpus, hardware_findings(hardware)) == ([], [])
    assert problem in text_lines(hardware)[1]


@pytest.mark.process
def test_a_driver_that_hangs_holds_up_neither_polling_nor_detaching_nor_exit(measured, path):
    measured("hangs", most_polls=100)
    recording = specprof.load(path)
    assert (len(recording.steps), len(recording.gpu_samples)) == (100, 0)


@pytest.mark.process
def test_a_cpu_server_never_loads_nvml(stub, path):
    server = {"gpus": [], "device": "cpu", "pids": [SERVER_PID]}
    assert not record_with_stub(stub, "narrow", path, server, most_polls=20)
    assert measure_hardware(specprof.load(path)) is None


def test_samples_do_not_make_an_idle_server_look_busy():
    collector, sampler = MadeUpServer([]), GpuSampler()
    collector._poll, sampler.watch = dict, lambda *server: sampler._rows.append((0,) * 11)
    collector.extend(GpuSamples(sampler))
    assert collector.poll() == {}
    assert collector.detach()["gpu_samples"][0].shape == (1, 11)


def test_where_load_is_unknown_the_steps_tell():
    load = measure_load(samples(step=[0, 0, 0, 0, 0, 5, 9, 14], link_width=[1] * 5 + [16] * 3))
    assert (load.samples, load.width) == (3, 16)


def test_a_replay_counter_that_is_reset_counts_only_its_rises():
    assert measure_load(samples(replays=[100, 103, None, 0, 2])).replays == 5


SCALARS = st.none() | st.booleans() | st.integers(-1, 60) | st.floats(0, 9) | st.text(max_size=3)
VALUES = SCALARS | st.lists(SCALARS | st.lists(SCALARS, max_size=3), max_size=3)
CARD_KEYS = ("name", "uuid", "nvlinks", "max_width", "card_generation", "max_sm_clock_mhz")
CARDS = st.fixed_dictionaries(
    {"index": st.just(0) | SCALARS}, optional=dict.fromkeys(CARD_KEYS, SCALARS)
)
TREE_KEYS = ("driver", "problem", "paths", "p2p", "nvlink", "rank_gpus", "lost")


@settings(max_examples=25)
@given(
    st.fixed_dictionaries(
        {"gpus": st.lists(CARDS | SCALARS, max_size=3) | VALUES},
        optional=dict.fromkeys(TREE_KEYS, VALUES),
    )
)
def test_any_tree_in_a_file_is_shown_as_plain_text(tree):
    rows = samples(link_width=[4] * 3, busy_percent=[90] * 3, throttle_reasons=[0x24] * 3)
    facts = Facts().updated({"hardware": tree})
    hardware = measure_hardware(SimpleNamespace(facts=facts, gpu_samples=rows))
    if hardware is not None:
        assert all(line.isprintable() for line in text_lines(hardware))
        json.dumps(as_json(hardware), allow_nan=False)
