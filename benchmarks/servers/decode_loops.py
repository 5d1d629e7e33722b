"""The stand-ins of tests/servers as steady decode loops, in which `work` is all that a model does.

Each reads its worker or runner from `sys.argv[1]`, as it does in the tests.
"""

import sys
from types import ModuleType

import numpy as np

NO_LIMIT = 10**9


class SglangLoop:
    def __init__(self, work, device):
        from tests.servers import sglang_like

        self._like, self._scheduler = sglang_like, sglang_like.scheduler
        sglang_like.work = work
        self._scheduler.tp_worker.device, self._scheduler.waiting_queue = device, []

    def admit(self, batch):
        requests = [self._like.Request(number, NO_LIMIT) for number in range(batch)]
        self._batch = self._like.Batch(requests, is_decode=True)

    def step(self):
        self._scheduler.process_batch_result(self._batch, self._scheduler.run_batch(self._batch))

    def rest(self):
        self._scheduler.self_check_during_idle()

    def run(self, take_command):
        self._scheduler.rest = take_command
        self._scheduler.event_loop_normal()


class VllmLoop:
    def __init__(self, work, device):
        from tests.servers import vllm_like

        vllm_like.work = work
        self._like, self._core = vllm_like, vllm_like.EngineCore()
        self._core.vllm_config.device_config.device_type = device

    def admit(self, batch):
        self._core.scheduler.requests = {f"id-{n}": self._like.Request() for n in range(batch)}
        self._sampled = [[5] * (1 + n % 4) for n in range(batch)]

    def step(self):
        self._core.step(self._sampled)

    def rest(self):
        self._core.finish()

    def run(self, take_command):
        self._core.take_command = take_command
        self._core.run_busy_loop()


def _module(name, **members):
    sys.modules[name] = module = ModuleType(name)
    vars(module).update(members)
    return module


def stand_in_for_dynamo():
    """Every hook calls this function of torch's, which has the same body there."""
    _module("torch.compiler", is_dynamo_compiling=lambda: False)


def stand_in_for_process_group(rank, ranks):
    """Returns three ways to an all-reduce that moves nothing."""

    def all_reduce(tensor, op=None, group=None, async_op=False):
        pass

    class Work:
        def wait(self):
            pass

    class GroupCoordinator:
        def __init__(self, has_kernel):
            self.ranks, self.has_kernel = list(range(ranks)), has_kernel

        def all_reduce(self, input_):
            if not self.has_kernel:
                dist.all_reduce(input_, group=self)

        all_gather = all_reduce

    dist = _module(
        "torch.distributed",
        is_available=lambda: True,
        is_initialized=lambda: True,
        get_rank=lambda: rank,
        get_world_size=lambda: ranks,
        get_process_group_ranks=lambda group: group.ranks,
        all_reduce=all_reduce,
        Work=Work,
    )
    _module("sglang.srt.distributed.parallel_state", GroupCoordinator=GroupCoordinator)
    with_kernel, without = GroupCoordinator(True), GroupCoordinator(False)
    message = np.zeros(2048, np.float16)
    return {
        "engine": lambda: with_kernel.all_reduce(message),
        "torch": lambda: dist.all_reduce(message, group=without),
        "both": lambda: without.all_reduce(message),
    }
