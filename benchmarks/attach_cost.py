"""How long `specprof attach` takes to start on 8 ranks under traffic, and how it pauses them.

Each round has a new server. The pause is the most that one step was late, and it is shown beside
the same figure for an equally long time without specprof.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.support.commands import AS_INSTALLED, SPECPROF, recording
from benchmarks.support.results import show
from benchmarks.support.servers import running_ranks

HELP_RUNS = 15


def one_round(path, options):
    with running_ranks(options.ranks, batch=8, python=options.python) as server:
        server.ask()
        start_s = time.monotonic()
        with recording(server.pid, path) as (_, line):
            start_up_s, attaching = time.monotonic() - start_s, server.ask()
        assert f"{options.ranks} rank" in line, line
        server.ask()
        time.sleep(start_up_s)
        alone = server.ask()
    return start_up_s, attaching["pause_ms"], alone["pause_ms"], attaching["lost_ms"]


def help_s():
    start_s = time.monotonic()
    subprocess.run([SPECPROF, "--help"], stdout=subprocess.DEVNULL, env=AS_INSTALLED, check=True)
    return time.monotonic() - start_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="the server's; it needs numpy")
    parser.add_argument("--ranks", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rounds = [one_round(Path(folder, "x.specprof"), options) for _ in range(options.rounds)]
    start_up_s, pause_ms, alone_ms, lost_ms = map(statistics.median, zip(*rounds, strict=True))
    show(f"to `recording`, {options.ranks} ranks", start_up_s, "s", at_most=1)
    show("longest pause", pause_ms, "ms", at_most=20)
    show("longest pause without specprof", alone_ms, "ms")
    show("all pauses together", lost_ms, "ms")
    show("specprof --help", statistics.median(help_s() for _ in range(HELP_RUNS)), "s", at_most=0.2)


if __name__ == "__main__":
    main()
