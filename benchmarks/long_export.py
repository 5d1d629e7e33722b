"""Whether disk, memory and the cost of a refresh stay flat when far more than the cap is fed.

The steps are those of long_recording: 8 ranks, 100 a second, batch 8 and 120 all-reduces. They go
through the real writer and the real exporter as fast as they can, on a clock that follows them.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks.long_recording import (
    FACTS,
    REAL_STEPS,
    STEPS_PER_BLOCK,
    STEPS_PER_S,
    assembled_blocks,
    later,
)
from benchmarks.support.results import show
from specprof.analysis.references import References
from specprof.commands.options import DEFAULT_WINDOW_S
from specprof.model.state import State
from specprof.recording.blocks import pack
from specprof.recording.reader import Recording
from specprof.recording.stores import FileStore, MemoryStore
from specprof.recording.writer import Writer
from specprof.session.analyser import Analyser
from specprof.session.live.run import HELD_BYTES
from specprof.session.sinks.exporter import Exporter, window_analysis
from tests.support.prometheus import scrape

STEPS_A_SAMPLE = 30 * STEPS_PER_S
MOST_GROWTH = {"memory": 1.1, "disk": 1.1, "refresh": 1.5, "commit": 1.5}
UNITS = {"memory": "MB", "disk": "MB", "refresh": "ms of CPU", "commit": "ms of CPU"}


def feed(path, writer, blocks, steps):
    """Yields the costs after each half minute of steps."""
    first = 0
    analyse = window_analysis(writer.store, Analyser(None, References()))
    exporter = Exporter("0", DEFAULT_WINDOW_S, lambda: first / STEPS_PER_S)
    with closing(exporter.server):
        commits_s = []
        for first in range(0, steps, STEPS_PER_BLOCK):
            repeats, at = divmod(first, REAL_STEPS)
            block = blocks[at // STEPS_PER_BLOCK].items()
            tables = {name: [later(name, rows, repeats * REAL_STEPS)] for name, rows in block}
            began_s = time.thread_time()
            writer.append(tables, FACTS)
            exporter.take(tables, FACTS, State.RECORDING)
            commits_s.append(time.thread_time() - began_s)
            if (fed := first + STEPS_PER_BLOCK) % STEPS_A_SAMPLE:
                continue
            began_s = time.thread_time()
            assert exporter.refresh(analyse) is None
            refresh_s, values = time.thread_time() - began_s, scrape(exporter.server.url)
            assert values["steps_total"] == fed
            assert "step_part_seconds{part=transfer}" in values
            yield {
                "memory": psutil.Process().memory_info().rss / 1e6,
                "disk": sum(file.stat().st_size for file in path.parent.iterdir()) / 1e6,
                "file": os.path.getsize(path) if path.exists() else 0,
                "refresh": refresh_s * 1e3,
                "commit": statistics.mean(commits_s) * 1e3,
                "longest": max(commits_s) * 1e3,
            }
            commits_s = []


def measure(writes_file, minutes, max_bytes):
    blocks = [tables for tables, _ in assembled_blocks()]
    steps = round(minutes * 2) * STEPS_A_SAMPLE
    fed_bytes = sum(len(pack(rows)) for b in blocks for rows in b.values()) * steps / REAL_STEPS
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "x.specprof")
        writer = Writer((FileStore if writes_file else MemoryStore)(path, max_bytes=max_bytes))
        samples = list(feed(path, writer, blocks, steps))
        writer.close()
        recording = Recording(writer.store)
    assert recording.facts.trimmed_steps + len(recording.steps) == steps
    assert recording.facts.trimmed_steps > steps / 2, "feed more, or lower the cap"
    assert not recording.damaged

    print(f"{'a capped file' if writes_file else 'no file'}, {max_bytes / 1e6:g} MB:")
    show("  fed", fed_bytes / 1e6, "MB")
    show("  kept", len(recording.steps) / STEPS_PER_S / 60, "minutes")
    largest_bytes = max(sample["file"] for sample in samples)
    show("  largest file", largest_bytes / 1e6, "MB", max_bytes / 1e6)
    show("  longest commit", max(sample["longest"] for sample in samples), "ms of CPU")
    quarter, is_met = len(samples) // 4, largest_bytes <= max_bytes
    for name, growth in MOST_GROWTH.items():
        early, late = (
            statistics.median(sample[name] for sample in part)
            for part in (samples[quarter : 2 * quarter], samples[-quarter:])
        )
        show(f"  {name}, second quarter", early, UNITS[name])
        show(f"  {name}, last quarter", late, UNITS[name], early * growth)
        is_met &= late <= early * growth
    return is_met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--max-mb", type=float, default=HELD_BYTES / 1e6)
    parser.add_argument("--only", choices=["file", "memory"])
    options, results = parser.parse_args(), []
    for mode in [options.only] if options.only else ["file", "memory"]:
        with ProcessPoolExecutor(1) as fresh:  # so that each has a heap of its own
            job = fresh.submit(measure, mode == "file", options.minutes, int(options.max_mb * 1e6))
            results.append(job.result())
    return all(results)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
