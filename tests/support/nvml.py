"""The NVML stub. As a program, this records a made-up server through it."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from specprof.collectors.collector import Collector, ServerProcess
from specprof.model.facts import Facts
from specprof.model.state import State
from specprof.records import TABLES
from specprof.reports import text
from specprof.reports.document import Document
from specprof.reports.sections.hardware import from_nvml
from tests.support.paths import ROOT
from tests.support.reports import UNWRAPPED

SERVER_PID = 4242


def uuid(index):
    return f"0000000{index}-aaaa-bbbb-cccc-dddddddddddd"


def build_stub(folder):
    import pytest

    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the NVML stub needs Linux and a C compiler")
    source = Path(__file__).with_name("nvml_stub.c")
    library = folder / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return folder


def stub_environment(stub, scenario, **others):
    return {**os.environ, "LD_LIBRARY_PATH": str(stub), "NVML_STUB": scenario, **others}


class MadeUpServer(Collector):
    """Takes a step at each poll. Like an engine, it tells its GPUs only after the first."""

    def __init__(self, gpus, device="cuda", pids=(), ranks=None):
        ranks = ranks or len(gpus) or 1
        super().__init__(State.RECORDING, Facts("toy", device=device, ranks=ranks))
        self._pids = pids
        self.steps, self._gpus = 0, gpus

    @property
    def processes(self):
        return [ServerProcess(pid, rank) for rank, pid in enumerate(self._pids)]

    def _poll(self):
        if self.steps:
            self.facts = self.facts.updated({"gpus": self._gpus})
        self.steps += 1
        return {"steps": [np.array([[self.steps - 1] + [0] * (len(TABLES["steps"]) - 1)])]}

    def _detach(self):
        return {}


def record(path, collector, readings=5, interval_s=0.005, most_polls=10_000, until_problem=None):
    """Until some GPU has that many readings, or the facts name that problem."""
    from specprof.collectors.hardware.extension import GpuSamples
    from specprof.collectors.hardware.sampler import GpuSampler
    from specprof.recording.writer import Writer

    collector.extend(GpuSamples(GpuSampler(interval_s)))
    writer, gpus = Writer(Path(path)), []
    for _ in range(most_polls):
        tables = collector.poll()
        writer.append(tables, collector.facts)
        gpus += [row[2] for rows in tables.get("gpu_samples", []) for row in rows.tolist()]
        if max(map(gpus.count, gpus), default=0) >= readings:
            break
        if until_problem and until_problem in collector.facts.hardware.get("problem", ""):
            break
        time.sleep(0.002)
    writer.append(collector.detach(), collector.facts)
    writer.close()


def record_with_stub(stub, scenario, path, server, **options):
    """Returns whether the process loaded NVML."""
    result = subprocess.run(
        [sys.executable, "-m", "tests.support.nvml", path, json.dumps([server, options])],
        env=stub_environment(stub, scenario, NVML_STUB_PID=str(SERVER_PID)),
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


if __name__ == "__main__":
    from specprof.collectors.hardware import nvml

    made_up, options = json.loads(sys.argv[2])
    nvml.PCI_DEVICES = Path(sys.argv[1]).parent / "pci"
    record(sys.argv[1], MadeUpServer(**made_up), **options)
    print(json.dumps("libnvidia-ml" in Path("/proc/self/maps").read_text()))


def text_lines(hardware):
    """The report's section on those GPUs."""
    section = from_nvml(SimpleNamespace(hardware=hardware))
    lines = text.render(Document([section]), UNWRAPPED).split("\n")
    assert len(lines) == 1 + len(section.rows()), "a name holds a line break"
    return lines
