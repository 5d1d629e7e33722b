"""Having `specprof tune` make runs of the small server in tests/servers."""

import json
import sys
from collections import defaultdict

import psutil

import specprof
from specprof.collectors.processes import is_alive
from tests.support import cli
from tests.support.rig import free_port
from tests.support.toy import SERVERS

SMALL_SERVER = SERVERS / "completions_server.py"
WITH_LOOKUP = '--speculative-config {"method": "ngram", "num_speculative_tokens": {k}}'
LOAD_SCRIPT = """
import json, os, sys, urllib.request
port, concurrency = sys.argv[1:]
print("a private answer")
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
for number in range(4):
    body = {"prompt": f"own {number}", "max_tokens": 9, "user": f"{concurrency} {os.getpid()}"}
    direct.open(f"http://127.0.0.1:{port}/v1/completions", json.dumps(body).encode()).read()
"""


class SmallSweep:
    def __init__(self, home, prompts=40):
        self.home, self.folder, self.port = home, home / "runs", free_port()
        self.journal, self.traffic = home / "journal.jsonl", home / "traffic.jsonl"
        self.script = SMALL_SERVER
        self.write_traffic({"prompt": f"question {n}", "max_tokens": 9} for n in range(prompts))

    def write_traffic(self, lines):
        self.traffic.write_text("".join(f"{json.dumps(line)}\n" for line in lines))

    def load_command(self):
        (self.home / "load.py").write_text(LOAD_SCRIPT)
        return f"{sys.executable} {self.home / 'load.py'} {self.port} {{concurrency}}"

    def words(self, *options, server=(), flags=WITH_LOOKUP):
        """Later options take the place of these."""
        load = () if "--load" in options else ("--traffic", self.traffic)
        usual = ("--url", f"127.0.0.1:{self.port}", "-o", self.folder, "--concurrency", "1,2")
        command = (sys.executable, self.script, "serve", "--port", self.port)
        command += ("--journal", self.journal, *server)
        return ("tune", "--with", flags, *usual, *load, *options, "--", *command)

    def run(self, *options, server=(), flags=WITH_LOOKUP, **how):
        result = cli.run_as_process(*self.words(*options, server=server, flags=flags), **how)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def entries(self, key):
        lines = self.journal.read_text().split("\n")[:-1] if self.journal.exists() else []
        return [entry for entry in map(json.loads, lines) if key in entry]

    def started_lengths(self):
        return [entry["length"] for entry in self.entries("started")]

    def prompts_by_process(self):
        prompts = defaultdict(list)
        for entry in self.entries("prompt"):
            prompts[entry["pid"]].append(entry["prompt"])
        return list(prompts.values())

    def finished(self):
        return sorted(path.stem for path in self.folder.glob("*.specprof"))

    def recording(self, name):
        return specprof.load(self.folder / f"{name}.specprof")

    def survivors(self):
        """Of the servers, their keepers and whatever they started."""
        return living(pid for entry in self.entries("started") for pid in entry["started"])


def living(pids):
    return [p.pid for p in map(_process, pids) if p is not None and is_alive(p)]


def _process(pid):
    try:
        return psutil.Process(pid)
    except psutil.NoSuchProcess:
        return None
