"""A stand-in for one rank of TensorRT-LLM, with the engine's names and order of calls.

It checks the adapter's logic and proves nothing about the engine. It answers one JSON line for
each line of standard input. usage: tensorrt_like.py none|ngram|eagle3|eagle3_one_model [FLAG...]
"""

import ctypes
import json
import os
import queue
import sys
import threading
import time
from collections import Counter
from types import SimpleNamespace

ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(os.getppid()), 0, 0, 0)  # PR_SET_PTRACER
sys.modules["tensorrt_llm"] = SimpleNamespace(__version__="0.0")
__name__ = "tensorrt_llm._torch.pyexecutor.py_executor"

MODE, FLAGS = sys.argv[1], sys.argv[2:]
IS_OLD, OVERLAPS, IS_ONE_MODEL = "--old" in FLAGS, "--overlap" in FLAGS, "one_model" in MODE
DEPTH = 0 if MODE == "none" else 3
CHUNK_TOKENS, END_ID, WORD = 8, 2, 7
PADDING = END_ID if IS_OLD else 0
DRAFT_S, FORWARD_S = 0.001, 0.002
totals = Counter()


class Request:
    def __init__(self, number, prompt_tokens, new_tokens, is_dummy=False):
        self.py_request_id, self.py_end_id = number, END_ID
        self.py_orig_prompt_len = self.length = self.unread = prompt_tokens
        self.final_length = prompt_tokens + new_tokens
        self.is_attention_dp_dummy, self.is_cuda_graph_dummy = is_dummy, False
        self.py_draft_tokens = None if IS_OLD else []
        self.py_num_accepted_draft_tokens = self.turns = 0
        self.real_drafted = DEPTH
        if not IS_OLD:
            self.py_total_draft_tokens = 0

    @property
    def context_chunk_size(self):
        assert self.unread, "only a context request has a chunk"
        return min(self.unread, CHUNK_TOKENS)

    def get_num_tokens(self, beam):
        return self.length


class Drafter:
    def prepare_draft_tokens(self, batch, resources=None):
        time.sleep(DRAFT_S)
        for request in batch.generation_requests:
            real = (request.turns + request.py_request_id) % 4 if MODE == "ngram" else DEPTH
            request.real_drafted = real
            request.py_draft_tokens = [WORD] * real + [PADDING] * (DEPTH - real)

    generate_draft_tokens_with_overlap = prepare_draft_tokens


class ModelEngine:
    def __init__(self):
        mode = SimpleNamespace(name=MODE.upper())
        self.spec_config = SimpleNamespace(spec_dec_mode=mode) if DEPTH else None

    def forward(self, batch):
        time.sleep(FORWARD_S)


class PyExecutor:
    def __init__(self):
        ranks = 2 if {"--attention-dp", "--pipeline"} & set(FLAGS) else 1
        stages = 2 if "--pipeline" in FLAGS else 1
        self.dist = SimpleNamespace(
            mapping=SimpleNamespace(rank=0, world_size=ranks, pp_size=stages)
        )
        self.llm_args = SimpleNamespace(model="/models/tiny")
        self.model_engine = ModelEngine()
        self.drafter = Drafter() if DEPTH and not IS_ONE_MODEL else None
        self.max_draft_len, self.is_warmup = DEPTH, False
        self.disable_overlap_scheduler = not OVERLAPS
        self.enable_attention_dp = "--attention-dp" in FLAGS
        self.numbered = self.model_engine if IS_OLD else self
        self.numbered.iter_counter = 0
        self.active_requests, self.arrivals = [], queue.Queue()
        self.is_idle = threading.Event()
        self.worker_thread = threading.Thread(target=self._event_loop_wrapper, daemon=True)
        self.worker_thread.start()

    def _event_loop_wrapper(self):
        (self._executor_loop_overlap if OVERLAPS else self._executor_loop)()

    def _executor_loop(self):
        while batch := self._prepare_and_schedule_batch():
            if self.drafter:
                getattr(self.drafter, names["prepare_draft_tokens"])(batch)
            if "--pipeline" in FLAGS:
                state = self._forward_step_inter_pp(batch)
            else:
                self._forward_step(batch)
                state = self._sample_async(batch, None)
            self._update_request_states(batch)
            self._finish(state)

    def _executor_loop_overlap(self):
        previous = None
        while batch := self._prepare_and_schedule_batch():
            if self.drafter:
                self.drafter.generate_draft_tokens_with_overlap(batch)
            self._forward_step(batch)
            if previous:
                self._finish(previous)
            previous = self._sample_async(batch, None)
            self._update_request_states(batch)

    def _prepare_and_schedule_batch(self):
        if not getattr(self, names["_fetch_and_activate_new_requests"])():
            return None
        self.numbered.iter_counter += 1
        padding = [Request(0, 0, 99, is_dummy=True)] if self.enable_attention_dp else []
        return SimpleNamespace(
            context_requests=[r for r in self.active_requests if r.unread],
            generation_requests=[r for r in self.active_requests if not r.unread] + padding,
        )

    def _fetch_and_activate_new_requests(self):
        if not self.active_requests:
            self.is_idle.set()
            self.active_requests += self.arrivals.get()
        return self.active_requests

    def _forward_step(self, scheduled_requests, new_tensors_device=None):
        self.model_engine.forward(scheduled_requests)

    def _forward_step_inter_pp(self, scheduled_batch):
        self._forward_step(scheduled_batch)
        return sample_state_of(scheduled_batch)

    def _sample_async(self, scheduled_batch, batch_outputs):
        return sample_state_of(scheduled_batch)

    def _update_request_states(self, batch):
        for request in batch.context_requests:
            request.unread -= request.context_chunk_size
        batch.context_requests = []

    def _update_requests(self, sample_state, resource_manager=None):
        for request in sample_state.last_chunks:
            request.length += 1
        for request in sample_state.decoding:
            if request.length < request.final_length:
                self._accept(request, sample_state.width)

    def _accept(self, request, width):
        real = width if IS_ONE_MODEL else request.real_drafted
        accepted = min(request.turns * 5 % 7, real)
        delivered = min(accepted + 1, request.final_length - request.length)
        request.turns += 1
        request.length += delivered
        if "--uncounted" not in FLAGS:
            request.py_num_accepted_draft_tokens = accepted
        if not IS_OLD:
            self._accumulate_spec_dec_stats(request, real)
        if IS_ONE_MODEL and "--no-drafts" not in FLAGS:
            request.py_draft_tokens = [WORD] * width
        if not request.is_attention_dp_dummy:
            totals.update(request_steps=1, drafts=bool(width), real_drafts=bool(real))
            totals.update(drafted=width, real_drafted=real, accepted=accepted, delivered=delivered)

    def _accumulate_spec_dec_stats(self, request, real_drafted):
        request.py_total_draft_tokens += real_drafted

    def _finish(self, state):
        getattr(self, names["_update_requests"])(state)
        self.active_requests[:] = [r for r in self.active_requests if r.length < r.final_length]


def sample_state_of(batch):
    last_chunks = [r for r in batch.context_requests if r.unread <= CHUNK_TOKENS]
    state = SimpleNamespace(
        last_chunks=last_chunks, decoding=batch.generation_requests, width=DEPTH
    )
    if IS_ONE_MODEL:
        for request in last_chunks:
            request.py_draft_tokens = None if "--no-drafts" in FLAGS else [1] * DEPTH
        if not IS_OLD:  # the length of a draft follows the size of the batch
            state.width = state.runtime_draft_len = DEPTH - (len(state.decoding) > 2)
    return state


class Names(dict):
    """What each method is called in this version."""

    def __missing__(self, name):
        return name

    def move(self, name, new_name):
        owner = Drafter if name in vars(Drafter) else PyExecutor
        setattr(owner, new_name, vars(owner)[name])
        delattr(owner, name)
        self[name] = new_name


def create_py_executor():
    if "--loading" in FLAGS:
        throwaway = PyExecutor()
        executors.append(throwaway)
        may_load.wait()
        throwaway.arrivals.put([])
        throwaway.worker_thread.join()
    executors.append(PyExecutor())


def dispatch_result_task():
    threading.Event().wait()


def is_hooked():
    owners = [o for e in executors for o in (e, e.model_engine, e.drafter) if o is not None]
    return any(callable(value) for owner in owners for value in vars(owner).values())


def answer_commands():
    numbers = iter(range(1, 10**6))
    for line in sys.stdin:
        command = json.loads(line)
        if "load" in command:
            may_load.set()
        if "run" in command:
            executor = executors[-1]
            executor.is_idle.wait()
            executor.is_idle.clear()
            executor.arrivals.put([Request(next(numbers), *sizes) for sizes in command["run"]])
            executor.is_idle.wait()
        print(json.dumps({"totals": totals, "hooked": is_hooked()}), flush=True)
    os._exit(0)


names, executors, may_load = Names(), [], threading.Event()
if IS_OLD:
    names.move("_fetch_and_activate_new_requests", "_fetch_new_requests")
    del PyExecutor._accumulate_spec_dec_stats
for flag in FLAGS:
    if flag.startswith("--move="):
        names.move(flag.removeprefix("--move="), "moved")
start = dispatch_result_task if "--front-end" in FLAGS else create_py_executor
threading.Thread(target=start, daemon=True).start()
while not executors and start is create_py_executor:
    time.sleep(0.001)
threading.Thread(target=answer_commands, daemon=True).start()
threading.Event().wait()  # as in every rank but the first, the main thread runs no more Python
