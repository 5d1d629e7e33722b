"""A server whose steps end by a time-out from a signal handler. toy_adapter.py fits it.

For each line of standard input, it runs until that many time-outs have come, and says how many did.
"""

import json
import signal
import sys


class Engine:
    ready, device, rank, ranks, steps = True, "cpu", 0, 1, 0

    def step(self):
        self.steps += 1
        self.verify(self.draft())
        self.finish(3, 2)

    def draft(self):
        return 3

    def verify(self, drafted):
        pass

    def finish(self, drafted, accepted):
        pass

    def rest(self):
        pass


def expire(*_):
    fired.append(True)
    raise TimeoutError


def is_timed_out(after_s):
    fired.clear()
    try:
        signal.setitimer(signal.ITIMER_REAL, after_s)
        while not fired:
            engine.step()
    except TimeoutError:
        return True
    return False


engine, fired = Engine(), []
signal.signal(signal.SIGALRM, expire)
for line in sys.stdin:
    order = json.loads(line)
    print(sum(is_timed_out(order["after_s"]) for _ in range(order["times"])), flush=True)
