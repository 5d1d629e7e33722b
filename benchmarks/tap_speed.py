"""The tap's time for each kernel record. The target for decoding is 200 ns.

python -m benchmarks.tap_speed

The records are made up, and NVIDIA's own library walks them. All of this time is spent on the
probe's thread, without the GIL.
"""

from __future__ import annotations

import statistics
import time

from tests.support.cupti import FedTap, Work, nvidias_walker
from tests.support.traces import NCCL

TARGET_NS = 200
STEPS, KERNELS_A_STEP, KERNELS_A_LAYER = 20, 2400, 15  # as many as come between two polls
ROUNDS = 30


def kernel(number: int) -> Work:
    place = number % KERNELS_A_LAYER
    name = f"gemm_{number % 60}" if place else NCCL
    return Work(
        name, 4000 * number + 1, 4000 * number + 3900, 1 + number // KERNELS_A_STEP, graph=1
    )


def main() -> None:
    walker = nvidias_walker()
    fed, count = FedTap(walker), STEPS * KERNELS_A_STEP
    records = fed.records([kernel(number) for number in range(count)])
    fed.launch(STEPS)
    decoding_ns, summing_ns = [], []
    for _ in range(ROUNDS):
        fed.hand_over(records)
        began_ns = time.thread_time_ns()
        fed.decode()
        decoded_ns = time.thread_time_ns()
        sums = [fed.tap.sum_step([n, n, n + 1, n + 1], n > 0, False) for n in range(STEPS)]
        summing_ns.append((time.thread_time_ns() - decoded_ns) / count)
        decoding_ns.append((decoded_ns - began_ns) / count)
    decoding, summing = map(statistics.median, (decoding_ns, summing_ns))
    verdict = "met" if decoding < TARGET_NS else "MISSED"
    print(f"decoding: {decoding:.0f} ns a record (target {TARGET_NS}: {verdict})")
    print(f"summing:  {summing:.0f} ns a record")
    print(f"a step of {KERNELS_A_STEP:,} kernels puts {len(sums[-1]):,} bytes in the ring")


if __name__ == "__main__":
    main()
