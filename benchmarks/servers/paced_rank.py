"""One rank of a stand-in SGLang under steady traffic. The ranks meet in every forward pass.

Rank 0 keeps the pace, as a GPU would. For each line that it reads, it reports the steps since the
last. usage: paced_rank.py RANK BATCH STEPS_PER_S COLLECTIVES ARRIVALS_FD RELEASE_FD...
"""

import json
import os
import select
import sys
import time

from benchmarks.servers import decode_loops

STEPS_A_REQUEST = 200


class Rank:
    def __init__(self, rank, batch, steps_per_s, collectives, arrivals, *releases):
        """Rank 0 has the reading end of `arrivals`; each other rank has that of its release."""
        self._rank, self._batch, self._period_s = rank, batch, 1 / steps_per_s
        self._arrivals, self._releases = arrivals, releases
        self._due_s, self._late_s = time.monotonic(), []
        decode_loops.stand_in_for_dynamo()
        all_reduce = decode_loops.stand_in_for_process_group(rank, len(releases))["engine"]
        self._all_reduces = [all_reduce] * collectives
        self.loop = decode_loops.SglangLoop(self._forward, "cpu")

    def serve_batch(self):
        self.loop.admit(self._batch)
        for _ in range(STEPS_A_REQUEST):
            self.loop.step()

    def _forward(self):
        for all_reduce in self._all_reduces:
            all_reduce()
        if self._rank:
            os.write(self._arrivals, b".")
            os.read(self._releases[self._rank], 1)
            return
        for _ in self._releases[1:]:
            os.read(self._arrivals, 1)
        self._due_s += self._period_s
        time.sleep(max(self._due_s - time.monotonic(), 0))
        late_s = time.monotonic() - self._due_s
        self._late_s.append(late_s)
        if late_s > self._period_s / 10:
            self._due_s += late_s  # lost time stays lost
        for release in self._releases[1:]:
            os.write(release, b".")
        if select.select([sys.stdin], [], [], 0)[0]:
            self._report()

    def _report(self):
        sys.stdin.readline()
        late_s, self._late_s = self._late_s, []
        lost_s = sum(late for late in late_s if late > self._period_s / 10)
        report = {"steps": len(late_s), "pause_ms": max(late_s) * 1e3, "lost_ms": lost_s * 1e3}
        print(json.dumps(report), flush=True)


if __name__ == "__main__":
    # Real servers have imported these, so the probe does not pay for them.
    import array, ctypes, fcntl, inspect, mmap, signal, zlib  # noqa: E401, F401, I001

    numbers, sys.argv[1:] = map(int, sys.argv[1:]), ["eagle-v2"]
    this_rank = Rank(*numbers)
    this_rank.loop.run(this_rank.serve_batch)
