"""What one sample of a rank's waits for a core costs specprof, by the rank's number of threads."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from specprof.collectors.collector import ServerProcess
from specprof.collectors.cpu.extension import ProcessSampler

RANK = """
import sys, threading
for _ in range(int(sys.argv[1]) - 1):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
print(flush=True)
sys.stdin.read()
"""


def sample_ms(threads):
    command = [sys.executable, "-c", RANK, str(threads)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as rank:
        rank.stdout.readline()
        sampler, costs_ms = ProcessSampler(ServerProcess(rank.pid, 0), Path("/proc")), []
        for _ in range(50):
            began_s = time.thread_time()
            sampler.sample()
            costs_ms.append(1000 * (time.thread_time() - began_s))
    return statistics.median(costs_ms)


if __name__ == "__main__":
    for count in (10, 100, 500):
        print(f"{count:>4} threads: {sample_ms(count):.2f} ms a sample")
