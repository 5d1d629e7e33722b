"""Logs, metrics and topologies that people posted, which are kept elsewhere with their values."""

import json

import pytest
from pytest import approx  # noqa: PT013

from specprof import SpecprofError
from specprof.collectors.link_tables.reading import read_link
from tests.support.logs import output_of
from tests.support.shared_data import PASTED, needs_shared_data

pytestmark = [
    needs_shared_data,
    pytest.mark.lengthy,
]
INDEX = json.loads((PASTED / "index.json").read_text()) if PASTED.is_dir() else []
EXPECTED = {entry["file"]: entry["expected"] for entry in INDEX}
REFUSED = {"vllm_metrics_promui_dp8_24049.txt": "missing or zero: vllm:spec_decode_num_drafts"}


def read(name, *options):
    return json.loads(output_of("report", PASTED / name, "--json", *options))


def values_of(name):
    """By the index's keys."""
    result = read(name)
    each_run = [read(name, "--run", run["run"]) for run in result["runs"]]
    windows = [window for run in each_run for window in run["windows"] if not window["is_total"]]
    lengths = [window["accept_length"] for window in windows if window["accept_length"]]
    drafters = list((result["drafters"] or {}).values()) or [{}]
    return {
        "accept_len": lengths or (result["accept_length"] and [result["accept_length"]]),
        "pooled_accept_len": result["accept_length"],
        "records": len(lengths),
        "k": result["engine"]["draft_depth"],
        "accept_rate": [window["accept_rate"] for window in windows],
        "running": [run["running"] for run in result["runs"]],
        "effective_tokens_per_step_window2": windows[1:] and windows[1]["tokens_per_step"],
        "step_ms": [window["step_ms"] for window in windows],
        "steps": result["counts"]["request_steps"],
        "graph_mode": result["engine"]["settings"].get("cudagraph_mode"),
        "draft_ms": result["phase_ms"]["draft"],
        "verify_forward_ms": result["phase_ms"]["verify"],
        "sample_ms": result["budget_ms"]["sample"],
        "all_steps_len": result["tokens_per_step"],
        "request_len": windows and windows[0]["tokens_per_step"],
        "mtp_accept_len": drafters[-1].get("accept_length"),
        "mtp_draft_ms": drafters[-1].get("call_ms"),
        "printed_len": [drafter.get("accept_length") for drafter in drafters],
        "coverage": [drafter.get("coverage") for drafter in drafters],
    }


@pytest.mark.parametrize("name", [n for n in EXPECTED if not n.startswith(("topo", "nccl"))])
def test_a_log_gives_its_values(name):
    if name in REFUSED:
        with pytest.raises(SpecprofError, match=REFUSED[name]):
            read(name)
        return
    found, expected = values_of(name), dict(EXPECTED[name])
    if name == "vllm_v0_stage_times_8370.log":  # the draft length is not in the file
        assert "4.96 ms a draft token" in read(name)["not_measured"]["draft"]
        expected["draft_ms"] = None
    if name == "sglang_eagle3_11948.log":  # its first window spans idle time
        expected["step_ms"] = [None, *expected["step_ms"][1:]]
    if name == "vllm_rtx6kpro_glm51_mtp0.log":
        expected["step_ms"] = 16.9
        found["step_ms"] = found["step_ms"][2]
    for key, value in expected.items():
        if isinstance(found[key], list) and not isinstance(value, list):
            value = [value] * len(found[key])
        # llama.cpp's first token takes no step, where the index counts one.
        tolerance = 0.008 if key == "request_len" else 0.005
        pairs = (
            zip(found[key], value, strict=True)
            if isinstance(value, list)
            else [(found[key], value)]
        )
        for one, other in pairs:
            assert one == (approx(other, rel=tolerance) if isinstance(other, float) else other), key


def test_a_benchmarks_plain_run_is_its_baseline():
    plain = PASTED / "vllm_rtx6kpro_glm51_mtp0.log"
    result = read("vllm_rtx6kpro_glm51_mtp1.log", "--baseline", plain)
    assert result["windows"][2]["step_ms"] == approx(27.5, abs=0.05)
    assert 1.2 < result["speedup"] < 1.7


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("topo")])
def test_a_topology_gives_its_values(name):
    topologies = read_link(PASTED / name).topologies
    for key, value in EXPECTED[name].items():
        values = value if isinstance(value, list) else [value] * len(topologies)
        assert [getattr(topology, key) for topology in topologies] == values
