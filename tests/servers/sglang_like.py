"""A loop with the names and the order of calls of the SGLang releases that need a GPU.

It answers one JSON line for each line of standard input.
usage: sglang_like.py eagle-v1|ngram-v1|eagle-v2|unknown|drafts-with-target [--overlap] [--moved]
"""

import ctypes
import json
import os
import select
import sys
import time
from collections import Counter, deque
from types import SimpleNamespace as Bag

import numpy as np

ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(os.getppid()), 0, 0, 0)  # PR_SET_PTRACER
IS_MAIN = __name__ == "__main__"  # the cost benchmarks import it
__name__ = "sglang.srt.managers.scheduler"
WIDTH = 4
totals = Counter()


def work():
    time.sleep(0.001)


class Request:
    def __init__(self, number, limit):
        self.rid, self.limit = str(number), limit
        self.is_retracted, self.finished_reason = False, None
        self.origin_input_ids, self.output_ids, self.turns = [1] * 10, [], number

    @property
    def seqlen(self):
        return len(self.origin_input_ids) + len(self.output_ids)

    def finished(self):
        return self.finished_reason is not None

    def guess(self):
        self.turns += 1
        return self.turns * 7 % WIDTH

    def take(self, accepted, cut):
        """The first generation stops at the limit. The second keeps all, and notes the limit."""
        delivered = min(accepted + 1, self.limit - len(self.output_ids))
        self.output_ids += [5] * (delivered if cut else accepted + 1)
        self.finished_reason = "length" if len(self.output_ids) >= self.limit else None
        if not cut:
            self.finished_len = self.limit if self.finished() else None
        accepted = delivered - 1 if cut else accepted
        totals.update(request_steps=1, drafted=WIDTH - 1, accepted=accepted, delivered=delivered)


class Batch:
    decoding_reqs = None

    def __init__(self, reqs, is_decode):
        self.reqs, self.extend_num_tokens = reqs, 10 * len(reqs)
        self.forward_mode = Bag(is_decode=lambda: is_decode, is_extend=lambda: not is_decode)


class Runner:
    def forward(self):
        work()

    def sample(self):
        pass


class EagleVerifyInput:
    def verify(self, batch):
        for request in batch.reqs:
            request.take(request.guess(), cut=True)

    def sample(self, batch):
        return [request.guess() for request in batch.reqs]


class EagleV1:
    speculative_num_draft_tokens, speculative_num_steps, topk = WIDTH, 2, 2

    def draft(self):
        pass

    forward_draft_extend = forward_draft_extend_after_decode = draft

    def decode(self, batch):
        self.draft()
        runner.forward()
        EagleVerifyInput().verify(batch)
        self.forward_draft_extend_after_decode()
        return Bag()


class NgramV1:
    draft_token_num = WIDTH

    def _prepare_draft_tokens(self, batch):
        found = [request.turns % 2 for request in batch.reqs]
        totals.update(real_drafts=sum(found))
        return np.array([[9, 8 * hit, 0, 0] for hit in found]).ravel(), None

    def _prepare_for_speculative_decoding(self, batch):
        self._prepare_draft_tokens(batch)

    def _update_ngram_cache(self):
        pass

    def decode(self, batch):
        self._prepare_for_speculative_decoding(batch)
        runner.forward()
        EagleVerifyInput().verify(batch)
        self._update_ngram_cache()
        return Bag()


class Unknown:
    speculative_num_draft_tokens = WIDTH

    def decode(self, batch):
        if sys.argv[1] == "drafts-with-target":
            runner.forward()
        runner.forward()
        return Bag(on_device=EagleVerifyInput().sample(batch), accept_length_per_req_cpu=None)


class EagleV2(Unknown):
    def __init__(self):
        names = ("draft", "_draft_extend_for_decode", "_draft_extend_for_prefill")
        self.draft_worker = Bag(**dict.fromkeys(names, lambda: None))

    def decode(self, batch):
        self.draft_worker.draft()
        result = super().decode(batch)
        self.draft_worker._draft_extend_for_decode()
        return result


class Scheduler:
    def __init__(self):
        workers = {"eagle-v1": EagleV1, "ngram-v1": NgramV1, "eagle-v2": EagleV2}
        self.draft_worker = workers.get(sys.argv[1], Unknown)()
        self.spec_algorithm = Bag(name=sys.argv[1].partition("-")[0].upper())
        self.tp_worker = Bag(device="cpu", model_runner=runner)
        self.server_args = Bag(model_path="model")
        self.forward_ct, self.is_asked = 0, False
        self.waiting, self.running = deque(), []

    def next_batch(self):
        if self.waiting and (self.forward_ct % 3 == 0 or not self.running):
            request = self.waiting.popleft()
            self.running.append(request)  # in place: a batch in flight shares this list
            return Batch([request], is_decode=False)
        self.running = [request for request in self.running if not request.finished()]
        return Batch(self.running, is_decode=True) if self.running else None

    def run_batch(self, batch):
        self.forward_ct += 1
        totals.update(steps=1)
        if batch.forward_mode.is_decode():
            return self.draft_worker.decode(batch)
        runner.forward()
        runner.sample()
        return Bag()

    def process_batch_result(self, batch, result):
        if batch.forward_mode.is_extend():
            batch.reqs[0].output_ids.append(5)
        elif hasattr(result, "on_device"):
            result.accept_length_per_req_cpu = result.on_device
            for request, accepted in zip(batch.reqs, result.on_device, strict=False):
                if not request.finished():
                    request.take(accepted, cut=False)

    def self_check_during_idle(self):
        pass

    def rest(self):
        getattr(self, "self_check_during_idle", lambda: None)()
        if self.is_asked:
            print(json.dumps(totals), flush=True)
        self.is_asked = bool(select.select([sys.stdin], [], [], 0.02)[0])
        if self.is_asked:
            limits = json.loads(sys.stdin.readline()).get("run", [])
            self.waiting += [Request(number, limit) for number, limit in enumerate(limits)]

    def event_loop_normal(self):
        while True:
            if batch := self.next_batch():
                self.process_batch_result(batch, self.run_batch(batch))
            else:
                self.rest()

    def event_loop_overlap(self):
        results, last_batch = deque(), None
        while True:
            if batch := self.next_batch():
                result = self.run_batch(batch)
                results.append((Batch(batch.reqs, batch.forward_mode.is_decode()), result))
            if last_batch:
                self.process_batch_result(*results.popleft())
            elif batch is None:
                self.rest()
            last_batch = batch


runner = Runner()
sys.modules["sglang"] = Bag(__version__="0.5")
sys.modules["sglang.srt.speculative.eagle_info"] = Bag(EagleVerifyInput=EagleVerifyInput)
scheduler = Scheduler()
if "--moved" in sys.argv:
    del Scheduler.self_check_during_idle, EagleV1.forward_draft_extend, scheduler.server_args
if IS_MAIN:
    scheduler.event_loop_overlap() if "--overlap" in sys.argv else scheduler.event_loop_normal()
