"""Time and memory of `specprof report` on large logs.

python -m benchmarks.large_log [--gigabytes 1] [--folder DIR] [KIND ...]

In `requests`, most lines log a request, and no two of those are alike. `access`, `sglang_access`
and `docker_json` have a server's line for each request that it answered. `llamacpp` and
`llamacpp_newer` have the lines that its server prints for each request. `vllm`, `vllm_v0` and
`sglang` hold nothing but lines of statistics, which cost most. `one_line_json` is `access` as
Grafana exports it.
"""

from __future__ import annotations

import json
import random
import tempfile
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path

import click

from benchmarks.support.commands import measured

START = datetime(2026, 1, 1)
Lines = Iterator[tuple[str, int]]  # with the tokens that they say were accepted


def vllm(draw: random.Random) -> Lines:
    for window in count():
        prefix = f"(APIServer pid=1) INFO {START + timedelta(seconds=10 * window):%m-%d %H:%M:%S}"
        running = 1 + window // 20 % 32
        drafts = running * draw.randint(300, 330)
        reached = [draw.randint(drafts * low // 10, drafts * (low + 1) // 10) for low in (7, 5, 3)]
        accepted, shares = sum(reached), ", ".join(f"{n / drafts:.3f}" for n in reached)
        text = (
            f"{prefix} [loggers.py:271] Engine 000: Avg prompt throughput: "
            f"{draw.choice([0, draw.random() * 4000]):.1f} tokens/s, Avg generation throughput: "
            f"{(drafts + accepted) / 10:.1f} tokens/s, Running: {running} reqs, Waiting: 0 reqs, "
            f"GPU KV cache usage: {running * 2.5:.1f}%, Prefix cache hit rate: 40.0%\n"
            f"{prefix} [metrics.py:101] SpecDecoding metrics: Mean acceptance length: "
            f"{1 + accepted / drafts:.2f}, Accepted throughput: {accepted / 10:.2f} tokens/s, "
            f"Drafted throughput: {drafts * 0.3:.2f} tokens/s, Accepted: {accepted} tokens, "
            f"Drafted: {3 * drafts} tokens, Per-position acceptance rate: {shares}, "
            f"Avg Draft acceptance rate: {accepted / drafts / 0.03:.1f}%\n"
        )
        yield text, accepted


def sglang(draw: random.Random) -> Lines:
    for second in count():
        stamp, running = START + timedelta(seconds=second), 1 + second // 20 % 32
        lengths = [2 + draw.random() for _ in range(2)]
        lines = [
            f"[{stamp} TP0] Decode batch, #running-req: {running}, #token: "
            f"{running * draw.randint(100, 4000)}, token usage: 0.20, accept len: {length:.2f}, "
            f"accept rate: {(length - 1) / 3:.2f}, cuda graph: True, gen throughput (token/s): "
            f"{running * length * 80:.2f}, #queue-req: 0\n"
            for length in lengths
        ]
        yield "".join(lines), 0


def llamacpp(draw: random.Random, repeats_slot: bool = False) -> Lines:
    calls = total = 0
    for task in count(1):
        steps, accepted = draw.randint(50, 200), draw.randint(20, 150)
        calls, total, tokens = calls + steps, total + accepted, steps + accepted + 1
        at = f"{task // 10}.{task % 10 * 6:02}.208.994 I"
        slot = f"id  {task % 4} | task {task} |"
        timings = [
            "prompt eval time =     243.22 ms /    81 tokens (    3.00 ms per token,   333.03 "
            "tokens per second)",
            f"       eval time = {steps * 30:10.2f} ms / {tokens:5} tokens "
            f"({steps * 30 / tokens:8.2f} ms per token, {tokens / steps / 0.03:8.2f} tokens per "
            "second)",
            f"      total time = {steps * 30 + 243.22:10.2f} ms / {tokens + 81:5} tokens",
            f"draft acceptance rate = {accepted / steps / 4:.5f} ({accepted:5} accepted / "
            f"{4 * steps:5} generated)",
        ]
        head = f"{at} slot print_timing: {slot} "
        lines = [
            f"{at} slot get_availabl: {slot} selected slot by LRU, t_last = {task * 6000}",
            f"{at} slot launch_slot_: {slot} processing task, is_child = 0",
            *([head + line for line in timings] if repeats_slot else [head, *timings]),
            f"{at} statistics draft-simple: #calls(b,g,a) = {task} {calls} {calls}, #gen drafts = "
            f"{calls}, #acc drafts = {calls // 2}, #gen tokens = {4 * calls}, #acc tokens = "
            f"{total}, dur(b,g,a) = 0.001, {calls * 5:.3f}, 0.004 ms",
            f"{at} slot      release: {slot} stop processing: n_tokens = 112, truncated = 0",
            f"{at} srv  update_slots: all slots are idle",
        ]
        yield "\n".join([*lines, ""]), accepted


def llamacpp_newer(draw: random.Random) -> Lines:
    return llamacpp(draw, repeats_slot=True)


def vllm_v0(draw: random.Random) -> Lines:
    drafts = total = 0
    for window in count():
        prefix = f"INFO {START + timedelta(seconds=5 * window):%m-%d %H:%M:%S} metrics.py:455]"
        steps, accepted = draw.randint(150, 170), draw.randint(100, 300)
        drafts, total = drafts + steps, total + accepted
        text = (
            f"{prefix} Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: "
            f"{steps / 5:.1f} tokens/s, Running: 1 reqs, Swapped: 0 reqs, Pending: 0 reqs, GPU KV "
            f"cache usage: 2.5%, CPU KV cache usage: 0.0%.\n{prefix} Speculative metrics: Draft "
            f"acceptance rate: {total / drafts / 3:.3f}, System efficiency: "
            f"{(1 + total / drafts) / 4:.3f}, Number of speculative tokens: 3, Number of accepted "
            f"tokens: {total}, Number of draft tokens: {3 * drafts}, Number of emitted tokens: "
            f"{drafts + total}.\n"
        )
        yield text, accepted


def requests(draw: random.Random) -> Lines:
    for text, accepted in vllm(draw):
        prefix = text[: text.index(" [")]
        others = [
            f"{prefix} [logger.py:47] Received request chatcmpl-{draw.getrandbits(128):x}: params: "
            "SamplingParams(n=1, temperature=0.7, top_p=1.0, max_tokens=512, min_tokens=0)\n"
            f'(APIServer pid=1) INFO:     127.0.0.1:{draw.randint(30000, 60000)} - "POST '
            '/v1/chat/completions HTTP/1.1" 200 OK\n'
            for _ in range(20)
        ]
        yield "".join([text, *others]), accepted


def access(draw: random.Random, lines: Lines | None = None, each: int = 20) -> Lines:
    for text, accepted in lines or vllm(draw):
        ports = (draw.randint(30000, 60000) for _ in range(each))
        answered = '- "POST /v1/chat/completions HTTP/1.1" 200 OK\n'
        yield "".join([text, *(f"INFO:     127.0.0.1:{n} {answered}" for n in ports)]), accepted


def sglang_access(draw: random.Random) -> Lines:
    def with_prefills() -> Lines:
        for text, accepted in sglang(draw):
            prefill = (
                f"{text[: text.index(']')]}] Prefill batch, #new-seq: 1, #new-token: "
                f"{draw.randint(9, 4000)}, #cached-token: 0, token usage: 0.20, #running-req: 3, "
                "#queue-req: 0\n"
            )
            yield text + prefill * 2, accepted

    return access(draw, with_prefills(), each=2)


def docker_json(draw: random.Random) -> Lines:
    rest = {"stream": "stdout", "time": "2026-01-01T00:00:00.123456789Z"}
    for text, accepted in access(draw):
        lines = (json.dumps({"log": line, **rest}) for line in text.splitlines(keepends=True))
        yield "".join(f"{line}\n" for line in lines), accepted


def one_line_json(draw: random.Random) -> Lines:
    rest = {"timestamp": "1767225600123456789", "fields": {"namespace": "prod", "pod": "llm-0"}}
    yield "[", 0
    for text, accepted in access(draw):
        lines = (json.dumps({"line": line, **rest}) for line in text.splitlines())
        yield "".join(f"{line}," for line in lines), accepted


KINDS: dict[str, Callable[[random.Random], Lines]] = {
    kind.__name__: kind
    for kind in (
        *(requests, access, sglang_access, llamacpp, llamacpp_newer, docker_json),
        *(vllm, vllm_v0, sglang, one_line_json),
    )
}


def write_log(path: Path, kind: str, size_bytes: float) -> int:
    """Returns the accepted tokens."""
    accepted = 0
    with path.open("w") as file:
        for text, tokens in KINDS[kind](random.Random(0)):
            size_bytes, accepted = size_bytes - file.write(text), accepted + tokens
            if size_bytes <= 0:
                break
        file.write("{}]" if kind == "one_line_json" else "")
    return accepted


@click.command()
@click.argument("kinds", nargs=-1, type=click.Choice(list(KINDS)))
@click.option("--gigabytes", default=1.0)
@click.option("--folder", type=click.Path(exists=True), help="Where the log is kept meanwhile.")
def main(kinds: tuple[str, ...], gigabytes: float, folder: str | None) -> None:
    for kind in kinds or KINDS:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            log = Path(scratch, "server.log")
            accepted = write_log(log, kind, gigabytes * 1e9)
            run = measured("report", log, "--json")
        result = json.loads(run.output)
        if (result["counts"]["accepted"] or 0) != accepted or len(result["runs"]) != 1:
            raise click.ClickException(f"{kind}: the report did not count the whole log as one run")
        print(f"{kind}, {gigabytes:g} GB: {run}")


if __name__ == "__main__":
    main()
