"""Placing stacks in steps and naming their functions, where every time is known."""

from dataclasses import replace

import pytest

import specprof
from specprof.analysis.measure.machine.host_functions import (
    HostFunction,
    HostFunctions,
    top_host_functions,
)
from specprof.collectors.assembly.assembler import Assembler
from specprof.collectors.host_stacks.extension import TOO_SHORT, HostStacks
from specprof.collectors.host_stacks.naming import PROBE, name_functions
from specprof.collectors.host_stacks.py_spy import Frame, PySpyProfile, StackSample
from specprof.collectors.host_stacks.timing import PlacedStack, RankTimeline, by_majority
from specprof.model.figure import Absent, Known
from specprof.model.reasons import Why
from specprof.records import Part, Phase, StepKind
from tests.support.recordings import MS, Step, write_recording

# Draft until 1 ms, verify until 7, sampling until 8, and host work until 10.
STEP = Step(draft_ms=1, verify_ms=5, transfer_ms=1, sample_ms=1, host_ms=2, calls=1)
HOOK = Frame("guard.<locals>.hooked_by_specprof", "<specprof.collectors.probe.wrappers>")


def tables_of(steps, change=lambda timing: timing, every_ms=10):
    assembler = Assembler()
    assembler.rank_count = 1
    for key, step in enumerate(steps):
        start_ns = key * every_ms * MS
        assembler.add_counts(step.counts(key, start_ns))
        assembler.add_timing(0, change(step.timing(key, start_ns, 0)))
    return assembler.take()


def stack(*frames):
    return tuple(Frame(f, "/home/ann/engine.py") if isinstance(f, str) else f for f in frames)


def seen(at_ms, *frames, thread=1, for_ms=10):
    return StackSample(thread, round(at_ms * MS), round((at_ms + for_ms) * MS), stack(*frames))


def in_host(placed):
    return [each.stack[-1].name for each in placed if each.is_host]


def as_host(samples, *frames):
    return PlacedStack(stack(*frames), samples * 10 * MS, True)


def shares(rank, scheduler=()):
    fact = name_functions(rank, scheduler)
    return {each["name"]: each["samples"] / fact["samples"] for each in fact["functions"]}


def with_collective_in_host_time(timing):
    timing.collectives[:, -3:] = Phase.HOST, timing.start_ns + 8 * MS, 2 * MS
    return timing


def test_only_the_stepping_threads_host_work_in_decode_steps_counts():
    tables = tables_of([STEP, replace(STEP, kind=StepKind.PREFILL), STEP], every_ms=20)
    samples = [
        seen(0.5, HOOK, "draft"),
        seen(4, HOOK, "verify"),
        seen(7.5, HOOK, "sample"),
        seen(9, "host"),
        seen(9, "other_thread", thread=2),
        seen(15, "idle"),
        seen(29, "after_prefill"),
    ]
    placed = list(RankTimeline(tables, 0).of_rank(PySpyProfile(samples)))
    assert in_host(placed) == ["sample", "host"]
    assert placed[-1].held_ns == MS  # idle time follows


def test_a_collective_in_host_time_is_not_host_work():
    timeline = RankTimeline(tables_of([STEP], with_collective_in_host_time), 0)
    profile = PySpyProfile([seen(7.5, HOOK, "sample"), seen(9, "reduce")])
    assert in_host(timeline.of_rank(profile)) == ["sample"]


def test_steps_that_run_side_by_side_are_left_out():
    tables = tables_of([STEP] * 2, lambda timing: timing._replace(thread=timing.key), every_ms=8)
    samples = [seen(7.5, HOOK, "alone"), seen(9, HOOK, "both"), seen(17, HOOK, "b", thread=2)]
    assert in_host(RankTimeline(tables, 0).of_rank(PySpyProfile(samples))) == ["alone", "b"]


def test_a_late_sample_of_the_forward_pass_is_outvoted():
    samples = [seen(10 * n + 4, "step", HOOK, "forward", f"layer{n}") for n in range(9)]
    samples += [seen(97.2, "step", HOOK, "forward", "late"), seen(99, "step", "rare_host_work")]
    placed = list(RankTimeline(tables_of([STEP] * 10), 0).of_rank(PySpyProfile(samples)))
    assert in_host(placed) == ["late", "rare_host_work"]
    stacks, _, is_host = zip(*placed, strict=True)
    assert by_majority(stacks, is_host) == [False] * 10 + [True]


@pytest.mark.parametrize("early_ms", [0, 1, 3, 5])
def test_a_clock_that_started_late_is_set_by_the_steps(early_ms):
    names = ["draft", *["verify"] * 6, "sample", "host", "host"]
    times_ms = [10 + 10.37 * n for n in range(100)]
    samples = [seen(at - early_ms, HOOK, names[int(at % 10)]) for at in times_ms]
    placed = RankTimeline(tables_of([STEP] * 110), 0).of_rank(
        PySpyProfile(samples, slack_ns=6 * MS)
    )
    assert set(in_host(placed)) == {"sample", "host"}


def test_on_a_device_a_call_counts_for_as_long_as_the_device_waits_for_it():
    def on_device(timing):
        return timing._replace(device_period=(timing.start_ns, 10 * MS))

    sampler = HostStacks()
    sampler._polled = [tables_of([STEP] * 11, on_device)]
    samples = [seen(10 * n + (9 if n < 2 else 4), HOOK, "schedule") for n in range(10)]
    sampler._add(0, PySpyProfile(samples))
    assert [(each["name"], each["samples"]) for each in sampler.fact["functions"]] == [
        ("schedule", 2)
    ]


def test_time_goes_to_the_innermost_large_function_of_the_servers_own():
    wait = Frame("wait", "/usr/lib/python3.12/threading.py")
    add = Frame("add", "/venv/lib/python3.12/site-packages/torch/_tensor.py")
    engines = Frame("emit", "/venv/lib/python3.12/site-packages/engine/output.py")
    count = Frame("count", "<specprof.collectors.probe.tracker>")
    python_cores = Frame("Bracket.call", "<specprof.collectors.probe.core.bracket>")
    rank = [
        as_host(20, "loop", HOOK, engines, wait),
        as_host(20, "loop", HOOK, python_cores, engines, wait),
        *(as_host(3, "loop", "schedule", f"helper{n}", add) for n in range(10)),
        as_host(20, "loop", HOOK, count, "adapters_own"),
        as_host(10, "loop", "a prompt, read by mistake"),
    ]
    assert shares(rank) == {"emit": 0.4, "schedule": 0.3, PROBE: 0.2, "loop": 0.1}


def test_a_workers_wait_gives_way_to_what_its_scheduler_does():
    wait = Frame("MessageQueue.acquire_read", "/vllm/shm_broadcast.py")
    worker = [as_host(70, "work", wait), as_host(30, "work", "prepare")]
    scheduler = [as_host(60, "core", "schedule"), as_host(40, "core", wait)]
    assert shares(worker, scheduler) == {"schedule": 0.6, "prepare": 0.3}
    assert shares(worker) == {wait.name: 0.7, "prepare": 0.3}


@pytest.mark.parametrize(
    ("steps", "is_due"),
    [
        ([STEP] * 20, True),
        ([STEP] * 19, False),
        ([replace(STEP, verify_ms=16)] * 20, False),
        ([replace(STEP, kind=StepKind.PREFILL)] * 20, False),
        ([replace(STEP, measured=Part.DRAFT | Part.VERIFY)] * 20, False),
        ([replace(STEP, verify_ms=50)] * 20 + [replace(STEP, host_ms=5000)], False),
    ],
)
def test_py_spy_is_due_only_for_measured_and_large_host_time(steps, is_due):
    sampler = HostStacks()
    sampler.take(tables_of(steps, every_ms=100))
    assert sampler.is_due() == is_due


def test_steps_too_short_to_place_a_sample_in_are_not_sampled():
    sampler = HostStacks()
    sampler.take(tables_of([Step(draft_ms=0.1, verify_ms=0.5, host_ms=0.5)] * 20))
    assert not sampler.is_due()
    assert sampler.fact == {"problem": TOO_SHORT}


def read_back(path, **fact):
    return top_host_functions(specprof.load(write_recording(path, [STEP], host_functions=fact)))


def function(name, samples):
    return {"name": name, "file": "a.py", "caller": "loop", "samples": samples}


def test_what_a_file_says_is_checked(path):
    listed = [function("b", 10), function("a\x1b", 50), function("rare", 4), function("over", 101)]
    found = read_back(
        path, samples=100, functions=[*listed, function(7, 20), function("c", "9"), 3]
    )
    shares = {"a ": Known(0.5, Why.STACK_SAMPLES()), "b": Known(0.1, Why.STACK_SAMPLES())}
    top = [HostFunction(name, "a.py", share, "loop") for name, share in shares.items()]
    assert found == HostFunctions(100, top)


@pytest.mark.parametrize("samples", [29, "100", None])
def test_too_few_samples_are_not_a_measurement(path, samples):
    found = read_back(path, samples=samples, functions=[function("a", 29)])
    assert found == Absent(Why.TOO_FEW_SAMPLES())
