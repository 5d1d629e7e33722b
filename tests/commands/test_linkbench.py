"""`specprof linkbench`."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
from click.testing import CliRunner

import specprof
from specprof.analysis.link.linkbench import Cliff, LinkBench, sizes_to_measure, step_shape
from specprof.collectors.link_tables.reading import read_link
from specprof.collectors.linkbench import measurement
from specprof.collectors.linkbench.measurement import choose_gpus
from specprof.collectors.processes import is_alive
from specprof.commands.linkbench import linkbench
from specprof.errors import SpecprofError
from specprof.model.link import LinkMeasurement, LinkTable
from specprof.reports.linkbench import as_text
from tests.support import cli
from tests.support.nvml import build_stub, stub_environment, uuid
from tests.support.recordings import Step, write_recording

# A torch that lists the stub's GPUs 0 and 1, and tells what a rank would have been allowed to use.
TWO_GPU_TORCH = f"""
import os, sys, types
N = types.SimpleNamespace
def refuse(rank):
    raise RuntimeError("started on " + os.environ["CUDA_VISIBLE_DEVICES"])
__version__, version = "0", N(cuda="13")
cuda = N(is_available=lambda: True, device_count=lambda: 2, set_device=refuse,
         get_device_properties=lambda n: N(uuid={[uuid(0), uuid(1)]}[n], name="GPU"),
         nccl=N(version=lambda: (2, 28, 9)))
distributed = N(is_available=lambda: True, is_nccl_available=lambda: True)
sys.modules["torch.distributed"] = distributed
"""
HANGING_TORCH = "import ctypes; ctypes.PyDLL(None).sleep(600)"  # which holds the GIL


def with_torch(folder, source):
    (folder / "torch.py").write_text(source)
    return {"PYTHONPATH": str(folder), "TMPDIR": str(folder)}


@pytest.mark.slow
def test_without_arguments_it_measures_two_cpu_ranks_and_link_reads_the_output(tmp_path):
    saved = tmp_path / "link.txt"
    result = cli.run("linkbench", "-o", saved, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 0, result.stderr
    assert "sees no GPU" in result.stderr
    assert saved.read_text() == result.stdout
    table = read_link(saved)
    assert (table.ranks, table.device) == (2, "cpu")
    assert list(table.latency_us) == [2**power for power in range(10, 23)]
    assert min(table.latency_us.values()) > 1
    marked = [line.split()[0] for line in result.stdout.splitlines() if " step (" in line]
    assert marked == ["8192", "32768"]
    assert "Assumed: --hidden-size 4096" in result.stdout


def test_sizes_ranks_and_device_come_from_a_recording(path, monkeypatch):
    steps = [Step(batch=2, drafted=4)] * 3 + [Step(batch=2, drafted=0)] * 5 + [Step(batch=900)]
    write_recording(path, steps, ranks=4, settings={"hidden_size": 576, "activation_bytes": 4})

    def measure(ranks, gpus, sizes, *_):
        table = LinkTable(dict.fromkeys(sizes, 1.0), "linkbench", ranks, "cuda" if gpus else "cpu")
        return LinkMeasurement(table, dict.fromkeys(sizes, (1.0, 1.0)), "", {})

    monkeypatch.setattr(measurement, "measure", measure)
    result = CliRunner().invoke(linkbench, ["--like", str(path), "--json"], catch_exceptions=False)
    answer = json.loads(result.stdout)
    assert (answer["ranks"], answer["device"], answer["assumed"]) == (4, "cpu", [])
    assert (answer["plain_step"]["bytes"], answer["verify_step"]["bytes"]) == (4608, 23040)
    assert answer["sizes"][-1]["bytes"] >= 900 * 4 * 2304
    assert step_shape({"batch": 8}, specprof.load(path)).verify_tokens == 40


def test_a_shape_that_is_unknown_or_huge_is_refused(path):
    with pytest.raises(SpecprofError, match="Add --hidden-size"):
        step_shape({}, specprof.load(write_recording(path, [Step()])))
    with pytest.raises(SpecprofError, match="stops at"):
        step_shape({"batch": 2**20})


@pytest.mark.parametrize(
    ("latency_us", "cliffs"),
    [
        (lambda size: 14.0 if size < 32768 else 70.0, [Cliff(16384, 32768, 5.0)]),
        (lambda size: size / 100, []),  # bandwidth alone
        (lambda size: 14.0 if size < 65536 else 70.0, []),  # beyond the verify step
    ],
)
def test_a_cliff_is_a_rise_between_the_steps_that_size_does_not_explain(latency_us, cliffs):
    shape = step_shape({})
    table = LinkTable({s: latency_us(s) for s in sizes_to_measure(shape)}, "linkbench", 2, "cuda")
    measured = LinkMeasurement(table, {s: (us, us) for s, us in table.latency_us.items()}, "", {})
    bench = LinkBench(measured, shape)
    assert bench.cliffs == cliffs
    assert ("verify step (4 tokens), cliff" in as_text(bench)) == bool(cliffs)
    wide_us = dict.fromkeys(table.latency_us, (10.0, 400.0))
    noisy = LinkBench(replace(measured, quartiles_us=wide_us), shape)
    assert (noisy.cliffs, noisy.is_noisy, bench.is_noisy) == ([], True, False)


@pytest.mark.process
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_rank_outlives_the_command(tmp_path, number):
    environment = os.environ | with_torch(tmp_path, HANGING_TORCH)
    with cli.started("linkbench", "--device", "cpu", env=environment) as command:
        launcher = psutil.Process(command.process.pid)
        cli.wait_until(lambda: len(launcher.children()) == 3)  # with their guard
        ranks = launcher.children()
        command.process.send_signal(number)
        assert command.process.wait(60) != 0
        cli.wait_until(lambda: not any(map(is_alive, ranks)))
        assert "Traceback" not in command.stderr
    assert not list(tmp_path.glob("specprof*"))


@pytest.mark.process
@pytest.mark.parametrize(
    ("source", "timeout_s", "message"),
    [
        (HANGING_TORCH, 0.2, "did not finish in 0.2 s"),
        ("import os; assert os.environ['RANK'] == '0', 'odd'; input()", 60, "rank 1.*odd"),
    ],
)
def test_a_rank_that_hangs_or_fails_ends_them_all(
    tmp_path, monkeypatch, source, timeout_s, message
):
    monkeypatch.setenv("PYTHONPATH", with_torch(tmp_path, source)["PYTHONPATH"])
    before = set(psutil.Process().children())
    with pytest.raises(SpecprofError, match=message):
        measurement.measure(2, [], [1024], timeout_s)
    assert set(psutil.Process().children()) <= before


@pytest.mark.process
def test_without_torch_it_says_what_to_install():
    code = "import sys; sys.modules['torch'] = None; from specprof.cli import main; main()"
    result = cli.run("linkbench", command=(sys.executable, "-c", code))
    cli.assert_user_error(result, "pip install torch")


def test_the_gpus_of_a_recording_are_preferred():
    assert choose_gpus(["a", "b", "c"], 2, ["GPU-C", "b"]) == ["c", "b"]
    assert choose_gpus(["a", "b", "c"], 2, ["", ""]) == ["a", "b"]
    with pytest.raises(SpecprofError, match="a GPU for each rank"):
        choose_gpus(["a"], 2, [])


@pytest.fixture(scope="module")
def stub(tmp_path_factory):
    return build_stub(tmp_path_factory.mktemp("nvml"))


@pytest.mark.process
@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ((), "GPU 0 is used by process 77"),
        (("--even-if-busy",), f"started on GPU-{uuid(0)},GPU-{uuid(1)}."),
    ],
)
def test_no_rank_starts_on_a_servers_gpus_unless_told(stub, tmp_path, flags, phrase):
    torch = with_torch(tmp_path, TWO_GPU_TORCH)
    environment = stub_environment(stub, "idle", NVML_STUB_PID="77", **torch)
    cli.assert_user_error(cli.run("linkbench", *flags, env=environment), phrase)


@pytest.mark.process
@pytest.mark.parametrize(
    ("scenario", "gpu", "even_if_busy", "phrase"),
    [
        ("idle holds", 0, False, None),
        ("idle holds", 1, False, "GPU 1 has 9,000 MiB in use"),
        ("", 1, False, "GPU 1 is 90% busy"),
        ("unsupported", 1, False, "does not tell whether"),
        ("unloaded", 1, False, "may be in use"),
        ("idle full", 1, True, "GPU 1 has only 1,000 MiB free"),
    ],
)
def test_a_gpu_is_used_only_if_it_is_known_to_be_free(stub, scenario, gpu, even_if_busy, phrase):
    call = f"refuse_if_busy([{uuid(gpu)!r}], {even_if_busy}, 'linkbench')"
    code = f"from specprof.collectors.jobs.gpus import refuse_if_busy; {call}"
    environment = stub_environment(stub, scenario)
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert phrase.encode() in result.stderr if phrase else result.returncode == 0


@pytest.mark.process
def test_a_mig_instance_is_chosen_by_its_own_prefix(stub):
    code = "from specprof.collectors.jobs.gpus import only_these"
    code += f"; print(*only_these({[uuid(0), uuid(9)]}).values())"
    environment = stub_environment(stub, "mig")
    chosen = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert chosen == f"GPU-{uuid(0)},MIG-{uuid(9)}\n"
