"""TensorRT-LLM's PyTorch back end. Each rank runs one executor loop, on a thread of its own.

Written from the engine's source. It has not yet been run against a real server.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from typing import Any

from specprof.collectors.engines.tensorrt_llm.probe.loop import ExecutorLoop
from specprof.collectors.probe.declare import (
    PIPELINED,
    Absent,
    Hook,
    Signature,
    Timed,
    Watch,
    allowed_settings,
    look_up,
    name_on,
    self_of_running,
)
from specprof.collectors.probe.hooks import Hooks
from specprof.collectors.probe.tracker import Tracker
from specprof.records import ALL_PARTS, Part, Phase

SIGNATURE = Signature(
    launch_command=r"(\S*python\S* (-\w )*)?(-m tensorrt_llm\.|(\S*/)?trtllm-serve\b)",
    libraries=(r"/libtensorrt_llm\.so",),
)
PARALLEL_SETTINGS = ("tp_size", "pp_size", "cp_size", "moe_ep_size")
EXECUTOR_SETTINGS = (
    "enable_attention_dp",
    "disable_overlap_scheduler",
    "max_batch_size",
    "max_beam_width",
)
SPECULATION_SETTINGS = ("max_draft_len", "max_total_draft_tokens", "max_matching_ngram_size")
NOT_SPECULATIVE = ("none", "save_hidden_states")

NOT_YET_RUN = (
    "the TensorRT-LLM adapter was written from the engine's source and has not yet been run "
    "against a real server: check its counts against the engine's own"
)
ONE_MODEL = (
    "this mode drafts, verifies and samples in one forward pass and one CUDA graph, "
    "so draft and verify cannot be told apart"
)


def locate() -> Any:
    running = _running_functions()
    # Loading runs a throwaway executor to size the cache. A hook would keep its memory alive.
    if "create_py_executor" in running:
        return None
    executor = self_of_running("_event_loop_wrapper", "tensorrt_llm.")
    if executor is None:
        executor = self_of_running("_executor_loop", "tensorrt_llm.")
    if executor is not None:
        return None if getattr(executor, "is_warmup", False) else executor
    if "await_response_task" in running:
        raise ImportError("this server has no executor loop of the PyTorch back end to hook")
    if "dispatch_result_task" in running:
        raise ImportError("this is the front end of TensorRT-LLM; give --pid one of its MPI ranks")
    return None


def describe(executor: Any) -> dict[str, Any]:
    mapping, speculation = executor.dist.mapping, executor.model_engine.spec_config
    mode = "none" if speculation is None else speculation.spec_dec_mode.name.lower()
    is_speculative = mode not in NOT_SPECULATIVE
    return {
        "version": sys.modules["tensorrt_llm"].__version__,
        "method": mode.removesuffix("_one_model") if is_speculative else None,
        "draft_depth": executor.max_draft_len if is_speculative else None,
        "model": str(look_up(executor, "llm_args.model") or ""),
        "device": "cuda",
        "rank": mapping.rank,
        "ranks": mapping.world_size,
        "settings": allowed_settings(mapping, PARALLEL_SETTINGS)
        | allowed_settings(executor, EXECUTOR_SETTINGS)
        | allowed_settings(speculation, SPECULATION_SETTINGS),
    }


def hooks(executor: Any, installer: Hooks) -> Iterator[Hook]:
    # Not a generator: a part keeps the first reason given, and these hold with any clock.
    loop = ExecutorLoop(executor, installer)
    _say_limits(installer.tracker, loop)
    return itertools.chain(_counting_hooks(executor, loop), _timing_hooks(executor, loop))


def _say_limits(steps: Tracker, loop: ExecutorLoop) -> None:
    settings, has_peers = steps.facts["settings"], steps.facts["ranks"] > 1
    steps.notice(NOT_YET_RUN)
    if loop.is_one_model:
        steps.notice(ONE_MODEL, ALL_PARTS)
    if settings.get("pp_size", 1) > 1:
        steps.notice(PIPELINED, ALL_PARTS)
    if has_peers and loop.numbered is None:
        steps.notice("this version has no iter_counter by which to match its ranks", ALL_PARTS)
    if has_peers and settings.get("enable_attention_dp"):
        steps.notice(
            "with attention data parallelism each rank has its own requests: "
            "counts and tok/s are those of one rank"
        )
    if settings.get("max_beam_width", 1) > 1:
        steps.notice("with beam search, only the tokens of the first beam are counted")


def _counting_hooks(executor: Any, loop: ExecutorLoop) -> Iterator[Hook]:
    fetch = name_on(executor, "_fetch_and_activate_new_requests", "_fetch_new_requests")
    yield Watch(executor, fetch, loop.fetch)
    yield Watch(executor, "_forward_step", loop.launch)
    yield Watch(executor, "_sample_async", after=loop.await_result)
    if loop.steps.facts["settings"].get("pp_size", 1) > 1:  # only the last stage samples
        yield Watch(executor, "_forward_step_inter_pp", after=loop.await_result)
    yield Watch(executor, "_update_requests", loop.before_result, loop.after_result)


def _timing_hooks(executor: Any, loop: ExecutorLoop) -> Iterator[Hook]:
    if getattr(executor.model_engine, "enable_in_graph_sampling", False):
        yield Absent(Part.SAMPLE, "it runs inside the CUDA graph of the forward pass")
    yield Timed(executor.model_engine, "forward", Phase.VERIFY)
    yield Timed(executor, "_sample_async", Phase.SAMPLE)
    if loop.steps.facts["method"] is not None and not loop.is_one_model:
        is_plain = getattr(executor, "disable_overlap_scheduler", True)
        name = "prepare_draft_tokens" if is_plain else "generate_draft_tokens_with_overlap"
        yield Watch(executor.drafter, name, loop.start_draft, loop.end_draft, serves=Part.DRAFT)


def _running_functions() -> set[str]:
    """The names of the engine's functions that some thread is in."""
    names = set()
    for top in sys._current_frames().values():
        frame: Any = top
        while frame is not None:
            if str(frame.f_globals.get("__name__")).startswith("tensorrt_llm."):
                names.add(frame.f_code.co_name)
            frame = frame.f_back
    return names
