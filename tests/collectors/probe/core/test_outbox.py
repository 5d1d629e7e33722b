import ctypes
import multiprocessing
import os
import threading
from contextlib import suppress

import pytest

from specprof.collectors.probe.ring import (
    COPIES,
    COUNTS,
    DROPPED_COUNTS,
    DROPPED_TIMINGS,
    FACTS,
    FRAME,
    READ,
    RESERVED_BYTES,
    TIMING,
    TRACE,
    WRITTEN,
)
from tests.collectors.probe.core.bench import ROOM_BYTES, Bench

CAPACITY = ROOM_BYTES + RESERVED_BYTES


def dropped(bench):
    return bench.ring.words[DROPPED_TIMINGS], bench.ring.words[DROPPED_COUNTS]


def test_a_record_may_wrap_around_at_any_byte(bench):
    for room in range(140):
        bench.ring.words[READ] = bench.ring.words[WRITTEN] = 3 * CAPACITY - room
        bench.stamper.count(room, 0, 1, 2, 3, range(7))
        [counts] = bench.records()
        assert (counts.key, counts.context_tokens, counts.rest) == (room, 3, [*range(7)])


def test_a_full_ring_drops_and_counts_and_keeps_room_for_facts(bench):
    send, filling = bench.stamper.send, bytes(ROOM_BYTES - FRAME.size)
    send(TRACE, filling + b"x")
    send(TRACE, filling)
    for kind in (TIMING, COUNTS, COPIES, TRACE):
        send(kind, b"")
    facts = b"f" * (RESERVED_BYTES - FRAME.size)
    send(FACTS, facts + b"x")
    send(FACTS, facts)
    assert (bench.ring.read(), dropped(bench)) == ([(TRACE, filling), (FACTS, facts)], (1, 2))
    send(TIMING, b"again")
    assert bench.ring.read() == [(TIMING, b"again")]


def test_a_record_larger_than_the_ring_is_dropped(bench):
    bench.stamper.send_copies(1, range(CAPACITY))
    assert (bench.ring.read(), dropped(bench)) == ([], (0, 1))


@pytest.mark.parametrize("written", [0, CAPACITY - 1, 2**63, 2**64 - 1])
@pytest.mark.parametrize("read", [0, 1, CAPACITY, 2**63, 2**64 - 1])
def test_no_position_makes_it_write_outside_the_ring(bench, written, read):
    words = bench.ring.words
    for size in (0, ROOM_BYTES, 3 * CAPACITY):
        words[WRITTEN], words[READ] = written, read
        with suppress(ValueError):  # the hook fails, and is taken out
            bench.stamper.send(FACTS, b"\xff" * size)
    words[WRITTEN] = words[READ] = 0
    bench.stamper.send(FACTS, b"well")
    assert (any(words[1:]), bench.ring.note, bench.ring.read()) == (False, "", [(FACTS, b"well")])


def test_a_closed_ring_is_never_written(bench):
    bench.stamper.begin()
    bench.close()
    assert not bench.stamper.active
    for action in (bench.stamper.begin, lambda: bench.stamper.send(FACTS, b"")):
        with pytest.raises(ValueError, match=r"closed|released"):
            action()


def write_around_a_raw_fork(core):
    assert threading.active_count() == 1
    bench = Bench(core)
    bench.stamper.send(FACTS, b"before")
    if (child := ctypes.PyDLL(None).fork()) == 0:
        try:
            bench.stamper.send(FACTS, b"child")
        except ChildProcessError:
            os._exit(7)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    bench.stamper.send(FACTS, b"after")
    assert bench.ring.read() == [(FACTS, b"before"), (FACTS, b"after")]


@pytest.mark.process
def test_a_fork_that_python_does_not_know_of_cannot_write(core):
    # Beside another thread, a raw fork's child may wait for ever to hand that thread the GIL.
    process = multiprocessing.get_context("fork").Process(
        target=write_around_a_raw_fork, args=[core]
    )
    process.start()
    process.join()
    assert process.exitcode == 0


def test_threads_lose_no_record(core):
    bench = Bench(core, 1 << 20)

    def send(name):
        for number in range(2000):
            bench.stamper.send(TRACE, b"%d %d" % (name, number))

    threads = [threading.Thread(target=send, args=[name]) for name in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    bench.stamper.flush()
    sent = [(TRACE, b"%d %d" % (name, number)) for name in range(4) for number in range(2000)]
    assert sorted(bench.ring.read()) == sorted(sent)
