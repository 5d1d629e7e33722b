"""This text follows an adapter's into the server, and puts each hook between two stopwatches.

LOG and HAS_HOOKS are set ahead of it. Without hooks, it times the stopwatches alone.
"""
# ruff: noqa: F821

import json
from time import perf_counter_ns

inside_ns = {}
of_hooks = Hooks.install.__globals__  # these outlast an attach
real_guard = of_hooks.setdefault("real_guard", of_hooks["guard"])


def stopwatch(function, total_ns, sign):
    def call(*args, **kwargs):
        total_ns[0] -= sign * perf_counter_ns()
        result = function(*args, **kwargs)
        total_ns[0] += sign * perf_counter_ns()
        return result

    return call


def decoding_in_vllm(scheduled):
    tokens = scheduled.num_scheduled_tokens
    slots = tokens and scheduled.scheduled_spec_decode_tokens
    return len(tokens) * all(n == 1 + len(slots.get(name, ())) for name, n in tokens.items())


def decoding_in_sglang(batch):
    return len(batch.reqs) * batch.forward_mode.is_decode()


# After these, a process logs its hooks' times. Each gives its step's batch, or 0 for a prefill.
LOGGING = {
    "execute_model": decoding_in_vllm,
    "update_from_output": decoding_in_vllm,
    "process_batch_result": decoding_in_sglang,
}


def logging_steps(function, logger):
    def call(step, *args, **kwargs):
        batch, result = LOGGING[logger](step), function(step, *args, **kwargs)
        by_hook = {name: total_ns[0] for name, total_ns in inside_ns.items() if total_ns[0]}
        for total_ns in inside_ns.values():
            total_ns[0] = 0
        with open(LOG, "a") as log:
            print(json.dumps([batch, logger, by_hook]), file=log)
        return result

    return call


def at_first(first, later):
    turns = iter([first])
    return lambda *args, **kwargs: next(turns, later)(*args, **kwargs)


def timed_guard(original, hook, *rest):
    is_first_of_name = hook.name not in inside_ns  # a worker and its runner share one
    total_ns = inside_ns.setdefault(hook.name, [0])
    inner = stopwatch(original, total_ns, -1)
    hooked = real_guard(inner, hook, *rest)
    outer = stopwatch(hooked if HAS_HOOKS else inner, total_ns, 1)
    if not HAS_HOOKS and hook.name == "execute_model":  # its first call puts in the other hooks
        outer = at_first(hooked, outer)
    is_logging = is_first_of_name and hook.name in LOGGING
    return logging_steps(outer, hook.name) if is_logging else outer


of_hooks["guard"] = timed_guard
