"""Remake the recordings in samples/. usage: python -m scripts.make_samples [NAME...]

Each is a real attach to a two-rank transformers server. A sample is replaced only if its verdict
is its name, which needs two quiet cores.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from specprof.samples.launcher import running_server
from specprof.samples.traffic import send
from tests.support import cli

ROOT = Path(__file__).parents[1]
SERVER = [sys.executable, str(ROOT / "benchmarks/servers/steered.py")]
PROMPTS, TOKENS, PAGE_BYTES = ("one", "two", "three", "four", "five"), 96, 1024
PLAIN_TOKENS = 12  # steps without a draft, from which a baseline is estimated
VERIFY_MS = 80
# The drafter's chance at each position, and the delays.
SAMPLES = {
    "healthy": (0.8, {"verify": 320}),
    "proposer": (0.2, {}),
    "interconnect": (0.75, {"link": 40}),
    "rank-skew": (0.75, {"rank1": 120}),
    "draft-cost": (0.85, {"position": 50}),
    "host": (0.75, {"host": 70}),
}
PLACES = {
    "verify": "forward pass",
    "link": "all-reduce",
    "rank1": "forward pass of rank 1",
    "position": "drafted position",
    "host": "step's stopping criteria",
}


def record(server, path, hit_rate, delays_ms):
    drafter = {"drafter": "assistant", "k": 3, "hit_rate": hit_rate}
    with cli.attached(server.pids[0], path):
        send(server.port, prompt=PROMPTS[0], tokens=PLAIN_TOKENS, delays_ms=delays_ms)
        for prompt in PROMPTS:
            send(server.port, prompt=prompt, tokens=TOKENS, delays_ms=delays_ms, **drafter)


def label_and_shrink(path, hit_rate, delays_ms):
    delays = " and ".join(f"{ms} ms in each {PLACES[at]}" for at, ms in delays_ms.items())
    notice = (
        f"this sample is a tiny random model on a CPU. Planted in it: {delays}, and a drafter "
        f"that is right {hit_rate:.0%} of the time"
    )
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        (text,) = db.execute("SELECT json FROM facts WHERE name = 'notices'").fetchone()
        notices = json.dumps([notice, *json.loads(text)])
        db.execute("UPDATE facts SET json = ? WHERE name = 'notices'", (notices,))
        db.execute(f"PRAGMA page_size = {PAGE_BYTES}")
        db.execute("VACUUM")


def main(names):
    missed = []
    with running_server(SERVER, ranks=2) as server, tempfile.TemporaryDirectory() as folder:
        for prompt, tokens in [(PROMPTS[0], PLAIN_TOKENS), *((p, TOKENS) for p in PROMPTS)]:
            send(server.port, prompt=prompt, tokens=tokens)  # the server wants each prompt once
        for name in names:
            path, (hit_rate, planted_ms) = Path(folder, f"{name}.specprof"), SAMPLES[name]
            delays_ms = {"verify": VERIFY_MS, **planted_ms}
            record(server, path, hit_rate, delays_ms)
            label_and_shrink(path, hit_rate, delays_ms)
            verdict = cli.report(path)["verdict"]
            print(f"{name}: {verdict['limit']}. {verdict['summary']}", flush=True)
            if verdict["limit"] == name:
                shutil.copy(path, ROOT / "samples")
            else:
                missed.append(name)
    return f"not replaced: {', '.join(missed)}" if missed else None


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SAMPLES):
        sys.exit(f"no sample is named {', '.join(unknown)}. They are {', '.join(SAMPLES)}.")
    sys.exit(main(sys.argv[1:] or list(SAMPLES)))
