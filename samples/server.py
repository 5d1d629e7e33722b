"""One rank of a small tensor-parallel server: transformers, gloo and prompt lookup.

It knows nothing of specprof. launcher.py starts it, and rank 0 answers HTTP on loopback.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import os
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.distributed import DistributedConfig

DRAFT_TOKENS = 4
PR_SET_PTRACER = 0x59616D61
KEEP_ALIVE_S = 0.5  # a rank that waited in one broadcast for too long would time out

Answer = Callable[[dict[str, Any]], dict[str, Any]]


def join_ranks() -> None:
    """Meet the other ranks, as launcher.py describes them in the environment."""
    # Where Yama allows only a parent to trace, extend that to the launcher's other children.
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(os.getppid()), 0, 0, 0)
    ranks = int(os.environ["WORLD_SIZE"])
    torch.set_num_threads(1)
    if ranks > 1:
        # A file, because torch's TCP rendezvous listens on every interface.
        store = Path(os.environ["SAMPLE_FOLDER"], "rendezvous").as_uri()
        dist.init_process_group("gloo", store, rank=int(os.environ["RANK"]), world_size=ranks)


def load_split(name: str) -> Any:
    config = AutoConfig.from_pretrained(name)
    plan = type(config).base_model_tp_plan
    if not plan:
        raise ValueError(f"transformers has no tensor-parallel plan for {config.model_type} models")
    # Small models' attention heads often do not divide by two, so split the MLPs alone.
    type(config).base_model_tp_plan = {key: how for key, how in plan.items() if ".mlp." in key}
    split = DistributedConfig(tp_size=dist.get_world_size())
    return AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, distributed_config=split, use_kernels=False
    )


def slow_down_link(delay_s: float) -> None:
    all_reduce = dist.all_reduce

    def slow_all_reduce(
        tensor: Any, op: Any = dist.ReduceOp.SUM, group: Any = None, async_op: bool = False
    ) -> Any:
        time.sleep(delay_s)
        return all_reduce(tensor, op, group, async_op)

    dist.all_reduce = slow_all_reduce


def serve(answer: Answer) -> None:
    """Answer each request on every rank, for ever."""

    def shared(request: dict[str, Any] | None) -> dict[str, Any] | None:
        box = [request]
        if dist.is_initialized():
            dist.broadcast_object_list(box)
        return box[0]

    while dist.is_initialized() and dist.get_rank() > 0:
        if request := shared(None):
            answer(request)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            shared(request)
            body = json.dumps(answer(request)).encode()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

    class Server(HTTPServer):
        timeout = KEEP_ALIVE_S

        def handle_timeout(self) -> None:
            shared(None)

    with Server(("127.0.0.1", 0), Handler) as server:
        folder = Path(os.environ["SAMPLE_FOLDER"])
        (folder / "port.new").write_text(str(server.server_port))
        (folder / "port.new").rename(folder / "port")
        while True:
            server.handle_request()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--link-delay-ms", type=float, default=0)
    arguments = parser.parse_args()
    join_ranks()
    tokenizer, model = AutoTokenizer.from_pretrained(arguments.model), load_split(arguments.model)
    if arguments.link_delay_ms:
        slow_down_link(arguments.link_delay_ms / 1000)

    def answer(request: dict[str, Any]) -> dict[str, Any]:
        inputs = tokenizer(request["prompt"], return_tensors="pt")
        tokens = model.generate(
            **inputs,
            max_new_tokens=request["tokens"],
            do_sample=False,
            prompt_lookup_num_tokens=DRAFT_TOKENS,
        )
        return {"text": tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :])}

    serve(answer)


if __name__ == "__main__":
    main()
