"""CPU time and memory for opening a large text, and for replaying one very large request.

It downloads GPT-2's tokenizer, and needs 1 GB of temporary room.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

LINE = "INFO 03-01 12:00:00 [loggers.py:1] Avg generation throughput: 100.0 tokens/s, Running: 1\n"
READ = (
    "import sys, pathlib; from specprof.collectors.user_files import open_user_file as o\n"
    "with o(pathlib.Path(sys.argv[1])) as file: sum(map(len, file.blocks()))"
)
NESTED = json.loads("[" * 20 + "]" * 20)
LARGE_BYTES, ALLOWED_BYTES = 14_000_000, 1_990_000


def text(size_bytes: int, letters: str = "etaoin shrdlu ") -> str:
    return "".join(random.Random(0).choices(letters, k=size_bytes // len(letters[0].encode())))


def ids(count: int) -> list[int]:
    return random.Random(0).choices(range(10), k=count)


def chat(turns: int, size_bytes: int) -> dict[str, object]:
    content = text(size_bytes)
    return {"messages": [{"role": r, "content": content} for r in ("user", "assistant")] * turns}


REQUESTS = {
    "14 MB of text": lambda: {"prompt": text(LARGE_BYTES), "completion": "a b"},
    "14 MB of ids": lambda: {"prompt": [1], "completion": ids(LARGE_BYTES // 2)},
    "14 MB of messages": lambda: chat(200_000, 4),
    "14 MB in 14 messages": lambda: chat(7, 10**6),
    "14 MB of choices": lambda: {"prompt": "a", "choices": [{"text": text(10**5)}] * 140},
    "14 MB of tiny choices": lambda: {"prompt": [1], "choices": [{"text": [1, 2]}] * 10**6},
    "a long prompt, often": lambda: {"prompt": ids(10**6), "choices": [{"text": [1]}] * 9999},
    "14 MB of empty objects": lambda: {"prompt": "a", "completion": "a b", "x": [{}] * 4_600_000},
    "16 MB of nested lists": lambda: {"prompt": "a", "completion": "a b", "x": [NESTED] * 390_000},
    "the most text": lambda: {"prompt": "a", "completion": text(ALLOWED_BYTES)},
    "the most, in short tokens": lambda: {"prompt": "a", "completion": text(ALLOWED_BYTES, "1a.")},
    "the most ids": lambda: {"prompt": [1], "completion": ids(ALLOWED_BYTES)},
}


def measure(label: str, *words: str | Path) -> None:
    """Unlike `support.commands.measured`, it takes any program, and a refusal as an outcome."""
    process = subprocess.Popen(
        [sys.executable, *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert process.stderr
    outcome = process.stderr.read().strip().partition(" has ")[2][:50] if status else "read"
    cpu_s = usage.ru_utime + usage.ru_stime
    print(
        f"{label:26} {cpu_s:5.1f} s {usage.ru_maxrss * 1024 / 1e6:5.0f} MB  {outcome}", flush=True
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input")
        for label, line in [("ASCII", LINE), ("UTF-8 with CRLF", f"\u2588{LINE[:-1]}\r\n")]:
            with path.open("wb") as file:
                file.writelines([line.encode() * (10**6 // len(line.encode()))] * 1000)
            measure(f"1 GB of {label}", "-c", READ, path)
        for label, request in REQUESTS.items():
            if not os.fork():  # a child's peak memory would start from this process's own
                path.write_text(json.dumps(request(), separators=(",", ":")))
                os._exit(0)
            os.wait()
            measure(label, "-m", "specprof", "replay", path, "--tokenizer", "openai-community/gpt2")


if __name__ == "__main__":
    main()
