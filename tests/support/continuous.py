"""Recording the simulated server with `--kernels continuous`, and checking that by its truth."""

import threading
import time
from contextlib import contextmanager

import psutil
import pytest

import specprof
from specprof.collectors.attach.adapter_file import read_adapter
from specprof.collectors.attach.local import LocalCollector
from specprof.collectors.discovery.servers import Server
from specprof.collectors.inject.payload import Adapter
from specprof.collectors.probe.tap.cupti import DEFAULT_POOL_BUFFERS
from specprof.model.commands import ContinuousKernels
from specprof.model.state import State
from specprof.recording.stores import FileStore
from specprof.session.live.recorder import Recorder
from specprof.session.sinks.recording import RecordingSink
from tests.support import cli
from tests.support.toy import SERVERS

CONTINUOUS = ("--kernels", "continuous")
TOLERANCE = 0.03


def traced_steps(path):
    return specprof.load(path).facts.continuous.get("steps", 0)


def wait_for_traced_steps(path, steps):
    def has_them():
        time.sleep(0.3)
        told = specprof.load(path).facts.continuous
        assert not told.get("problem")
        return told.get("steps", 0) >= steps

    cli.wait_until(has_them, 120)


@contextmanager
def serving(server, path, *arguments):
    """The recording starts and ends at rest. Its step 0 is the server's `attach.first_step`."""
    first_step = server.stop()
    with server.attached(path, *CONTINUOUS, *arguments) as attach:
        attach.first_step = first_step
        server.serve()
        yield attach
        server.stop()


@contextmanager
def recording_one_rank(pid, path):
    """As `attach` does on a node that has no other rank."""
    own, stop = read_adapter(SERVERS / "simulated_adapter.py"), threading.Event()
    server = Server("simulated", [psutil.Process(pid)])
    attachment = LocalCollector(server, Adapter(own.source, own.file))
    attachment.give(ContinuousKernels())
    recorder = Recorder(
        attachment, [RecordingSink(FileStore(path, reserves_space=True))], stop.is_set
    )
    recorder.start()
    try:
        cli.wait_until(lambda: attachment.state is State.RECORDING)
        yield
    finally:
        stop.set()
        recorder.join()
    assert recorder.error is None


def is_untraced(server):
    left = ("subscribed", "callbacks", "kinds")
    return all(
        rank["pool_limit"] == DEFAULT_POOL_BUFFERS and not any(rank[name] for name in left)
        for rank in server.state()
    )


def assert_every_traced_step_is_as_planted(recording, truth, first_step):
    """Gives the largest error of each part, as a share of what was planted."""
    truth = truth.assign(step=truth["step"] - first_step).groupby("step").mean()
    classes = recording.kernel_sums
    classes = classes[~classes["kernel_class"].isin(["collective", "idle"])]
    compute_ns = classes.groupby(["phase", "step"], observed=True)["total_ns"].sum()
    sums = recording.traced_sums.groupby("step")[["exposed_ns", "exposed_transfer_ns"]].sum()
    assert sums.index.tolist() == recording.traced_steps["step"].tolist() != []
    assert not recording.traced_sums["ranks_missing"].any()
    measured = {
        "draft_ns": compute_ns["draft"],
        "verify_ns": compute_ns["verify"],
        "transfer_ns": sums["exposed_transfer_ns"],
        "wait_ns": sums["exposed_ns"] - sums["exposed_transfer_ns"],
    }
    errors = {}
    for part, found_ns in measured.items():
        planted_ns = truth.loc[sums.index, part].to_numpy()
        assert found_ns.to_numpy() == pytest.approx(planted_ns, rel=TOLERANCE, abs=1000), part
        errors[part] = (abs(found_ns - planted_ns) / planted_ns.clip(1000)).max()
    return errors
