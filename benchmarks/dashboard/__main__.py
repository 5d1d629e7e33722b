"""How soon a key shows, and what a refresh costs after a minute and after an hour.

The load is that of server.py. Keys go to the real dashboard in a pseudo-terminal of
160x48 while it records and analyses. usage: [keys | refresh]
"""

import json
import os
import random
import select
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import specprof
from benchmarks.dashboard.server import ANALYSER, STEPS_PER_S, write_history
from specprof.recording.writer import Writer
from specprof.session.dashboard import RecordingFeed
from tests.support.terminal import in_terminal

ROUNDS, REFRESHES, WINDOW_S = 12, 15, 60
RIGHT, DOWN = "\x1b[C", "\x1b[B"
# Each key, and a phrase that is sent once it has taken effect.
KEYS = [
    ("2", "sort by"),
    (DOWN, "steps: "),
    ("r", "▲"),
    ("r", "▼"),
    ("\r", "other steps"),
    ("\r", "sort by"),
    ("3", "by batch size"),
    ("4", "PCIe link and topology"),
    ("5", "with the others as set"),
    (RIGHT, "what if"),
    ("t", "plain today"),
    ("6", "gain if one part were good"),
    ("?", "coverage"),
    ("p", "Resume"),
    ("p", "Pause"),
    ("1", "step budget over"),
]


def shown_after_ms(terminal, key, phrase):
    """Until the end of the frame that has the phrase. Nothing is parsed meanwhile."""
    while select.select([terminal.fd], [], [], 0)[0]:
        os.read(terminal.fd, 65536)
    began, last, sent = time.perf_counter(), 0.0, b""
    terminal.press(key)
    while select.select([terminal.fd], [], [], 0.004 if phrase.encode() in sent else 5)[0]:
        sent, last = sent + os.read(terminal.fd, 65536), time.perf_counter()
        assert last - began < 5, f"{phrase!r} never came"
    assert phrase.encode() in sent, f"{phrase!r} never came"
    return 1000 * (last - began)


def time_keys(folder):
    path, pause = Path(folder, "live.specprof"), random.Random(0).uniform
    command = (sys.executable, "-m", "benchmarks.dashboard.server")
    with in_terminal(path, size=(160, 48), command=command, COLORTERM="truecolor") as terminal:
        terminal.wait_for("step budget")
        first_steps, began = len(specprof.load(path).steps), time.monotonic()
        times_ms = []
        for key, phrase in KEYS * ROUNDS:
            time.sleep(pause(0.1, 0.3))
            times_ms.append(shown_after_ms(terminal, key, phrase))
        seconds = time.monotonic() - began
        steps = len(specprof.load(path).steps) - first_steps
        terminal.press("q")
        assert terminal.exit_code() == 0
    p50, p95, p99, worst = np.percentile(times_ms, [50, 95, 99, 100]).round(1).tolist()
    return {
        "presses": len(times_ms),
        "key_ms": {"median": p50, "p95": p95, "p99": p99, "worst": worst},
        "slowest_key": KEYS[int(np.argmax(times_ms)) % len(KEYS)],
        "recorded_steps_per_s": round(steps / seconds),
    }


def time_refreshes(folder):
    # A second more than the window, so that both files are read the same way.
    paths = {seconds: Path(folder, f"{seconds}.specprof") for seconds in (WINDOW_S + 1, 3600)}
    for seconds, path in paths.items():
        writer = Writer(path)
        write_history(writer, seconds)
        writer.close()
    costs_ms = {seconds: [] for seconds in paths}
    for _ in range(REFRESHES):
        for seconds, path in paths.items():
            began = time.process_time()
            details = RecordingFeed(path, ANALYSER, "").read(WINDOW_S)
            costs_ms[seconds].append(1000 * (time.process_time() - began))
            assert abs(details.report.steps - WINDOW_S * STEPS_PER_S) <= 1
    minute_ms, hour_ms = map(statistics.median, costs_ms.values())
    return {
        "refresh_cpu_ms": {"after_a_minute": round(minute_ms), "after_an_hour": round(hour_ms)},
        "hour_to_minute": round(hour_ms / minute_ms, 2),
    }


if __name__ == "__main__":
    parts = {"keys": time_keys, "refresh": time_refreshes}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or parts:
            print(json.dumps(parts[name](scratch)), flush=True)
