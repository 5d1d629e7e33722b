"""A speculative loop in torch. On a GPU it replays CUDA graphs, as a real engine does.

It answers one JSON line for each line of standard input.
With RANKS_STORE, it is one of two ranks, and each layer of its verify graph ends in an all-reduce.
usage: graph_server.py cpu|cuda [--thread] [--block]
"""

import ctypes
import json
import os
import select
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist

ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(os.getppid()), 0, 0, 0)  # PR_SET_PTRACER
DEVICE, DRAFTS = sys.argv[1], 3
ON_GPU = DEVICE == "cuda"
HAS_PEER = "RANKS_STORE" in os.environ
SPIN_CYCLES = 500_000  # about 0.3 ms
torch.set_num_threads(1)


def as_graph(function):
    if not ON_GPU:
        return function
    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        function()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    # Under the global mode, a query by NCCL's watchdog thread would break the capture.
    with torch.cuda.graph(graph, capture_error_mode="thread_local" if HAS_PEER else "global"):
        function()
    return lambda: graph.replay()  # looked up late, as engines do


def wait_for_device():
    if ON_GPU:
        torch.cuda.synchronize()


class Engine:
    def __init__(self):
        torch.manual_seed(0)
        self.weights = torch.randn(64, 64, device=DEVICE) / 8
        self.state = torch.ones(4, 64, device=DEVICE)
        self.steps, self.steps_in_run, self.host_stall_s = 0, 0, 0
        self.on_step, self.rests = bool, True
        self._draft, self._verify = (
            as_graph(lambda: self.layers(1)),
            as_graph(lambda: self.layers(12, reduces=HAS_PEER)),
        )

    def layers(self, count, reduces=False):
        for _ in range(count):
            self.state.copy_(torch.tanh(self.state @ self.weights))
            if ON_GPU:
                torch.cuda._sleep(SPIN_CYCLES)  # its kernel is named spin_kernel
            if reduces:
                dist.all_reduce(self.state)

    def draft(self):
        for _ in range(DRAFTS):
            self._draft()

    def verify(self):
        self._verify()
        if not ON_GPU:  # all that a burst measures on a CPU
            dist.all_reduce(self.state)

    def sample(self):
        return self.state.argmax()

    def step(self):
        self.steps += 1
        self.steps_in_run += 1
        self.on_step()
        self.draft()
        self.verify()
        token = self.sample()
        time.sleep(self.host_stall_s)
        return (int(token) + self.steps_in_run) % (DRAFTS + 1)

    def rest(self):
        pass


def run(steps):
    engine.state.fill_(1)
    engine.steps_in_run = 0
    began = time.perf_counter()
    accepted = sum(engine.step() for _ in range(steps))
    seconds = time.perf_counter() - began
    if engine.rests:
        engine.rest()
    return {"accepted": accepted, "seconds": seconds}


def synchronised_ms(phase):
    def once():
        wait_for_device()
        began = time.perf_counter()
        for _ in range(10):
            phase()
        wait_for_device()
        return (time.perf_counter() - began) * 1000 / 10

    return min(once() for _ in range(10))  # the host can only add to it


def capture_a_phase():
    engine.on_step = bool
    as_graph(engine.sample)()


def answer(command):
    global own_profiler
    reply = {}
    engine.host_stall_s = command.get("stall_s", 0)
    engine.rests = command.get("rests", True)
    call = (lambda f: endpoint.submit(f).result()) if "from_endpoint" in command else lambda f: f()
    if command.get("profiler") == "start":
        warm_up = command.get("warm_up")
        schedule = warm_up and torch.profiler.schedule(wait=0, warmup=warm_up, active=10**6)
        own_profiler = torch.profiler.profile(acc_events=True, schedule=schedule)
        engine.on_step = own_profiler.step
        if "from_endpoint" in command:  # while the model's thread goes on stepping
            starting = endpoint.submit(own_profiler.start)
            engine.on_step, engine.rests = bool, False
            while not starting.done():
                run(1)
        else:
            own_profiler.start()
    if "capture" in command:  # in the middle of a step, as an engine that captures on demand
        engine.on_step = capture_a_phase
    if "run" in command:
        reply |= run(command["run"])
    if "truth" in command:
        reply |= {name: synchronised_ms(getattr(engine, name)) for name in ("draft", "verify")}
    if command.get("profiler") == "stop":
        engine.on_step = bool
        call(own_profiler.stop)
        reply["own_spins"] = sum("spin_kernel" in event.name for event in own_profiler.events())
        reply["own_matmuls"] = sum(event.name == "aten::mm" for event in own_profiler.events())
    return reply | {
        "profiling": torch.autograd._profiler_enabled(),
        "hooked": "step" in vars(engine),
    }


def serve():
    while True:
        if select.select([sys.stdin], [], [], None if "--block" in sys.argv else 0.05)[0]:
            print(json.dumps(answer(json.loads(sys.stdin.readline() or os._exit(0)))), flush=True)


if not ON_GPU:
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
if HAS_PEER:
    rank = int(os.environ["RANK"])
    if torch.cuda.device_count() == 1:  # NCCL lets two ranks share a GPU only across hosts
        os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_NET="Socket")
    torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group("nccl", os.environ["RANKS_STORE"], rank=rank, world_size=2)
engine, endpoint = Engine(), ThreadPoolExecutor(1)
if "--thread" in sys.argv:
    threading.Thread(target=serve, daemon=True).start()
    while True:
        time.sleep(0.05)
serve()
