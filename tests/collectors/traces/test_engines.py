"""Traces that real SGLang and vLLM servers write of themselves."""

import http.client
import json
import secrets
from contextlib import closing

import pytest

from tests.rigs.base import HOST, TINY_LAYERS
from tests.support import cli
from tests.support.rig import TRAFFIC, running_rig

pytestmark = pytest.mark.engine(in_ci=False)
DRAFT_DEPTH = 4


def profile(engine, version, flags, folder, request=None, admin_key=None):
    """The report on the traces of some traffic, and the engine's own counts for it."""
    headers = {"Content-Type": "application/json"}
    if admin_key:
        headers["Authorization"] = f"Bearer {admin_key}"

    def post(path, body):
        with closing(http.client.HTTPConnection(HOST, rig.port, timeout=300)) as connection:
            connection.request("POST", path, json.dumps(body), headers)
            reply = connection.getresponse()
            assert reply.status == 200, reply.read()

    with running_rig(engine, version, "eagle", 2, flags, folder / "server.log") as rig:
        rig.load(tokens=4)
        post("/start_profile", request or {})
        _, counts = rig.load(tokens=16)
        post("/stop_profile", {})
    return cli.report(folder), counts


def assert_steps_match(report, counts):
    decode_steps = counts.drafted // DRAFT_DEPTH
    assert report["engine"]["ranks"] == 2
    assert report["steps"] == len(TRAFFIC) + decode_steps
    # Each request's last step is followed by no decode step, so it has no period.
    assert report["timed_steps"] == decode_steps - len(TRAFFIC)
    assert report["counts"]["accepted"] is None
    assert report["tokens_per_s"] is None
    assert report["transfer_is_upper_bound"] is False
    all_reduce = report["collectives"]["all_reduce"]
    assert all_reduce["calls"] > (2 * TINY_LAYERS + 1) * report["steps"]
    assert 0 < all_reduce["transfer_ms"] < all_reduce["total_ms"]
    assert all(report["budget_ms"][part] > 0 for part in ("draft", "verify", "transfer"))


def test_sglang(tmp_path):
    key = secrets.token_hex()  # without one, SGLang serves no /start_profile
    request = {"output_dir": str(tmp_path), "activities": ["CPU"]}
    request |= {"with_stack": False, "record_shapes": False}
    report, counts = profile("sglang", "1.0.1", ("--admin-api-key", key), tmp_path, request, key)

    assert report["engine"]["name"] == "sglang"
    assert_steps_match(report, counts)
    assert report["budget_ms"]["sample"] is None


def test_vllm(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_CUSTOM_SCOPES_FOR_PROFILING", "1")
    config = {"profiler": "torch", "torch_profiler_dir": str(tmp_path)}
    config["torch_profiler_with_stack"] = False
    report, counts = profile("vllm", "0.33.0", ("--profiler-config", json.dumps(config)), tmp_path)

    assert report["engine"]["name"] == "vllm"
    assert_steps_match(report, counts)
    assert sum(report["budget_ms"].values()) == pytest.approx(report["step_ms"])
