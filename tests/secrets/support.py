"""Places where a marker is planted, and a search of all that the verbs put out."""

import gzip
import json
import os
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

from tests.support import cli
from tests.support.run import SAMPLES

MARK = "zq7mark"  # each secret has it, with a word for where it was planted
URL = f"https://me:{MARK}pw/@#{MARK}@models.example/llama.gguf?X-Amz-Signature={MARK}sig"
OTHER_HOME = f"/home/{MARK}user"
KEYS = (
    *("--api-key", f"sk-{MARK}flag", f"{MARK}second", f"--hf-token=hf_{MARK}flag"),
    *("-hft", f"hf_{MARK}short", "--token", f"hf_{MARK}bare"),
)
SERVER = f"""
import os, sys
sys.path.insert(0, {str(SAMPLES)!r})
import custom_server
print("args:", sys.argv[1:], os.environ["HF_TOKEN"], os.environ["HTTPS_PROXY"], flush=True)
print("token=hf_{MARK}a", dict(token="hf_{MARK}b"), "Authorization: Bearer sk-{MARK}c")
print("each alone:", *sorted(sys.argv[1:]))
print("Received request 1: prompt: '{MARK} words', prompt_token_ids: [1]", flush=True)
del sys.argv[1:]
custom_server.main()
"""
DESCRIBE = f"""
def describe(engine):
    settings = {{"draft": "{URL}", "tokenizer": "{OTHER_HOME}/tok", "api_key": "{MARK}"}}
    return {{"method": "ngram", "draft_depth": 4, "model": "{URL}", "settings": settings}}
"""


class Planted:
    """A home folder with the marker in its name. Inputs are in it, and outputs in `out`."""

    def __init__(self, folder):
        self.home = folder / f"{MARK}home"
        self.out = self.home / "out"
        self.out.mkdir(parents=True)
        self.environment = os.environ | {
            "SUDO_USER": "",
            "HOME": str(self.home),
            "TMPDIR": str(self.out),
            "HF_TOKEN": f"hf_{MARK}env",
            "HF_HUB_OFFLINE": "1",
            "SPECPROF_API_KEY": f"{MARK}envkey",
            "HTTPS_PROXY": f"http://me:{MARK}proxy@127.0.0.1:9",
            **dict.fromkeys(("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"), ""),
        }
        self.options = {"env": self.environment, "cwd": self.out}
        adapter = (SAMPLES / "custom_adapter.py").read_text() + DESCRIBE
        self.adapter = self.file("own_adapter.py", adapter.replace(r"custom_server\.", r"serve\."))
        self.server = (sys.executable, self.file("serve.py", SERVER), "--model", URL, *KEYS)

    def file(self, name, text):
        (self.home / name).write_text(text)
        return self.home / name

    def run(self, *arguments, shows, exit_code=0):
        """`shows` is what stood beside a marker, and so proves that the verb met it."""
        result = cli.run(*arguments, **self.options)
        assert result.returncode == exit_code, result.stderr
        assert_clean(result.stdout + result.stderr, shows)

    def assert_files_are_clean(self):
        """But for the server's own log, as long as only its owner can read that."""
        for path in self.out.rglob("*"):
            if path.is_file() and (path.suffix != ".log" or path.stat().st_mode & 0o077):
                assert_clean(content_of(path))


def content_of(path):
    data = Path(path).read_bytes()
    with suppress(gzip.BadGzipFile):
        data += gzip.decompress(data)
    return data.decode("latin-1")


def assert_clean(text, shows=""):
    assert MARK not in text.lower(), text[max(text.lower().find(MARK) - 200, 0) :][:400]
    assert shows in text, text[:2000]


def as_an_older_release_left_it(recording, **facts):
    notice = f"the baseline {OTHER_HOME}/plain.log of {URL} was not used"
    facts = {"model": URL, "notices": [notice], "settings": {"draft": URL}, **facts}
    with closing(sqlite3.connect(recording)) as database, database:
        rows = [(name, json.dumps(value)) for name, value in facts.items()]
        database.executemany("REPLACE INTO facts VALUES (?, ?)", rows)
    assert MARK in content_of(recording)
    return recording
