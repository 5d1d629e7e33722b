"""SIGKILL of the injector's helper, at random moments of its work on the toy server."""

import json
import os
from collections import Counter

from specprof.collectors.inject.helper import process as helper
from specprof.collectors.inject.helper.client import Answer
from specprof.collectors.inject.injector import inject
from specprof.collectors.inject.payload import Adapter
from tests.soak.cycles import RESTING, signal_state
from tests.support.cli import wait_until
from tests.support.dying_tracer import trace_and_die
from tests.support.toy import ADAPTER, Probed, toy_server

# Its main thread computes, waits for a lock, or idles in an event loop and is woken.
MODES = {"busy": False, "queue": False, "asyncio": True}


class Listener:
    """Takes the helpers' place, to hear what they would be asked."""

    def ask(self, request):
        self.request = json.loads(json.dumps(request))
        return Answer(os.open(os.devnull, os.O_RDONLY), {})


def soak(python, mode, deaths, random):
    """Gives a tally of the deaths, and of those in a call."""
    with toy_server(mode, python=python) as toy:
        toy.ask(set={"verify_s": 0.0002})
        if mode != "busy":
            toy.wait_until_idle()
        before, signals, listener = toy.footprint(), signal_state(toy.pid), Listener()
        os.close(inject(toy.pid, Adapter(ADAPTER), wake=MODES[mode], helpers=listener))

        def work(countdown):
            countdown.start()
            helper.inject(listener.request | {"has_leftovers": True})

        def run(requests, delay_ns=0):
            outcome = trace_and_die(work, requests, delay_ns)
            _assert_serves(toy, mode)
            return outcome

        whole, tally = min((run(0) for _ in range(3)), key=lambda o: o.requests), Counter()
        while tally["deaths"] < deaths:
            # Any moment follows one of its requests, most of them by less than this.
            delay_ns = random.randrange(3 * whole.elapsed_ns // whole.requests)
            outcome = run(random.randint(1, whole.requests + 3), delay_ns)
            tally.update(deaths=outcome.has_died, in_a_call=outcome.was_in_a_call)

        toy.ask(set=RESTING)
        with Probed(toy.pid, wake=MODES[mode]) as probed:
            wait_until(lambda: toy.ask(**_work_for(mode)) and probed.poll() and _has_steps(probed))
        wait_until(lambda: toy.footprint() == before)
        wait_until(lambda: signal_state(toy.pid) == signals)
    return tally


def _work_for(mode):
    return {} if mode == "busy" else {"run": 1}


def _has_steps(probed):
    return len(probed.table("steps")) > 0


def _assert_serves(toy, mode):
    steps = toy.ask()["steps"]
    wait_until(lambda: toy.ask(**_work_for(mode))["steps"] > steps + (mode == "busy"))
    assert toy.ask()["wrong"] == 0, "a result changed"
    wait_until(lambda: int(signal_state(toy.pid)[0], 16) == 0)  # its main thread is back
