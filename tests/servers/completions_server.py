"""A small server with OpenAI's streamed completions and vLLM's counters, for testing `tune`.

Every step of a request takes a few milliseconds, and accepts half of its draft. It writes each
start and each request to a journal, and it fails in the ways that its flags ask for.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STEP_S = 0.004
# It leaves the server's session and its parent, and is deaf to the signal that asks it to end.
STRAY = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN if {is_deaf} else signal.SIG_DFL)
if not os.fork():
    os.setsid()
    print(os.getpid(), flush=True)
    time.sleep(300)
"""

parser = argparse.ArgumentParser(add_help=False)
parser.add_argument("verb", nargs="?")
parser.add_argument("--port", type=int)
parser.add_argument("--journal")
parser.add_argument("--speculative-config", type=json.loads, default={})
parser.add_argument("--ignored")
parser.add_argument("--api-key")
parser.add_argument("--stray", choices=["polite", "deaf"])
parser.add_argument("--background", action="store_true")
for fault in ("--exits-at", "--hangs-at", "--crashes-at"):
    parser.add_argument(fault, type=int, help="a draft length")
parser.add_argument("--stalls-while", help="a file. Only long answers stall, and only with drafts")
options, _ = parser.parse_known_args()
LENGTH = options.speculative_config.get("num_speculative_tokens", 0)
totals, lock = Counter(), threading.Lock()


def note(**entry):
    with open(options.journal, "a") as journal:
        journal.write(json.dumps({"pid": os.getpid(), "length": LENGTH, **entry}) + "\n")


def count(**amounts):
    with lock:
        totals.update(amounts)


def metrics():
    names = ["generation_tokens_total", "num_requests_running", "iteration_tokens_total_count"]
    names += ["time_to_first_token_seconds_count"]
    names += [f"inter_token_latency_seconds_{part}" for part in ("count", "sum")]
    with lock:
        lines = [f"vllm:{name} {totals[name]}" for name in names]
        for name in ("drafts", "draft_tokens", "accepted_tokens") if LENGTH else ():
            lines.append(f"vllm:spec_decode_num_{name}_total {totals[name]}")
        for position in range(LENGTH):
            accepted = totals["drafts"] if position < (LENGTH + 1) // 2 else 0
            name = "vllm:spec_decode_num_accepted_tokens_per_pos_total"
            lines.append(f'{name}{{position="{position}"}} {accepted}')
    return "\n".join([*lines, ""])


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, text=""):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def is_denied(self):
        return options.api_key and self.headers["Authorization"] != f"Bearer {options.api_key}"

    def do_GET(self):
        models = json.dumps({"data": [{"id": "small", "owned_by": "vllm", "root": "small"}]})
        routes = {"/health": "", "/v1/models": models, "/metrics": metrics()}
        if self.path == "/v1/models" and self.is_denied():
            return self.reply(401)
        return self.reply(200 if self.path in routes else 404, routes.get(self.path, ""))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = body.get("prompt") or body["messages"][-1]["content"]
        note(prompt=prompt, body=body, path=self.path, headers=dict(self.headers))
        if self.is_denied():
            return self.reply(401)
        if "too long" in prompt:
            return self.reply(400, json.dumps({"error": {"message": f"refused: {prompt}"}}))
        self.reply(200)
        count(num_requests_running=1)
        with suppress(OSError):
            self.generate(body["max_tokens"], "messages" in body, not prompt.startswith("List "))
        return count(num_requests_running=-1)

    def generate(self, wanted, is_chat, is_measured):
        def send(**chunk):
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

        piece = {"delta": {"content": "an answer"}} if is_chat else {"text": "an answer"}
        count(generation_tokens_total=1, time_to_first_token_seconds_count=1)
        send(choices=[piece])
        if is_measured and options.crashes_at == LENGTH:
            os.kill(os.getpid(), signal.SIGKILL)
        while is_measured and LENGTH and os.path.exists(options.stalls_while or ""):
            time.sleep(STEP_S)
        tokens, accepted = 1, (LENGTH + 1) // 2
        while tokens < wanted:
            began_s = time.monotonic()
            time.sleep(STEP_S * (1 + LENGTH / 8))
            tokens += 1 + accepted
            send(choices=[piece])
            count(
                generation_tokens_total=1 + accepted,
                iteration_tokens_total_count=1 / totals["num_requests_running"],
                inter_token_latency_seconds_count=1,
                inter_token_latency_seconds_sum=time.monotonic() - began_s,
                drafts=1,
                draft_tokens=LENGTH,
                accepted_tokens=accepted,
            )
        send(choices=[piece | {"finish_reason": "length"}])
        send(choices=[], usage={"completion_tokens": tokens})
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


if options.background and os.fork():
    sys.exit()
pids = [os.getpid(), os.getppid()]
if options.stray:
    code = STRAY.format(is_deaf=options.stray == "deaf")
    stray = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE)
    pids.append(int(stray.stdout.readline()))
note(started=pids, flags=sys.argv[1:])
if options.exits_at == LENGTH:
    sys.exit("ValueError: no memory is left for the drafter")
if options.hangs_at == LENGTH:
    time.sleep(300)
Server(("127.0.0.1", options.port), Handler).serve_forever()
