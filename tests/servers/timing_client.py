"""A load that shares no code with specprof's client, and adds its own figures to a file.

Its arguments are the port, a traffic file, the number of requests at once, and that file.
"""

import json
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

port, traffic, concurrency, figures = sys.argv[1:]
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def ask(line):
    body = json.loads(line) | {"stream": True, "stream_options": {"include_usage": True}}
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/v1/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    with direct.open(request) as reply:
        events = [(time.monotonic(), json.loads(each[6:])) for each in reply if b"{" in each]
    times_s = [at_s for at_s, chunk in events if chunk["choices"]]
    return events[-1][1]["usage"]["completion_tokens"], times_s[-1] - times_s[0]


began_s = time.monotonic()
with ThreadPoolExecutor(int(concurrency)) as pool:
    tokens, seconds = zip(*pool.map(ask, Path(traffic).read_text().splitlines()), strict=True)
own = {
    "tokens_per_s": sum(tokens) / (time.monotonic() - began_s),
    "token_ms": 1000 * sum(seconds) / (sum(tokens) - len(tokens)),
}
with open(figures, "a") as file:
    file.write(f"{json.dumps(own)}\n")
