"""What `--prometheus` adds to recording 8 ranks at 200 steps a second, also under a flood."""

import argparse
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import specprof
from benchmarks.recorder_cost import BATCH, RANKS, WARM_UP_S
from benchmarks.support.servers import running_ranks
from specprof.collectors.processes import cpu_time_s
from tests.support import cli
from tests.support.prometheus import get, url_of

# How many clients scrape, and how long each rests. Without any, there is no exporter.
CASES = {"no exporter": (0, 0), "a scrape a second": (1, 1), "16 clients without rest": (16, 0)}


def keep_scraping(url, rest_s, until_s):
    took_s = []
    while (began_s := time.monotonic()) < until_s:
        assert get(url)[0] == 200
        took_s.append(time.monotonic() - began_s)
        time.sleep(rest_s)
    return took_s


def measure(server, path, clients, rest_s, seconds):
    flags = ["--prometheus", 0] if clients else []
    with cli.attached(server.pid, path, *flags) as command, ThreadPoolExecutor(16) as pool:
        recorder = psutil.Process(command.process.pid)
        time.sleep(WARM_UP_S)
        server.ask()
        began_s, used_s = time.monotonic(), cpu_time_s(recorder)
        jobs = [
            pool.submit(keep_scraping, url_of(command), rest_s, began_s + seconds)
            for _ in range(clients)
        ]
        time.sleep(seconds)
        steps, took_s = server.ask()["steps"], time.monotonic() - began_s
        figures = {
            "specprof's CPU, in cores": (cpu_time_s(recorder) - used_s) / took_s,
            "the server's steps a second": steps / took_s,
        }
        if scrapes_s := [each for job in jobs for each in job.result()]:
            figures["scrapes a second"] = len(scrapes_s) / took_s
            figures["the median scrape, in ms"] = statistics.median(scrapes_s) * 1e3
    return figures | {"steps lost": specprof.load(path).facts.lost_steps}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--rounds", type=int, default=3, help="the cases take turns")
    options, results = parser.parse_args(), {name: [] for name in CASES}
    with running_ranks(RANKS, BATCH, 0) as server:
        for name in [*CASES] * options.rounds:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "x.specprof")
                results[name].append(measure(server, path, *CASES[name], options.seconds))
    for name, rounds in results.items():
        print(f"{name}:")
        for figure in rounds[0]:
            print(f"  {figure}:", ", ".join(f"{each[figure]:.3g}" for each in rounds))
    return not any(each["steps lost"] for rounds in results.values() for each in rounds)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
