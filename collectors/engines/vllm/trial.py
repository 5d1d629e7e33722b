"""Changing the draft length inside vLLM, through the scheduler's table of lengths by batch size.

The length travels to the workers in the scheduler's output, so ranks cannot disagree on it.
"""

from __future__ import annotations

import re
import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from specprof.collectors.probe.declare import Hook, Replace, Watch, look_up
from specprof.collectors.probe.trial.plan import Label, Plan

# Each has run a trial. The table means something else, or nothing, in some other releases.
RELEASES = ("0.33", "0.35")
PUBLISHED = re.compile(r"(\d+\.\d+)\.\d+(\.post\d+)?(\+[\w.]+)?")
OWN_SCHEDULERS = ("vllm.v1.core.sched.scheduler", "vllm.v1.core.sched.async_scheduler")
# The other drafters of the V1 model runner assert that the length is unchanged.
V1_METHODS = ("ngram", "eagle", "eagle3", "mtp", "draft_model")
V2_METHODS = (*V1_METHODS, "ngram_gpu", "suffix")
PLAIN_SAMPLING = ("standard", "synthetic")
UNSAFE_ABOVE_ONE = {
    "parallel_config.data_parallel_size": "data parallelism",
    "parallel_config.pipeline_parallel_size": "pipeline parallelism",
    "parallel_config.decode_context_parallel_size": "context parallelism",
    "parallel_config.prefill_context_parallel_size": "context parallelism",
}
UNSAFE_IF_SET = {
    "parallel_config.enable_expert_parallel": "expert parallelism",
    "model_config.is_hybrid": "a hybrid model",
    "model_config.is_attention_free": "a recurrent model",
    "model_config.is_encoder_decoder": "an encoder-decoder model",
    "model_config.is_diffusion": "a diffusion model",
    "kv_transfer_config.kv_connector": "a KV connector, as in disaggregated serving",
    "ec_transfer_config.ec_connector": "an encoder cache connector",
    "speculative_config.enable_adaptive_verification": "adaptive verification",
    "speculative_config.parallel_drafting": "parallel drafting",
    "speculative_config.use_heterogeneous_vocab": "a drafter that has another vocabulary",
    "speculative_config.custom_method": "a custom drafter",
}
MOST_STEPS_IN_FLIGHT = 16


class SchedulerTable:
    """The trial's table is in place only during a call of `schedule`, and on that call's thread.

    So there is nothing to restore when specprof dies. Nor could another thread restore it safely:
    the scheduler tests the table for None, and then indexes it.
    """

    def __init__(self, config: Any, scheduler: Any) -> None:
        self._config, self._scheduler = config, scheduler

    def refusal(self) -> str:
        if not look_up(self._config, "speculative_config.method") or not self.longest():
            return "speculation is off, and a trial can only shorten the drafts"
        version = str(look_up(sys.modules["vllm"], "__version__"))
        release = PUBLISHED.fullmatch(version)
        if release is None or release[1] not in RELEASES:
            known = " and ".join(RELEASES)
            return f"a trial is known to be safe only in vLLM {known}, and this is {version}"
        unsafe = next(self._unproven(), None)
        return f"a trial is not known to be safe with {unsafe}" if unsafe else ""

    def longest(self) -> int:
        return int(getattr(self._scheduler, "num_spec_tokens", 0))

    def settings(self) -> dict[str, Any]:
        return {"use_v2_model_runner": self._is_v2}

    def hooks(self, plan: Plan, send_label: Callable[[Label], None]) -> Iterator[Hook]:
        scheduler, schedule = self._scheduler, self._scheduler.schedule
        in_flight: deque[tuple[Any, Label]] = deque(maxlen=MOST_STEPS_IN_FLIGHT)
        tables: dict[int, list[int]] = {}
        for_this_call: list[list[int] | None] = []
        lacks_graph = self._lacking_graphs()

        def choose(*_: Any, **__: Any) -> bool:
            if (length := plan.next_length()) is None:
                return False
            if length not in tables:
                tables[length] = [min(length, own) for own in self._own_table()]
            # Any table turns off the padding of new requests, which the own length should keep.
            for_this_call[:] = [tables[length]] if length < self.longest() else []
            return True

        @wraps(schedule)
        def schedule_with_table(*args: Any, **kwargs: Any) -> Any:
            if not for_this_call:
                return schedule(*args, **kwargs)
            own = scheduler.dynamic_sd_lookup
            try:
                scheduler.dynamic_sd_lookup = for_this_call.pop()
                return schedule(*args, **kwargs)
            finally:
                scheduler.dynamic_sd_lookup = own

        def label(scheduled: Any, was_changed: bool) -> None:
            if batch := len(scheduled.num_scheduled_tokens):
                own_table, drafted = (
                    scheduler.dynamic_sd_lookup,
                    scheduled.num_spec_tokens_to_schedule,
                )
                own = self.longest() if own_table is None else own_table[batch]
                is_lacking = drafted != own and lacks_graph(drafted, batch)
                if found := plan.took_step(was_changed, drafted, own, is_lacking):
                    in_flight.append((scheduled, found))

        def announce(scheduled: Any, *_: Any, **__: Any) -> None:
            """With async scheduling, later steps are scheduled before this result comes."""
            while any(each is scheduled for each, _ in in_flight):
                oldest, found = in_flight.popleft()
                if oldest is scheduled:
                    send_label(found)

        yield Watch(scheduler, "update_from_output", announce)
        yield Replace(scheduler, "schedule", schedule_with_table, serves=0)
        yield Watch(scheduler, "schedule", choose, label)

    @property
    def _is_v2(self) -> bool:
        return bool(getattr(self._scheduler, "use_v2_model_runner", True))  # later there is no V1

    def _own_table(self) -> list[int]:
        slots: int = self._config.scheduler_config.max_num_seqs
        return list(self._scheduler.dynamic_sd_lookup or [self.longest()] * (slots + 1))

    def _lacking_graphs(self) -> Callable[[int, int], bool]:
        """Whether a length has no graph of its own at a batch size, in a server that has graphs.

        V1 pads every pass to a multiple of its longest draft, or else has no full graphs. V2
        captures each length in its table, up to the largest batch that uses that length.
        """
        is_on_gpu = look_up(self._config, "device_config.device_type") != "cpu"
        mode = look_up(self._config, "compilation_config.cudagraph_mode.name")
        has_graphs = is_on_gpu and mode != "NONE"
        widest = {k: batch for batch, k in enumerate(self._own_table())} if self._is_v2 else {}
        return lambda length, batch: has_graphs and batch > widest.get(length, 0)

    def _unproven(self) -> Iterator[str]:
        config, scheduler = self._config, self._scheduler
        method = look_up(config, "speculative_config.method")
        if method not in (V2_METHODS if self._is_v2 else V1_METHODS):
            yield f"the method {method} in the {'V2' if self._is_v2 else 'V1'} model runner"
        for path, name in UNSAFE_ABOVE_ONE.items():
            if (look_up(config, path) or 1) > 1:
                yield name
        yield from (name for path, name in UNSAFE_IF_SET.items() if look_up(config, path))
        if getattr(scheduler, "has_mamba_layers", False):
            yield "a hybrid model"
        sampling = look_up(config, "speculative_config.rejection_sample_method")
        if sampling not in PLAIN_SAMPLING:
            yield f"the rejection sampling method {sampling}"
        if type(scheduler).__module__ not in OWN_SCHEDULERS:
            yield "a custom scheduler"
        device = look_up(config, "device_config.device_type")
        if device not in ("cuda", "cpu"):
            yield f"the device {device}"
        # Some models choose kernels for one length there, unless they were started with a table.
        if look_up(sys.modules.get("torch"), "version.hip"):
            yield "ROCm"
