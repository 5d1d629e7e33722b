"""Reports on text, lines in the engines' formats, and what happens to text in a paste."""

import gzip
import html
import json
import re
import textwrap
from datetime import datetime, timedelta
from pathlib import Path

from click.testing import CliRunner

from specprof.cli import verbs

PASTES = Path(__file__).parents[1] / "fixtures" / "pastes"
START = datetime(2026, 3, 1, 12)


def output_of(*arguments, piped=None):
    """In this process, which is much quicker. A user's error is raised."""
    words = list(map(str, arguments))
    result = CliRunner().invoke(verbs, words, input=piped, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def report(text, *arguments):
    def refuse(name):
        raise AssertionError(f"{name} is not JSON")

    printed = output_of("report", "-", "--json", *arguments, piped=text)
    return json.loads(printed, parse_constant=refuse)


def vllm_window(second, running, drafts=0, reached=(), plain_steps=0, **more):
    """Ten seconds in which `reached[i]` of the drafts were accepted as far as position i."""
    prefix = f"(APIServer pid={more.get('pid', 1)}) INFO {_at(second):%m-%d %H:%M:%S}"
    accepted = sum(reached)
    text = (
        f"{prefix} [loggers.py:1] Engine {more.get('engine', 0):03}: Avg prompt throughput: "
        f"{more.get('prompt', 0):.1f} tokens/s, Avg generation throughput: "
        f"{(drafts + plain_steps + accepted) / 10:.1f} tokens/s, Running: {running} reqs, Waiting: "
        f"0 reqs, GPU KV cache usage: 5.0%, Prefix cache hit rate: {more.get('hits', 0):.1f}%\n"
    )
    if not drafts:
        return text
    drafted = more.get("drafted", drafts * len(reached))
    return text + (
        f"{prefix} [metrics.py:1] SpecDecoding metrics: Mean acceptance length: "
        f"{1 + accepted / drafts:.2f}, Accepted throughput: {accepted / 10:.2f} tokens/s, Drafted "
        f"throughput: {drafted / 10:.2f} tokens/s, Accepted: {accepted} tokens, Drafted: {drafted} "
        f"tokens, Per-position acceptance rate: {', '.join(f'{n / drafts:.3f}' for n in reached)}, "
        f"Avg Draft acceptance rate: {100 * accepted / drafted:.1f}%\n"
    )


def vllm_run(windows=8, start_s=0, running=1, step_ms=25, shares=(0.8, 0.5, 0.2), **more):
    steps = round(10_000 / step_ms * running)
    counts = {"drafts": steps, "reached": [round(steps * share) for share in shares]}
    counts = counts if shares else {"plain_steps": steps}
    return "".join(vllm_window(start_s + 10 * n, running, **counts, **more) for n in range(windows))


def sglang_line(second, running, step_ms, length=None, ranks="TP0", graph=True):
    accept = "" if length is None else f"accept len: {length:.2f}, accept rate: 0.50, "
    return (
        f"[{_at(second)} {ranks}] Decode batch, #running-req: {running}, #token: {running * 200}, "
        f"token usage: 0.10, {accept}cuda graph: {graph}, gen throughput (token/s): "
        f"{running * (length or 1) * 1000 / step_ms:.2f}, #queue-req: 0\n"
    )


def sglang_prefill(second, running):
    return (
        f"[{_at(second)} TP0] Prefill batch, #new-seq: 1, #new-token: 9, #cached-token: 0, "
        f"token usage: 0.10, #running-req: {running}, #queue-req: 0\n"
    )


def llamacpp_request(slot, tokens, accepted, drafted, totals):
    """`totals` are the drafter's requests, calls, drafts, drafted and accepted tokens."""
    requests, calls, drafts, all_drafted, all_accepted = totals
    return (
        f"slot print_timing: id  {slot} | task 7 | \n"
        "prompt eval time =     100.00 ms /    10 tokens (   10.00 ms per token)\n"
        f"       eval time = {(tokens - 1 - accepted) * 20:10.2f} ms / {tokens:5} tokens\n"
        f"draft acceptance rate = 0.50000 ({accepted:5} accepted / {drafted:5} generated)\n"
        f"statistics draft: #calls(b,g,a) = {requests} {calls} {drafts}, #gen drafts = {drafts}, "
        f"#acc drafts = 1, #gen tokens = {all_drafted}, #acc tokens = {all_accepted}, "
        f"dur(b,g,a) = 0.001, {calls * 4:.3f}, 0.004 ms\n"
    )


def _at(second):
    return START + timedelta(seconds=second)


def _each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


def _prefixed(prefix):
    return _each_line(lambda line: prefix + line)


def _folded(width):
    return _each_line(lambda line: "\n".join(re.findall(f".{{1,{width}}}", line.expandtabs())))


def _wrapped(width, indent=""):
    options = {"subsequent_indent": indent, "break_long_words": False}
    return _each_line(lambda line: textwrap.fill(line, width, **options))


def _coloured(text):
    return re.sub(r"(?<=[:=] )([\d.]+)|(\(\w+ pid=\d+\))", "\x1b[1;36m\\g<0>\x1b[0m", text)


COMPOSE = _prefixed("llm-server-1  | ")
DAMAGE = {
    "compose": COMPOSE,
    "compose-in-colour": _prefixed("\x1b[36mllm_1  |\x1b[0m "),
    "kubernetes": _prefixed("[pod/llm-7d9f8b-x2k4q/server] 2026-12-25T19:00:00.123456789Z "),
    "containerd": _prefixed("2026-12-25T19:00:00.123456789Z stderr F "),
    "journald": _prefixed("Dec 25 19:00:00 gpu-box python3[4242]: "),
    "ray": _prefixed("\x1b[36m(ServeReplica:llm pid=77, ip=192.0.2.7)\x1b[0m "),
    "docker-json": _each_line(lambda line: json.dumps({"log": f"{line}\n", "stream": "stdout"})),
    "colour": _coloured,
    "colour-as-text": lambda text: _coloured(text).replace("\x1b", "^["),
    "fenced": lambda text: f"It is slow, any idea?\n\n```text\n{text}```\n\nThanks!\n",
    "quoted": _prefixed("> "),
    "emphasised": lambda text: re.sub(r"(?<=[:=] )([\d.]+)", r"**\1**", text),
    "escaped": lambda text: re.sub(r"([#_\[\]])", r"\\\1", text),
    "html": lambda text: html.escape(text).replace(" ", "&nbsp;").replace("\n", "<br>"),
    "hard-spaces": lambda text: text.replace(" ", "\xa0"),
    "folded-80": _folded(80),
    "folded-61": _folded(61),
    "folded-120": _folded(120),
    "folded-compose": lambda text: _folded(100)(COMPOSE(text)),
    "folded-quote": lambda text: _folded(80)(_prefixed("> ")(text)),
    "wrapped-72": _wrapped(72),
    "wrapped-100-indented": _wrapped(100, "    "),
    "newlines-as-spaces": lambda text: text.replace("\n", " "),
    "newlines-lost": lambda text: text.replace("\n", ""),
    "newlines-lost-compose": lambda text: COMPOSE(text).replace("\n", ""),
    "newlines-lost-fenced": lambda text: f"Slow:```text{COMPOSE(text)}```".replace("\n", ""),
    "double-spaced": lambda text: text.replace("\n", "\n\n"),
    "no-last-newline": str.rstrip,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "latin-1": lambda text: f"caf\xe9\n{text}".encode("latin-1", "replace"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip-joined": lambda text: b"".join(gzip.compress(p.encode()) for p in (text[:99], text[99:])),
    "gzip-utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "truncated-under-its-writer": lambda text: "\0" * 9000 + text,
}


def figures(result):
    """What damage must not change."""
    keys = ("counts", "accepted_by_position", "phase_ms", "drafters", "step_ms", "tokens_per_s")
    runs = [{k: v for k, v in run.items() if k != "label"} for run in result["runs"]]
    findings = [finding["cause"] for finding in result["verdict"]["findings"]]
    return {key: result[key] for key in keys} | {"runs": runs, "findings": findings}


V0 = (
    "INFO 02-06 03:05:{:02} metrics.py:1] Speculative metrics: Draft acceptance rate: 0.550, "
    "System efficiency: 0.300, Number of speculative tokens: 4, Number of accepted tokens: {}, "
    "Number of draft tokens: {}, Number of emitted tokens: {}.\n"
)
V0_TIMES = (
    "SpecDecodeWorker stage times: average_time_per_proposal_tok_ms=2.50 scoring_time_ms=30.00 "
    "verification_time_ms=1.50\n"
)
