"""A speculative server with planted times, whose ranks run on the simulated CUDA runtime.

tests/support/simulated.py starts it and shows its use. The head forks the ranks, and then answers
one JSON line for each line of standard input.
usage: simulated_server.py RANKS PLAN_AS_JSON
"""

import ctypes
import dataclasses
import json
import math
import multiprocessing
import os
import random
import sys
import tempfile
import threading
import time
from collections import deque

import cuda_simulator as simulator
import torch
import torch.distributed as dist

PHASES = ("draft", "verify", "sample")
engine = None


@dataclasses.dataclass(frozen=True)
class Plan:
    draft_depth: int = 3
    draft_ms: float = 3  # for the whole draft
    verify_ms: float = 12  # of compute
    verify_ms_per_request: float = 0
    sample_ms: float = 0.3
    layers: int = 16  # each has two kernels and, with several ranks, an all-reduce
    all_reduce_name: str = simulator.NCCL_ALL_REDUCE
    transfer_us: float = 250  # of each all-reduce
    transfer_us_per_request: float = 0
    slow_rank: int = 0
    slow_ms: float = 0  # more verify compute on that rank, for which the others wait
    acceptance: float = 0.7  # of each draft token, given those before it
    batch: int | tuple = 4  # several sizes take turns
    steps_per_batch: int = 20
    graphs: bool = True
    launch_us: float = 0  # of host time before each kernel, without graphs
    host_ms: float = 0  # in each step; the device hides it as far as steps_ahead allows
    steps_ahead: int = 3  # that the host launches before it waits for one; 0 for no overlap
    all_reduce_early_us: float = 0  # it starts beside the kernel before it
    successor_early_us: float = 0  # the kernel after an all-reduce starts beside it

    @property
    def batches(self):
        return [self.batch] if isinstance(self.batch, int) else self.batch


class Model:
    """The kernels of a plan for one batch size."""

    def __init__(self, plan, batch, group):
        self.plan, self.batch, self.group = plan, batch, group
        self.graphs = {}
        if plan.graphs:
            self.graphs = {phase: self._capture(phase) for phase in ("draft", "verify")}

    def run(self, phase):
        if phase in self.graphs:
            self.graphs[phase].replay()
        else:
            getattr(self, f"_{phase}")()

    def _capture(self, phase):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):  # torch.cuda.graph would wait for the device
            graph.capture_begin(capture_error_mode="thread_local")
            getattr(self, f"_{phase}")()
            graph.capture_end()
        return graph

    def _launch(self, name, us, **options):
        if self.plan.launch_us and not self.plan.graphs:
            time.sleep(self.plan.launch_us / 10**6)
        simulator.launch(name, us, **options)

    def _draft(self):
        for name in ("planted::draft_attention", "planted::draft_gemm"):
            self._launch(name, self.plan.draft_ms * 1000 / self.plan.draft_depth / 2)

    def _verify(self):
        plan = self.plan
        compute_ms = plan.verify_ms + plan.verify_ms_per_request * self.batch
        if dist.get_rank() == plan.slow_rank:
            compute_ms += plan.slow_ms
        kernel_us = compute_ms * 1000 / plan.layers / 2
        transfer_us = plan.transfer_us + plan.transfer_us_per_request * self.batch
        for layer in range(plan.layers):
            early_us = plan.successor_early_us if layer else 0
            self._launch("planted::attention", kernel_us, early_us=early_us)
            self._launch("planted::gemm", kernel_us)
            if dist.get_world_size() > 1:
                early_us = plan.all_reduce_early_us
                self._launch(plan.all_reduce_name, transfer_us, early_us=early_us, group=self.group)

    def _sample(self):
        self._launch("planted::argmax", self.plan.sample_ms * 1000)


class Engine:
    """One rank. Its main thread steps, and another takes the head's orders."""

    def __init__(self, plan):
        self.group = simulator.join("ranks", dist.get_rank(), dist.get_world_size())
        self.adopt(plan)
        self.begun = self.finished = self.wanted = 0  # steps
        self.changes = deque()  # each with the step that it starts at
        self.in_flight, self.truth = deque(), deque(maxlen=100_000)
        self.is_resting, self.is_held = True, False
        self.changed = threading.Condition()

    def adopt(self, plan):
        self.plan = plan
        self.models = [Model(plan, batch, self.group) for batch in plan.batches]

    def draft(self, model):
        for _ in range(self.plan.draft_depth):
            model.run("draft")

    def verify(self, model):
        model.run("verify")

    def sample(self, model):
        model.run("sample")

    def step(self, number):
        """Gives the accepted tokens of each request."""
        model = self.models[number // self.plan.steps_per_batch % len(self.models)]
        for phase in PHASES:
            simulator.label(label_of(number, phase))
            getattr(self, phase)(model)
        simulator.label(0)
        done = torch.cuda.Event()
        done.record()
        dice = random.Random(number)
        accepted = [self._accepted(dice) for _ in range(model.batch)]
        counts = {"batch": model.batch, "accepted": sum(accepted)}
        self.in_flight.append((number, done, counts))
        if self.plan.host_ms:
            time.sleep(self.plan.host_ms / 1000)
        self._finish_all_but(self.plan.steps_ahead)
        return accepted

    def rest(self):
        self._finish_all_but(0)
        with self.changed:
            self.is_resting = self.begun >= self.wanted
            self.changed.notify_all()
            if self.is_resting:
                self.changed.wait(0.05)

    def _accepted(self, dice):
        depth = self.plan.draft_depth
        return next((n for n in range(depth) if dice.random() >= self.plan.acceptance), depth)

    def _finish_all_but(self, steps):
        while len(self.in_flight) > steps:
            number, done, counts = self.in_flight.popleft()
            done.synchronize()
            self.truth.append({"step": number, "rank": dist.get_rank(), **counts, **times(number)})
            self.finished += 1

    def serve(self):
        while True:
            with self.changed:
                self.changed.wait_for(lambda: not self.is_held)
                number, has_work = self.begun, self.begun < self.wanted
                if has_work:
                    self.begun += 1
                    self.is_resting = False
            while self.changes and self.changes[0][0] <= number:
                self._apply(self.changes.popleft()[1])
            if has_work:
                self.step(number)
            else:
                self.rest()

    def _apply(self, changes):
        own, settings = split(changes)
        simulator.plant(**settings)
        if own:
            self.adopt(dataclasses.replace(self.plan, **own))

    def obey(self, order, *arguments):
        with self.changed:
            if order == "hold":
                self.is_held = True
            elif order == "aim":
                self.wanted, start, changes = arguments
                self.is_held = False
                if changes:
                    self.changes.append((start, changes))
                self.changed.notify_all()
            elif order == "settle":
                self.changed.wait_for(
                    lambda: self.is_resting and self.finished >= self.wanted and not self.changes
                )
            elif order == "truth":
                return list(self.truth)
            elif order == "state":
                hooked = "step" in vars(self)
                return simulator.state() | {"steps": self.finished, "hooked": hooked}
            return self.begun


def label_of(step, phase):
    return 1 + step * len(PHASES) + PHASES.index(phase)


def times(step):
    draft, verify, sample = (simulator.take_truth(label_of(step, phase)) for phase in PHASES)
    return {
        "start_ns": draft.start_ns,
        "end_ns": sample.end_ns,
        "draft_ns": draft.compute_ns,
        "verify_ns": verify.compute_ns,
        "transfer_ns": verify.transfer_ns,
        "wait_ns": verify.wait_ns,
        "sample_ns": sample.compute_ns,
        "kernels": draft.kernels + verify.kernels + sample.kernels,
        "traced_kernels": draft.traced_kernels + verify.traced_kernels + sample.traced_kernels,
    }


def split(values):
    """Into the plan's values and the simulator's settings."""
    names = {field.name for field in dataclasses.fields(Plan)}
    own = {name: value for name, value in values.items() if name in names}
    return own, {name: value for name, value in values.items() if name not in names}


def run_rank(rank, ranks, values, store, head):
    global engine
    ctypes.CDLL(None).prctl(1, 9)  # PR_SET_PDEATHSIG, SIGKILL
    ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(tester_pid), 0, 0, 0)  # PR_SET_PTRACER
    own, settings = split(values)
    simulator.plant(device_count=ranks, **settings)
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=ranks)
    dist.barrier(device_ids=[rank])  # connects the ranks
    engine = Engine(Plan(**own))

    def take_orders():
        while True:
            head.send(engine.obey(*head.recv()))

    threading.Thread(target=take_orders, daemon=True).start()
    engine.serve()


class Head:
    def __init__(self, ranks, values, store):
        self.pipes, self.pids, self.wanted = [], [], 0
        forking = multiprocessing.get_context("fork")  # so that torch is imported only once
        for rank in range(ranks):
            ours, theirs = forking.Pipe()
            arguments = (rank, ranks, values, store, theirs)
            process = forking.Process(target=run_rank, args=arguments, daemon=True)
            process.start()
            theirs.close()
            self.pipes.append(ours)
            self.pids.append(process.pid)

    def order(self, *words):
        for pipe in self.pipes:
            pipe.send(words)
        return [pipe.recv() for pipe in self.pipes]

    def answer(self, command, steps=0, changes=None, rank=None):
        if command in ("state", "truth"):
            return self.order(command)
        if command == "pids":
            return self.pids
        # A collective hangs unless all ranks take the same steps.
        next_step = max(self.order("hold"))
        if command != "plant":
            self.wanted = math.inf if command == "serve" else next_step + steps
        for number, pipe in enumerate(self.pipes):
            pipe.send(("aim", self.wanted, next_step, changes if rank in (None, number) else None))
            pipe.recv()
        return next_step if self.wanted == math.inf else max(self.order("settle"))


if __name__ == "__main__":
    tester_pid = os.getppid()
    with tempfile.TemporaryDirectory() as folder:
        head = Head(int(sys.argv[1]), json.loads(sys.argv[2]), f"{folder}/store")
        for line in sys.stdin:
            print(json.dumps(head.answer(**json.loads(line))), flush=True)
