"""`specprof attach` on real SGLang and vLLM servers. Each configuration is started once."""

import os
import platform
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

import specprof
from specprof.collectors.discovery import find_server
from specprof.collectors.inject.permissions import YAMA
from tests.rigs import control
from tests.rigs.base import HOST, PROMPTS
from tests.support import cli

TRAFFIC = [PROMPTS["copy"], PROMPTS["open"]]
# An idle process may run no Python, and then hooks itself only when a request wakes it.
READY = ("recording", "armed")


@dataclass(frozen=True)
class Configuration:
    engine: str
    version: str
    method: str
    tp: int
    in_ci: bool = False
    has_phases: bool = True
    flags: tuple[str, ...] = ()

    def __str__(self):
        return f"{self.engine}-{self.version}-{self.method}-tp{self.tp}{'-tree' * bool(self.flags)}"


TREE = ("--speculative-eagle-topk", "2", "--speculative-num-draft-tokens", "6")
CONFIGURATIONS = [
    Configuration("sglang", "1.0.1", "eagle3", 2, in_ci=True),
    Configuration("sglang", "1.0.1", "ngram", 2),
    Configuration("sglang", "1.0.1", "draft", 2),
    Configuration("sglang", "1.0.1", "draft", 1, flags=TREE),
    Configuration("sglang", "1.0.1", "none", 1),
    Configuration("sglang", "0.5.23", "eagle3", 2),
    Configuration("sglang", "0.5.23", "ngram", 2),
    Configuration("sglang", "0.5.23", "draft", 1),
    Configuration("vllm", "0.33.0", "draft", 2, in_ci=True),
    Configuration("vllm", "0.33.0", "ngram", 2),
    Configuration("vllm", "0.33.0", "none", 1),
    # The V2 runner with async scheduling and the worker inside EngineCore, as on one GPU.
    Configuration("vllm", "0.35.0", "ngram", 1, has_phases=False),
]


@dataclass
class Rig:
    configuration: Configuration
    engine: control.Engine
    pid: int
    port: int

    def load(self, prompts=TRAFFIC, **options):
        return control.load(self.engine, self.port, prompts, **options)


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(c, id=str(c), marks=pytest.mark.engine(in_ci=c.in_ci)) for c in CONFIGURATIONS
    ],
)
def rig(request, tmp_path_factory):
    if platform.machine() != "x86_64":
        pytest.skip("the vLLM and SGLang rigs run only on x86-64")
    if os.geteuid() != 0 and YAMA.exists() and YAMA.read_text().strip() != "0":
        pytest.skip("kernel.yama.ptrace_scope forbids attaching without root")
    wanted = request.param
    engine, port = control.ENGINES[wanted.engine](wanted.version), free_port()
    control.install(engine)
    command = [sys.executable, "-m", "tests.rigs", "serve", wanted.engine]
    command += ["--version", wanted.version, "--method", wanted.method]
    command += ["--tp", str(wanted.tp), "--port", str(port), "--", *wanted.flags]
    log = tmp_path_factory.mktemp("rig") / "server.log"
    print(f"the server's log is {log}")
    with log.open("w") as file:
        server = psutil.Popen(
            command,
            cwd=Path(__file__).parents[1],
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
    try:
        control.wait(engine, port, pid=server.pid)
        yield Rig(wanted, engine, server.pid, port)
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [server, *server.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        server.wait()


@pytest.fixture(scope="module")
def run(rig, tmp_path_factory):
    """The same traffic before, during and after an attach."""
    path = tmp_path_factory.mktemp("run") / "run.specprof"
    before, _ = rig.load()
    with cli.attached(rig.pid, path, until=READY):
        during, counts = rig.load()
    after, _ = rig.load()
    return {"texts": (before, during, after), "counts": counts, "path": path}


def assert_counts_match(path, counts, requests):
    report = cli.report(path)
    print(report["counts"], counts)
    assert report["counts"]["drafted"] == counts.drafted
    assert report["counts"]["accepted"] == counts.accepted
    assert report["delivered"] == counts.tokens - requests  # each first token is the prefill's
    assert report["lost_steps"] == 0


def test_counts_equal_the_engines_own(rig, run):
    assert (run["counts"].accepted > 0) == (rig.configuration.method != "none")
    assert_counts_match(run["path"], run["counts"], len(TRAFFIC))
    engine = cli.report(run["path"])["engine"]
    wanted = rig.configuration
    assert (engine["name"], engine["version"]) == (wanted.engine, wanted.version)
    assert (engine["ranks"], engine["method"] is None) == (wanted.tp, wanted.method == "none")


def test_greedy_output_is_the_same_before_during_and_after(run):
    before, during, after = run["texts"]
    assert before == during == after
    assert all(before)


def test_every_verify_has_the_models_all_reduces(rig, run):
    recording, tp = specprof.load(run["path"]), rig.configuration.tp
    calls = recording.collectives.query("op == 'all_reduce' and phase == 'verify'")
    per_verify = calls.groupby(["step", "rank"]).size().tolist()
    assert per_verify == [2 * rig.engine.layers + 1] * (len(recording.steps) * tp if tp > 1 else 0)


def test_the_budget_is_whole_or_says_why_not(rig, run):
    report = cli.report(run["path"])
    print(report["budget_ms"], report["coverage"], report["verdict"]["summary"])
    assert report["timed_steps"] >= report["steps"] - 3 * len(TRAFFIC)
    if not rig.configuration.has_phases:
        assert set(report["budget_ms"].values()) == {None}
        assert "V1 model runner" in report["not_measured"]["verify"]
        return
    budget = report["budget_ms"]
    assert sum(budget.values()) == pytest.approx(report["step_ms"])
    assert min(budget.values()) >= 0
    assert min(budget["verify"], budget["sample"]) > 0
    assert (budget["draft"] > 0) == (rig.configuration.method != "none")
    assert (budget["transfer"] > 0) == (rig.configuration.tp > 1)
    assert budget["host"] < report["step_ms"] / 2  # no phase and no idle time hides in it


def test_ngram_misses_do_not_count_as_coverage(rig, run):
    coverage, wanted = cli.report(run["path"])["coverage"], rig.configuration
    if wanted.method != "ngram":
        assert coverage == (0 if wanted.method == "none" else 1)
    elif not wanted.has_phases:
        assert coverage is None
    else:
        assert 0 < coverage < 1


def test_a_second_attach_counts_three_concurrent_requests(rig, run, path):
    prompts = [*TRAFFIC, PROMPTS["copy"] + " the"]
    rank = find_server(rig.pid).processes[-1]
    with cli.attached(rank.pid, path, until=READY):
        _, counts = rig.load(prompts, concurrency=3)
    assert_counts_match(path, counts, len(prompts))
    assert specprof.load(path).steps["batch"].max() == 3


def test_every_process_of_the_server_leads_to_the_same_ranks(rig):
    expected = find_server(rig.pid)
    for process in psutil.Process(rig.pid).children(recursive=True):
        assert find_server(process.pid) == expected, process.cmdline()


def test_no_prompt_or_path_is_stored(run):
    stored = run["path"].read_bytes()
    assert b"keeper" not in stored
    assert os.fsencode(Path.home()) not in stored


def test_an_installed_wheel_attaches(rig, installed_from_wheel, path):
    with cli.attached(rig.pid, path, until=READY, command=installed_from_wheel, cwd=path.parent):
        _, counts = rig.load([PROMPTS["copy"]], tokens=12)
    assert_counts_match(path, counts, 1)
