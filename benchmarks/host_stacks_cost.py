"""What py-spy costs a server that is busy in Python, 60 calls deep, and what it costs itself.

Two copies of the server take short runs by turns on one core, and py-spy samples one of them in
every other round. The figure is how far that moves its step time from the other's.
"""

import math
import resource
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

from benchmarks.support.results import shift, show
from benchmarks.support.servers import SERVER_CORE, leave_server_core
from specprof.collectors.host_stacks.extension import ROUND_S
from specprof.collectors.host_stacks.py_spy import running_py_spy
from tests.support.toy import Toy

ROUNDS = 6
SERVER = f"""
import json, os, resource, sys, time

os.sched_setaffinity(0, [{SERVER_CORE}])

def work(depth, action):
    return work(depth - 1, action) if depth else action()

def sleeps():
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw

def compute():
    return sum([n * n for n in range(2000)])

# It waits as deep in its stack as it works, so that each sample reads as much.
while work(60, sys.stdin.readline):
    start_s, slept = time.perf_counter(), sleeps()
    for _ in range(200):
        work(60, compute)
    print(json.dumps([time.perf_counter() - start_s, sleeps() - slept]), flush=True)
"""


def children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def take_turns(server, control):
    """For the length of one of py-spy's rounds: the ratios' logarithms, and the server's sleeps."""
    end_s, ratios, sleeps = time.monotonic() + ROUND_S, [], 0
    while time.monotonic() < end_s:
        (own_s, slept), (plain_s, _) = server.ask(), control.ask()
        ratios.append(math.log(own_s / plain_s))
        sleeps += slept
    return ratios, sleeps


def main():
    plain, sampled, sleeps, cores = [], [], 0, []
    with ExitStack() as stack:
        servers = []
        for _ in range(2):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = subprocess.Popen([sys.executable, "-c", SERVER], text=True, **pipes)
            servers.append(Toy(stack.enter_context(process)))
        leave_server_core()
        for _ in range(ROUNDS):
            plain += take_turns(*servers)[0]
            before_s = children_cpu_s()
            with running_py_spy(servers[0].pid, ROUND_S) as spy:
                ratios, slept = take_turns(*servers)
                assert spy.profile(time.monotonic() + 30).samples
            sampled, sleeps = sampled + ratios, sleeps + slept
            cores.append((children_cpu_s() - before_s) / ROUND_S)
    slower, error = shift(sampled, plain)
    show("added to the server's step", 100 * math.expm1(slower), "%", give_or_take=100 * error)
    show("times that the server slept in a step", sleeps, at_most=0)
    show("py-spy's own CPU", statistics.median(cores), "cores")


if __name__ == "__main__":
    main()
