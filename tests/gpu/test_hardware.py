"""NVML and linkbench on a GPU. Only linkbench also runs on the simulator."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

import specprof
from specprof.analysis.measure.machine.hardware import measure_hardware
from specprof.collectors.hardware.nvml import NoDriver, open_driver
from specprof.collectors.link_tables.reading import read_link
from specprof.explain.findings.hardware import hardware_findings
from tests.support import cli
from tests.support.gpus import python_for
from tests.support.nvml import MadeUpServer, record, text_lines

# Computes and copies to the host until its input closes. The tests' own process stays off the GPU.
LOAD = """
import os, threading, torch
if not torch.cuda.is_available():
    raise SystemExit(77)
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
matrix = torch.randn(4096, 4096, device="cuda")
host = torch.empty(1024, 4096, pin_memory=True)
(matrix @ matrix).sum().item()
print(torch.cuda.get_device_properties(0).uuid, flush=True)
while True:
    for _ in range(8):
        host.copy_((matrix @ matrix)[:1024], non_blocking=True)
    torch.cuda.synchronize()
"""
ONE_GPU = ("linkbench", "--device", "cuda", "--ranks", 1, "--timeout", 90)


@pytest.fixture(scope="module")
def needs_nvml():
    try:
        with open_driver() as driver:
            if not driver.gpus:
                pytest.skip("NVML shows no GPU")
    except NoDriver as reason:
        pytest.skip(str(reason))


@contextmanager
def loaded_gpu():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", LOAD], text=True, **pipes) as process:
        try:
            uuid = process.stdout.readline().strip()
            if not uuid and process.wait() == 77:
                pytest.skip("torch sees no CUDA device")
            assert uuid
            yield process.pid, uuid
        finally:
            process.kill()


@pytest.fixture(scope="class")
def load(needs_nvml):
    with loaded_gpu() as pid_and_uuid:
        yield pid_and_uuid


@pytest.mark.gpu(real=True)
class TestUnderLoad:
    def test_the_gpu_that_torch_names_is_sampled(self, load, path):
        _, uuid = load
        record(path, MadeUpServer([uuid]), readings=12, interval_s=0.2, most_polls=4000)
        hardware = measure_hardware(specprof.load(path))
        print("\n".join(text_lines(hardware)), hardware_findings(hardware), sep="\n")
        assert hardware.problem is None
        ((card, use),) = hardware.gpus
        assert (card.uuid, card.ranks, card.is_lost) == (uuid, [0], False)
        assert use.samples >= 3
        assert use.sm_clock_mhz > 100
        if use.width is not None:  # a virtual GPU may hide its link
            assert 1 <= use.width <= (card.max_width or 16)
        if use.tx_mb_per_s is not None and "GH200" not in card.name:  # which copies over NVLink
            assert 10 < use.tx_mb_per_s < 130_000

    def test_without_a_uuid_the_gpu_is_found_by_its_process(self, load, path):
        pid, uuid = load
        with open_driver() as driver:
            if not any(pid in (gpu.bytes_by_pid() or {}) for gpu in driver.gpus):
                pytest.skip("NVML does not show this container's pids")
        record(path, MadeUpServer([], pids=[pid]), readings=1, most_polls=2000)
        assert [card.uuid for card, _ in measure_hardware(specprof.load(path)).gpus] == [uuid]

    def test_linkbench_leaves_a_busy_gpu_alone(self, load):
        cli.assert_user_error(cli.run(*ONE_GPU), "Stop the server")

    def test_doctor_lists_the_gpu(self, load):
        result = cli.run("doctor", "--pid", load[0], "--json")
        assert result.returncode == 0, result.stderr
        answer = json.loads(result.stdout)
        statuses = {check["name"]: check["status"] for check in answer["machine"]}
        assert statuses["nvml"] == "ok"
        assert "gpu" in statuses


@pytest.mark.gpu
def test_linkbench_captures_nccl_in_a_graph(tmp_path):
    saved = tmp_path / "link.json"
    # Another test's process may still hold a context.
    with python_for("cuda") as (python, variables):
        on_gpu = {"command": (python, "-m", "specprof"), "env": os.environ | variables}
        result = cli.run(*ONE_GPU, "--even-if-busy", "--json", "-o", saved, **on_gpu)
    if "torch can run NCCL on 0" in result.stderr:
        pytest.skip("torch has no NCCL")
    assert result.returncode == 0, result.stderr
    assert "in a CUDA graph" in json.loads(result.stdout)["method"]
    table = read_link(saved)
    assert (table.ranks, table.device, len(table.latency_us)) == (1, "cuda", 13)
