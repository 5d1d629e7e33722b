"""What attaching costs a server: the pause, and the time that hooks add to a step.

The server is a loop of empty steps, so the difference in step time is all the probe's.
Hooked and unhooked rounds alternate, and medians are printed.
"""

import json
import statistics
import subprocess
import sys
import time

from specprof.collectors.attachment import State
from tests.support.toy import ADAPTER, Probed, Toy

ROUNDS = 15
STEPS = 200
COLLECTIVES = 100

SERVER = """
import json, select, sys, time

class Engine:
    ready, device, steps, collectives = True, "cpu", 0, 0
    def step(self):
        self.steps += 1
        self.verify(self.draft())
        self.finish(3, 2)
    def draft(self): return 3
    def verify(self, drafted):
        for _ in range(self.collectives):
            self.all_reduce()
    def all_reduce(self): pass
    def finish(self, drafted, accepted): pass
    def rest(self): pass

engine = Engine()
while True:
    last, pause = time.perf_counter(), 0
    while True:
        asked = select.select([sys.stdin], [], [], 0.0005)[0]
        now = time.perf_counter()
        last, pause = now, max(pause, now - last)
        if asked:
            break
    command = json.loads(sys.stdin.readline())
    engine.collectives = command["collectives"]
    start = time.perf_counter()
    for _ in range(command["steps"]):
        engine.step()
    step_us = (time.perf_counter() - start) / command["steps"] * 1e6
    engine.rest()
    print(json.dumps({"step_us": step_us, "pause_ms": pause * 1000}), flush=True)
"""
WITH_COLLECTIVE = f"""{ADAPTER}
    from specprof.collectors.probe.declare import Collective
    yield Collective(type(engine), "all_reduce", 0, lambda *_: (1, 2, 4096, False))
"""


def one_round(server):
    def step_times():
        return [server.ask(steps=STEPS, collectives=count) for count in (0, COLLECTIVES)]

    plain = step_times()
    start = time.perf_counter()
    with Probed(server.pid, WITH_COLLECTIVE) as probed:
        while probed.poll() is not State.RECORDING:
            time.sleep(0.002)
        attach_ms = (time.perf_counter() - start) * 1000
        hooked = step_times()
    assert len(probed.table("steps")) == 2 * STEPS
    added_us = [a["step_us"] - b["step_us"] for a, b in zip(hooked, plain, strict=True)]
    return {
        "attach_ms": attach_ms,
        "pause_ms": hooked[0]["pause_ms"],
        "step_us": added_us[0],
        "collective_us": (added_us[1] - added_us[0]) / COLLECTIVES,
    }


def main():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SERVER], text=True, **pipes) as process:
        try:
            rounds = [one_round(Toy(process)) for _ in range(ROUNDS)]
        finally:
            process.kill()
    medians = {name: round(statistics.median(r[name] for r in rounds), 2) for name in rounds[0]}
    print(json.dumps(medians))


if __name__ == "__main__":
    main()
