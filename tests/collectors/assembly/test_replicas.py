"""Data-parallel servers: finding their processes, and adding up their replicas."""

import os
import signal
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest

import specprof
from specprof.analysis.report import analyse
from specprof.collectors.assembly.assembler import Replicas
from specprof.collectors.discovery.servers import find_server
from specprof.collectors.probe.ring import ARMED, HOOKED
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.recording.writer import Writer
from tests.support.cli import wait_until
from tests.support.recordings import MS, Step


@contextmanager
def titled(*titles):
    """A launcher with one sleeping child for each title."""
    script = "".join(f"(exec -a '{title}' cat) <&0 & " for title in titles) + "wait"
    with psutil.Popen(["bash", "-c", script], stdin=subprocess.PIPE, start_new_session=True) as top:
        try:
            wait_until(lambda: sum(c.name() == "cat" for c in top.children()) == len(titles))
            yield top
        finally:
            os.killpg(top.pid, signal.SIGKILL)


@pytest.mark.process
@pytest.mark.parametrize(
    "titles",
    [
        ("VLLM::EngineCore_DP0", "VLLM::EngineCore_DP1"),
        tuple(f"sglang::scheduler_DP{dp}_TP{tp}" for dp in (0, 1) for tp in (0, 1)),
    ],
    ids=["vllm", "sglang"],
)
def test_any_process_leads_to_every_replica(titles):
    with titled(*titles) as launcher:
        for process in (launcher, *launcher.children()):
            found = find_server(process.pid).processes
            assert sorted(p.cmdline()[0] for p in found) == list(titles)


@pytest.mark.process
@pytest.mark.parametrize("title", ["VLLM::EngineCore", "VLLM::EngineCore_DP0"])
def test_two_engines_of_one_script_stay_two_servers(title):
    with titled(title, title) as launcher, pytest.raises(SpecprofError, match="2 servers"):
        find_server(launcher.pid)


@pytest.mark.parametrize(("second_starts_ms", "tokens_per_s"), [(0, 600), (150, 400), (900, 300)])
def test_tok_s_is_over_the_time_in_which_any_replica_decodes(path, second_starts_ms, tokens_per_s):
    step, replicas, writer = Step(), Replicas(), Writer(path)  # 3 tokens in 10 ms
    channels = [SimpleNamespace(replica=replica, rank=0, state=HOOKED) for replica in (0, 1)]
    for channel in channels:
        replicas.add(channel)
    asleep = SimpleNamespace(replica=2, rank=None, state=ARMED)
    replicas.add(asleep)
    replicas.expect([*channels, asleep])
    for key in range(30):  # both use the same keys
        for channel in channels:
            start_ns = (1000 + 10 * key + channel.replica * second_starts_ms) * MS
            replicas.take_in(channel, step.counts(key, start_ns))
            replicas.take_in(channel, step.timing(key, start_ns, 0, group_size=1))
    writer.append(replicas.take(), Facts(method="ngram", ranks=1, replicas=2))
    writer.close()

    recording = specprof.load(path)
    report = analyse(recording, baseline=tokens_per_s / 2)
    assert (report.steps, report.acceptance.accepted.value) == (60, 120)
    assert set(recording.rank_steps["rank"]) == set(recording.steps["replica"]) == {0, 1}
    assert report.budget.step_ms.value == pytest.approx(10)
    assert report.budget.tokens_per_s.value == pytest.approx(tokens_per_s)
    assert report.budget.tokens_per_s_per_request.value == pytest.approx(300)
    assert (report.speedup.value, report.break_even.value) == pytest.approx((2, 1.5))
