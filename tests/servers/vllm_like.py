"""An EngineCore with the names and the order of calls of the vLLM releases that need a GPU.

It answers one JSON line for each line of standard input.
usage: vllm_like.py inline|graphs|other-runner [--counts-otherwise]
"""

import ctypes
import json
import os
import select
import sys
import time
from collections import Counter
from enum import IntEnum
from types import SimpleNamespace as Bag

import numpy as np

ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(os.getppid()), 0, 0, 0)  # PR_SET_PTRACER
IS_MAIN = __name__ == "__main__"  # the cost benchmarks import it
__name__ = "vllm.v1.engine.core"
V1, V2 = "vllm.v1.worker.gpu_model_runner", "vllm.v1.worker.gpu.model_runner"
SLOTS = 3
totals = Counter()


def work(*_):
    time.sleep(0.001)


class InlineRunner:
    """As in 0.10, where one method runs the model, samples and drafts."""

    __module__ = V1

    def __init__(self):
        self.model, self._sample, self.propose_draft_token_ids = (
            Bag(compute_logits=work),
            work,
            work,
        )

    def get_model(self):
        return self.model

    def step(self):
        sys.modules[V1].set_forward_context()
        work()
        self.model.compute_logits()
        self._sample()
        self.propose_draft_token_ids()


class GraphRunner:
    """V2 as on a GPU, where a decode step replays one graph."""

    __module__ = V2
    get_model = InlineRunner.get_model

    def __init__(self):
        self.model, self.speculator = Bag(compute_logits=work), Bag(propose=work)
        self.cudagraph_manager = Bag(run_fullgraph=work)

    def execute_model(self):
        self.cudagraph_manager.run_fullgraph()

    def sample(self):
        self.model.compute_logits()

    def step(self):
        self.execute_model()
        self.sample()
        self.speculator.propose()


class RequestStatus(IntEnum):
    RUNNING, PREEMPTED = 1, 2

    @staticmethod
    def is_finished(status):
        return status > RequestStatus.PREEMPTED


class Request:
    """It takes as many calls to read as vLLM's, which the cost benchmarks rely on."""

    def __init__(self):
        self.status, self.num_stale_output_tokens = RequestStatus.RUNNING, 0
        self._all_token_ids, self._output_token_ids = [1] * 10, []

    @property
    def num_tokens(self):
        return len(self._all_token_ids)

    @property
    def num_output_tokens(self):
        return len(self._output_token_ids)

    def is_finished(self):
        return RequestStatus.is_finished(self.status)


class Scheduler:
    def __init__(self):
        self.requests, self.waiting = {}, []

    def has_unfinished_requests(self):
        return bool(self.requests)

    def update_from_output(self, scheduled, output):
        for request_id, new in zip(output.req_ids, output.sampled_token_ids, strict=True):
            request = self.requests[request_id]
            request._all_token_ids.extend(new)
            request._output_token_ids.extend(new)
        batch, delivered = len(output.req_ids), sum(map(len, output.sampled_token_ids))
        drafted, accepted = batch * (SLOTS + ("--counts-otherwise" in sys.argv)), delivered - batch
        totals.update(steps=1, request_steps=batch, delivered=delivered)
        totals.update(drafted=drafted, accepted=accepted)
        stats = Bag(num_draft_tokens=drafted, num_accepted_tokens=accepted)
        return {0: Bag(scheduler_stats=Bag(spec_decoding_stats=stats))}


class EngineCore:
    def __init__(self):
        runners = {"inline": InlineRunner, "graphs": GraphRunner}
        runner = runners.get(sys.argv[1], lambda: Bag(step=work))()
        worker = Bag(worker=Bag(model_runner=runner))
        worker.execute_model = lambda scheduled: scheduled.num_scheduled_tokens and runner.step()
        self.model_executor, self.scheduler = Bag(driver_worker=worker), Scheduler()
        self.vllm_config = Bag(
            speculative_config=Bag(method="medusa", num_speculative_tokens=SLOTS),
            device_config=Bag(device_type="cpu"),
        )

    def step(self, sampled):
        """One step of every request, each of which gets its list of `sampled` tokens."""
        requests = self.scheduler.requests
        scheduled = Bag(
            num_scheduled_tokens=dict.fromkeys(requests, 1 + SLOTS),
            total_num_scheduled_tokens=len(requests) * (1 + SLOTS),
            scheduled_spec_decode_tokens=dict.fromkeys(requests, [-1] * SLOTS),
            scheduled_cached_reqs=Bag(
                num_computed_tokens=[request.num_tokens for request in requests.values()]
            ),
        )
        self.model_executor.driver_worker.execute_model(scheduled)
        output = Bag(req_ids=list(requests), sampled_token_ids=sampled)
        self.scheduler.update_from_output(scheduled, output)

    def finish(self):
        nothing = Bag(num_scheduled_tokens={}, total_num_scheduled_tokens=0)
        self.model_executor.driver_worker.execute_model(nothing)

    def serve(self, steps):
        """The request arrives with its prompt done, and with slots that no drafter has filled."""
        self.scheduler.requests["a"] = Request()
        for step in range(steps):
            self.step([np.ones(1 + step % 4, int)])
        self.finish()

    def take_command(self):
        if select.select([sys.stdin], [], [], 0.02)[0]:
            for steps in json.loads(sys.stdin.readline()).get("run", []):
                self.serve(steps)
            print(json.dumps(totals), flush=True)

    def run_busy_loop(self):
        while True:
            self.take_command()


sys.modules["vllm"] = Bag(__version__="0")
for name in (V1, V2):
    sys.modules[name] = Bag(set_forward_context=lambda: None)
if IS_MAIN:
    EngineCore().run_busy_loop()
