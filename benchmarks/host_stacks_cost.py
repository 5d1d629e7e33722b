"""What py-spy costs a server that is busy in Python, 60 calls deep, and what it costs itself.

Sampled and unsampled rounds alternate, and medians are printed. The server's time is its CPU time,
which other work on the machine disturbs less than the wall's. Its sleeps would show a pause.
"""

import resource
import statistics
import subprocess
import sys
import time

from specprof.collectors.host_stacks import ROUND_S
from specprof.collectors.py_spy import running_py_spy
from tests.support.toy import Toy

ROUNDS = 7
SERVER = """
import json, resource, sys, time

def work(depth):
    return work(depth - 1) if depth else sum([n * n for n in range(2000)])

def sleeps():
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw

for line in sys.stdin:
    end, used_s, slept = time.monotonic() + json.loads(line)["for_s"], time.thread_time(), sleeps()
    steps = 0
    while time.monotonic() < end:
        steps += bool(work(60))
    step_s = (time.thread_time() - used_s) / steps
    print(json.dumps({"step_s": step_s, "sleeps": sleeps() - slept}), flush=True)
"""


def children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def one_round(server):
    plain, before_s = server.ask(for_s=ROUND_S), children_cpu_s()
    with running_py_spy(server.pid, ROUND_S) as spy:
        sampled = server.ask(for_s=ROUND_S)
        assert spy.profile(time.monotonic() + 30).sightings
    return {
        "step_time_ratio": sampled["step_s"] / plain["step_s"],
        "server_sleeps": sampled["sleeps"],
        "py_spy_cores": (children_cpu_s() - before_s) / ROUND_S,
    }


def main():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SERVER], text=True, **pipes) as process:
        try:
            rounds = [one_round(Toy(process)) for _ in range(ROUNDS)]
        finally:
            process.kill()
    for name in rounds[0]:
        values = [each[name] for each in rounds]
        print(f"{name}: {statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})")


if __name__ == "__main__":
    main()
