"""What a user's adapter adds to a step of three phases and one request, beside bare wrappers.

Four bare wrappers only read the clock twice. Both take turns with a plain engine, in one server.
"""

import argparse
import statistics
import sys

from benchmarks.servers.bare_phases import ADAPTER
from benchmarks.support.results import median, show
from benchmarks.support.servers import leave_server_core, started
from specprof.collectors.inject import payload
from specprof.model.state import State
from tests.support.toy import Probed

STEPS, TURNS = 300, 200


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="the server's; it needs numpy")
    parser.add_argument("--without-c", action="store_true", help="as with no compiler")
    options = parser.parse_args()
    if options.without_c:
        payload.library_image = lambda _: b""
    leave_server_core()
    turns = []
    with started("benchmarks.servers.bare_phases", python=options.python) as server:
        server.ask(steps=STEPS)
        with Probed(server.pid, payload.Adapter(ADAPTER, "adapter.py")) as probed:
            probed.wait_for(State.RECORDING)
            for _ in range(TURNS):
                turns.append(server.ask(steps=STEPS))
                probed.poll()
    assert len(probed.table("steps")) == len(probed.table("step_times")) + 1 == STEPS * TURNS
    added = {name: [turn[name] - turn["plain"] for turn in turns] for name in ("bare", "hooked")}
    show("four bare wrappers", statistics.median(added["bare"]), "µs")
    show("specprof", statistics.median(added["hooked"]), "µs")
    show("as the probe itself reports", probed.table("step_times").probe_ns.median() / 1000, "µs")
    ratio, error = median([ours / bare for bare, ours in zip(*added.values(), strict=True)])
    show("specprof over the bare wrappers", ratio, at_most=3, give_or_take=error)


if __name__ == "__main__":
    main()
