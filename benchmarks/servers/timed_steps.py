"""A server for the cost benchmarks. For each JSON line, it times a run of decode steps.

usage: timed_steps.py WORKER_OR_RUNNER [--gpu] [--ranks N] [--model]
"""

import argparse
import json
import select
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np

from benchmarks.servers import decode_loops

WARM_UP_STEPS = 2
MOST_LAYERS, WIDTH = 160, 128


def eager_model():
    """A forward pass of small torch operators, in the modules that a transformer has."""
    import torch

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.LayerNorm(WIDTH)
            self.up, self.down = (torch.nn.Linear(WIDTH, WIDTH) for _ in range(2))

        def forward(self, hidden):
            return hidden + self.down(torch.nn.functional.silu(self.up(self.norm(hidden))))

    model, tokens = [Layer() for _ in range(MOST_LAYERS)], torch.ones(4, WIDTH)

    def forward(layers):
        hidden = tokens
        for layer in model[:layers]:
            hidden = layer(hidden)

    return forward


@cache
def viztracer():
    from viztracer import VizTracer

    return VizTracer(verbose=0, register_global=False)


@contextmanager
def traced_by(tool):
    """With its default settings. Only the steps are timed, and not stopping or saving."""
    with ExitStack() as stack:
        if tool == "torch.profiler":
            from torch.profiler import profile

            stack.enter_context(profile())
        elif tool == "viztracer":
            stack.callback(viztracer().stop)
            viztracer().start()
        yield


class Server:
    def __init__(self, options):
        self._calls, self._forward = [], eager_model() if options.model else None
        self._model_ns = 0
        if options.gpu:
            import torch

            torch.ones(1, device="cuda")
        elif not options.model:
            decode_loops.stand_in_for_dynamo()
        if options.ranks > 1:
            self._all_reduces = decode_loops.stand_in_for_process_group(0, options.ranks)
        is_vllm = options.kind in ("inline", "graphs")
        loop = decode_loops.VllmLoop if is_vllm else decode_loops.SglangLoop
        self.loop = loop(self._work, "cuda" if options.gpu else "cpu")

    def take_command(self):
        if select.select([sys.stdin], [], [], 0.02)[0]:
            print(json.dumps(self._run(**json.loads(sys.stdin.readline()))), flush=True)

    def _work(self):
        for call in self._calls:
            call()

    def _timed_forward(self, layers):
        start_ns = time.perf_counter_ns()
        self._forward(layers)
        self._model_ns += time.perf_counter_ns() - start_ns

    def _run(self, steps, batch=1, collectives=0, through="", tool="", layers=0, sweep_mb=0):
        """Reading `sweep_mb` of memory empties the processor's caches, as a model's weights do."""
        self._calls = [self._all_reduces[through] for _ in range(collectives)]
        if layers:
            self._calls.append(lambda: self._timed_forward(layers))
        if sweep_mb:
            self._calls.append(np.ones(sweep_mb * 2**20, np.uint8).max)
        self.loop.admit(batch)
        with traced_by(tool):
            for _ in range(WARM_UP_STEPS):
                self.loop.step()
            self._model_ns = 0
            start_ns, cpu_start_ns = time.perf_counter_ns(), time.thread_time_ns()
            for _ in range(steps):
                self.loop.step()
            cpu_ns, wall_ns = (
                time.thread_time_ns() - cpu_start_ns,
                time.perf_counter_ns() - start_ns,
            )
        self.loop.rest()
        totals_ns = {"cpu_us": cpu_ns, "wall_us": wall_ns, "model_us": self._model_ns}
        return {name: total_ns / steps / 1000 for name, total_ns in totals_ns.items()}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kind")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--model", action="store_true")
    server = Server(parser.parse_args())
    server.loop.run(server.take_command)


if __name__ == "__main__":
    main()
