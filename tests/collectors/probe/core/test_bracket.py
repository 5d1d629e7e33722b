import gc
import itertools
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from sys import getrefcount
from traceback import extract_tb

import pytest

from specprof.collectors.probe.core.cuda_calls import CudaCalls
from specprof.collectors.probe.core.reach import AMID_SAMPLING, FROM_CALL_ON, UNTIL_RETURN
from specprof.collectors.probe.core.stamper import Lanes
from specprof.records import Phase
from tests.collectors.probe.core.bench import Bench

PLACES = ("before", "after")


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def test_callbacks_get_the_arguments_the_result_and_what_was_carried(bench):
    seen, result = [], object()
    hooked = bench.hooked(
        lambda *args, **kwargs: seen.append((args, kwargs)) or result,
        before=lambda one, two: one + two,
        after=lambda *both: seen.append(both),
    )
    assert hooked(1, two=2) is result
    assert seen == [((1,), {"two": 2}), (result, 3)]


def test_a_phase_inside_another_belongs_to_the_outer(bench, clock):
    def work():
        clock.now_ns += 10

    inner = bench.hooked(work, Phase.SAMPLE)
    bench.stamper.begin()
    bench.hooked(lambda: (work(), inner(), work()), Phase.VERIFY)()
    inner()
    bench.stamper.idle()
    assert bench.records()[0].rest == [Phase.VERIFY, 1000, 30, Phase.SAMPLE, 1030, 10]


def test_one_call_can_start_a_phase_that_another_ends(bench, clock):
    def work():
        clock.now_ns += 10

    start = bench.hooked(work, Phase.VERIFY, reach=FROM_CALL_ON)
    end = bench.hooked(lambda inner: (work(), inner(), work()), Phase.VERIFY, reach=UNTIL_RETURN)
    bench.stamper.begin()
    end(start)
    bench.hooked(lambda: (end(start), work()), Phase.DRAFT)()  # a drafter's pass ends nothing
    bench.stamper.idle()
    assert bench.records()[0].rest == [Phase.VERIFY, 1010, 20, Phase.DRAFT, 1030, 40]


def test_a_phase_amid_sampling_cuts_it_in_two_and_no_other_phase(bench, clock):
    def work():
        clock.now_ns += 10

    inner = bench.hooked(work, Phase.VERIFY, reach=AMID_SAMPLING)
    logits = bench.hooked(lambda: (work(), inner()), Phase.VERIFY, reach=AMID_SAMPLING)
    bench.stamper.begin()
    for phase in (Phase.SAMPLE, Phase.DRAFT):
        bench.hooked(lambda: (work(), logits(), work()), phase)()
    logits()
    bench.stamper.idle()
    assert bench.records()[0].rest == [
        *(Phase.SAMPLE, 1000, 10, Phase.VERIFY, 1010, 20, Phase.SAMPLE, 1030, 10),
        *(Phase.DRAFT, 1040, 40, Phase.VERIFY, 1080, 20),
    ]


def test_it_only_calls_through_while_inactive(bench):
    bench.stamper.active = False
    assert bench.hooked(abs, 0, raising(ValueError), raising(ValueError))(-2) == 2
    assert bench.heard == []


@pytest.mark.parametrize("place", PLACES)
def test_a_callbacks_failure_never_reaches_the_server(bench, place):
    assert bench.hooked(abs, **{place: raising(ValueError)})(-2) == 2
    assert (bench.heard, bench.lanes.lane.is_torn) == (["absorbs ValueError"], True)


@pytest.mark.parametrize("place", PLACES)
def test_an_interruption_of_a_callback_does(bench, place):
    with pytest.raises(KeyboardInterrupt):
        bench.hooked(abs, **{place: raising(KeyboardInterrupt)})(-2)
    assert bench.lanes.lane.is_torn


@pytest.mark.parametrize("answer", [None, True])
def test_the_originals_exception_arrives_as_it_was(bench, answer):
    error = ValueError()
    bench.drop_step = lambda: bench.heard.append("drop_step") or answer
    with pytest.raises(ValueError) as caught:  # noqa: PT011
        bench.hooked(raising(error), after=raising(TypeError))()
    assert (caught.value, error.__context__, bench.heard) == (error, None, ["drop_step"])
    assert extract_tb(error.__traceback__)[-1].name == "fail"


def test_a_signal_during_the_clean_up_keeps_the_originals_exception_as_its_context(bench):
    error, bench.drop_step = ValueError(), raising(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        bench.hooked(raising(error))()
    assert caught.value.__context__ is error


def test_a_call_that_comes_while_its_thread_gets_a_lane_still_runs(bench):
    """As from a signal handler or a finalizer."""
    results, hooked = [], None

    def new_lane(thread):
        if hooked:
            results.append(hooked(-1))
        return bench.core.lane(thread)

    bench.stamper = bench.core.stamper(bench.ring, Lanes(new_lane, itertools.count()), bench)
    bench.stamper.active, hooked = True, bench.hooked(abs, Phase.DRAFT)
    with ThreadPoolExecutor(1) as other:
        results.append(other.submit(hooked, -2).result())
    assert (results, bench.heard) == ([1, 2], ["absorbs AttributeError"])


@pytest.mark.parametrize("place", ["original", "before", "before_step", "at_edge", "end_step"])
def test_the_probe_may_close_in_the_middle_of_a_call(bench, place):
    def at(name):
        return lambda *_: bench.close() if name == place else None

    def before():
        at("before")()
        bench.stamper.begin()
        bench.lanes.lane.is_observed = True

    bench.stamper.is_observed = True
    for name in ("before_step", "at_edge", "end_step"):
        setattr(bench, name, at(name))
    verify = bench.hooked(lambda: at("original")() or 7, Phase.VERIFY)
    step = bench.hooked(verify, 0, before, lambda *_: bench.stamper.send_copies(1))
    assert [step() for _ in range(3)] == [7, 7, 7]
    assert not bench.stamper.active


def test_a_thread_may_make_a_hooked_call_as_it_ends(bench):
    results, local = [], threading.local()
    hooked = bench.hooked(abs, 0, lambda _: bench.stamper.begin())

    class Last:
        def __del__(self):
            results.append(hooked(-1))

    def serve():
        hooked(0)
        local.last, bench.lanes.lane.notes["last"] = Last(), Last()

    (thread := threading.Thread(target=serve)).start()
    thread.join()
    hooked(0)
    assert (results, bench.heard) == ([1, 1], [])


def test_cycles_through_the_core_are_collected(core):
    bench = Bench(core)
    bench.hook = bench.hooked(bench.records, 0, bench.recover, bench.at_edge)
    bench.stamper.begin()
    lane = bench.lanes.lane
    lane.marks.append(bench)
    lane.notes["bench"] = bench
    type_id, bench_id, ring = type(bench), id(bench), weakref.ref(bench.ring)
    del bench, lane
    gc.collect()
    assert ring() is None
    # A weak reference dies even if the cycle could not be broken.
    assert not any(type(each) is type_id and id(each) == bench_id for each in gc.get_objects())


@pytest.mark.lengthy
def test_nothing_leaks_over_many_steps_and_failures(core):
    bench, thing, number, text = Bench(core), object(), 2**40, "".join(["a", "name"])
    rows, stamper = [number] * 7 * 30, bench.stamper

    def echo(*_, **__):
        return thing

    def interrupted_clean_up():
        other = Bench.__new__(Bench)
        other.drop_step = raising(KeyboardInterrupt)
        core.bracket(stamper, other, raising(ValueError), 0, None, None).call((thing,), {})

    def short_life():
        other = core.stamper(bench.ring, Lanes(core.lane, itertools.count()), bench)
        other.begin()
        core.lane(0).add_row(rows)

    def steps_on_gpu(failing):
        cuda = CudaCalls(bool, echo, echo, echo, echo, echo, lambda *_: 0.5)
        stamper.is_on_gpu = True
        stamper.use_events(cuda._replace(**{name: raising(ValueError) for name in failing}))
        for _ in range(3):
            stamper.begin()
            bench.hooked(echo, Phase.VERIFY)()

    choices = (echo, raising(ValueError), raising(KeyboardInterrupt))
    hooks = [bench.hooked(a, 0, b, c) for a, b, c in itertools.product(choices, repeat=3)]
    actions = [
        *(lambda hook=hook: hook(thing, name=thing) for hook in hooks),
        *(lambda name=name: steps_on_gpu([name]) for name in CudaCalls._fields),
        lambda: steps_on_gpu([]),
        lambda: stamper.begin_adding(number),
        lambda: bench.hooked(echo, Phase.VERIFY)(thing),
        lambda: bench.lanes.lane.collectives.extend(rows),
        lambda: stamper.add_if_plain(text, 5, 3, 0, 2, None),
        lambda: stamper.count_if_plain(number, 0, 30, 1, 1, rows),
        lambda: stamper.count(number, 0, 1, 1, 1, rows),
        lambda: stamper.count(number, 0, 1, 1, 1, [*rows, thing]),
        lambda: stamper.send_copies(number, rows, {text: rows}, iter(rows), stamper.copy(rows)),
        lambda: stamper.send_copies(number, rows, {text: thing}),
        lambda: stamper.copy(rows, iter([thing])),
        lambda: stamper.fingerprint({text: thing}, rows),
        lambda: stamper.fingerprint({text: thing}, [*rows, thing]),
        *(stamper.count_added, stamper.begin, stamper.idle, interrupted_clean_up, short_life),
    ]

    def after_rounds(count):
        for at in range(count):
            stamper.is_observed = at % 2
            for action in actions:
                with suppress(Exception, KeyboardInterrupt):
                    action()
            bench.ring.read()
            bench.heard.clear()
        gc.collect()
        watched = (thing, number, text, rows, echo, bench, stamper, bench.lanes.lane, *core[:3])
        return list(map(getrefcount, watched)), tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        references, held_bytes = after_rounds(10)
        later_references, later_bytes = after_rounds(200)
    finally:
        tracemalloc.stop()
    assert later_references == references
    assert later_bytes - held_bytes < 200 * 24  # less than the smallest object a round
