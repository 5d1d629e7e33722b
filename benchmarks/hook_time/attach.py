"""Attaches with stopwatches until its input ends, and then prints what the probe said that it cost.

It runs by its path, on whichever specprof comes first on PYTHONPATH.
usage: attach.py ENGINE PID,... LOG with-hooks|without
"""

import json
import os
import select
import sys
from pathlib import Path

import numpy as np
import psutil

from specprof.collectors.attach.local import LocalCollector
from specprof.collectors.discovery.servers import Server
from specprof.collectors.inject.payload import Adapter, adapter_source
from specprof.model.state import State
from specprof.records import TABLES

engine, pids, log, mode = sys.argv[1:]
processes = [psutil.Process(int(pid)) for pid in pids.split(",")]
stopwatches = Path(__file__).with_name("stopwatches.py").read_text()
# A server runs the same text only once, so each has its own.
settings = f"LOG, HAS_HOOKS = {log!r}, {mode == 'with-hooks'}  # {os.getpid()}"
adapter = Adapter(f"{adapter_source(engine)}\n{settings}\n{stopwatches}")
attachment = LocalCollector(Server(engine, processes), adapter)
own_ns = []
try:
    print(flush=True)
    while not select.select([sys.stdin], [], [], 0.25)[0]:
        tables = attachment.poll()
        if "probe_ns" in TABLES["step_times"] and "step_times" in tables:
            column = TABLES["step_times"].index("probe_ns")
            own_ns += np.concatenate(tables["step_times"])[:, column].tolist()
    attachment.poll()
    assert attachment.state is State.RECORDING, attachment.cause
    assert attachment.facts.notices == [], attachment.facts.notices
finally:
    attachment.detach()
print(json.dumps(own_ns))
