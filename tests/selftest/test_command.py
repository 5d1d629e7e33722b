"""What `specprof doctor --self-test` does around its checks. These need no CUDA."""

import json
import os
import signal
import sys

import psutil
import pytest

from specprof.collectors.processes import is_alive
from tests.support import cli
from tests.support.nvml import build_stub, stub_environment, uuid

pytestmark = pytest.mark.process
SELF_TEST = ("doctor", "--self-test")
# It lists the stub's GPU 0. A server hangs on it, holding the GIL, and a trial of CUPTI crashes.
BROKEN_TORCH = f"""
import ctypes, os, sys, types
N = types.SimpleNamespace
def set_device(index):
    open(os.environ["STARTED"], "w").close()
    ctypes.PyDLL(None).pause()
    ctypes.PyDLL(None).pause()
def zeros(*_, **__):
    ctypes.string_at(0)
__version__, version = "2.11", N(cuda="13.0")
cuda = N(is_available=lambda: True, device_count=lambda: 1, set_device=set_device,
         get_device_properties=lambda n: N(uuid={uuid(0)!r}, name="H100"),
         nccl=N(version=lambda: (2, 28, 9)))
distributed = N(is_available=lambda: True, is_nccl_available=lambda: True)
sys.modules["torch.distributed"] = distributed
"""


@pytest.fixture(scope="module")
def stub(tmp_path_factory):
    return build_stub(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def machine(stub, tmp_path):
    (tmp_path / "torch.py").write_text(BROKEN_TORCH)
    places = {"PYTHONPATH": tmp_path, "TMPDIR": tmp_path, "STARTED": tmp_path / "started"}
    return stub_environment(stub, "idle", **{name: str(at) for name, at in places.items()})


def test_a_hang_and_a_crash_fail_with_their_causes_and_end_only_their_part(machine, tmp_path):
    options = ("--only", "events", "--only", "leak", "--timeout", 8, "--keep", tmp_path / "kept")
    result = cli.run(*SELF_TEST, "--json", *options, env=machine)
    assert result.returncode == 1, result.stderr
    answer = json.loads(result.stdout)
    (hang,), (crash,) = (part["checks"] for part in answer["parts"])
    assert (answer["passed"], hang["status"], crash["status"]) == (False, "fail", "fail")
    assert "so it was stopped: rank 0, in set_device (torch.py:" in hang["detail"]
    assert "signal 11 (Segmentation fault), in string_at" in crash["detail"]
    assert answer["versions"].items() >= {"nccl": "2.28.9", "gpu": "H100 x1"}.items()
    assert "0 of 2 parts passed. Failed: events, leak." in result.stderr
    assert (tmp_path / "kept/self-test.txt").read_text() == result.stderr
    assert "string_at" in (tmp_path / "kept/leak-rank-0.log").read_text()
    assert not list(tmp_path.glob("specprof*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_behind(machine, tmp_path, number):
    with cli.started(*SELF_TEST, env=machine) as command:
        cli.wait_until((tmp_path / "started").exists)
        children = psutil.Process(command.process.pid).children()
        command.process.send_signal(number)
        assert command.process.wait(60) != 0
        cli.wait_until(lambda: not any(map(is_alive, children)))
        assert "Traceback" not in command.stderr
    assert children
    assert not list(tmp_path.glob("specprof*"))


def test_a_servers_gpu_is_left_alone_unless_told(machine, tmp_path):
    busy = machine | {"NVML_STUB_PID": "77"}
    refused = cli.run(*SELF_TEST, env=busy)
    cli.assert_user_error(refused, "GPU 0 is used by process 77", "--even-if-busy")
    assert not (tmp_path / "started").exists()
    assert cli.run(*SELF_TEST, "--even-if-busy", "--only", "leak", env=busy).returncode == 1


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ("version.cuda = None", "Install a CUDA build"),
        ("cuda.device_count = lambda: 0", "Check CUDA_VISIBLE_DEVICES"),
        ("raise ImportError('no libcudart')", "torch did not start: ImportError: no libcudart"),
    ],
)
def test_without_a_gpu_it_names_the_fix(machine, tmp_path, change, phrase):
    (tmp_path / "torch.py").write_text(BROKEN_TORCH + change)
    cli.assert_user_error(cli.run(*SELF_TEST, env=machine), phrase)


def test_without_torch_it_says_what_to_install():
    code = "import sys; sys.modules['torch'] = None; from specprof.cli import main; main()"
    result = cli.run(*SELF_TEST, command=(sys.executable, "-c", code))
    cli.assert_user_error(result, "pip install torch")


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (("doctor", "--only", "leak"), "are for --self-test"),
        ((*SELF_TEST, "--pid", 1), "not both"),
        ((*SELF_TEST, "--only", "lake"), "--only takes events, burst, continuous, burst-shared"),
        ((*SELF_TEST, "--keep", os.path.dirname(__file__)), "not an empty folder"),
    ],
)
def test_mistaken_options_are_named(machine, arguments, phrase):
    cli.assert_user_error(cli.run(*arguments, env=machine), phrase)
