"""Time and memory of `specprof report` on one large trace.

python -m benchmarks.large_trace [--gigabytes 1] [--folder DIR]
python -m benchmarks.large_trace --nsight-steps 5000

The trace is what costs most for its size: graph replays, so nearly every event is a kernel that
must be kept, and one in eight is an all-reduce.
"""

from __future__ import annotations

import json
import sqlite3
import tempfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import click

from benchmarks.support.commands import measured

KERNELS_A_STEP = 1024
STEP_US = 12_000
NAMES = ["ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)"]
NAMES += [f"ampere_bf16_s16816gemm_bf16_64x64_ldg8_f2f_stages_{n}x5_tn" for n in range(7)]
EVENT = '{"ph": "X", "cat": "%s", "name": "%s", "pid": 1, "tid": 7, "ts": %d.125, "dur": %d.5, '
KERNEL_ARGUMENTS = (
    '"args": {"External id": 1, "queued": 0, "device": 0, "context": 1, "stream": 7, '
    '"correlation": %d, "registers per thread": 96, "shared memory": 41744, "blocks per SM": 0.22, '
    '"warps per SM": 3.77, "grid": [24, 1, 1], "block": [544, 1, 1], '
    '"est. achieved occupancy %%": 6}},\n'
)


def write_trace(path: Path, size_bytes: float) -> int:
    """Returns the number of kernels."""
    steps = 0
    with path.open("w") as file:
        file.write('{"distributedInfo": {"rank": 0, "world_size": 8}, "traceEvents": [\n')
        while file.tell() < size_bytes:
            steps += 1
            at_us = 10**12 + steps * STEP_US
            file.write(
                EVENT % ("user_annotation", "step[DECODE bs=8]", at_us, 90) + '"args": {}},\n'
            )
            file.write(EVENT % ("cuda_runtime", "cudaGraphLaunch", at_us + 1, 40))
            file.write(f'"args": {{"correlation": {steps}}}}},\n')
            for n in range(KERNELS_A_STEP):
                kernel = EVENT % ("kernel", NAMES[n % len(NAMES)], at_us + 100 + 11 * n, 9)
                file.write(kernel + KERNEL_ARGUMENTS % steps)
        file.write("{}]}\n")
    return steps * KERNELS_A_STEP


def write_nsight_export(path: Path, steps: int) -> int:
    """The same steps, with only the columns that are read. Returns the number of kernels."""
    starts_ns = [(step, step * STEP_US * 1000) for step in range(1, steps + 1)]
    kernels = (
        (ns + 100_000 + 11_000 * n, ns + 109_000 + 11_000 * n, step, n % len(NAMES))
        for step, ns in starts_ns
        for n in range(KERNELS_A_STEP)
    )
    tables: dict[str, Iterable[tuple[object, ...]]] = {
        "StringIds (id, value)": enumerate([*NAMES, "cudaGraphLaunch_v10000"]),
        "NVTX_EVENTS (start, end, text)": (
            (ns, ns + 90_000, "step[DECODE bs=8]") for _, ns in starts_ns
        ),
        "CUPTI_ACTIVITY_KIND_RUNTIME (start, end, correlationId, nameId)": (
            (ns + 1000, ns + 41_000, step, len(NAMES)) for step, ns in starts_ns
        ),
        "CUPTI_ACTIVITY_KIND_KERNEL (start, end, correlationId, demangledName)": kernels,
    }
    with closing(sqlite3.connect(path)) as db, db:
        for table, rows in tables.items():
            db.execute(f"CREATE TABLE {table}")
            db.executemany(f"INSERT INTO {table} VALUES (?{', ?' * table.count(',')})", rows)
    return steps * KERNELS_A_STEP


@click.command()
@click.option("--nsight-steps", default=0, help="Use an Nsight export of so many steps instead.")
@click.option("--gigabytes", default=1.0)
@click.option("--folder", type=click.Path(exists=True), help="Where the trace is kept meanwhile.")
def main(nsight_steps: int, gigabytes: float, folder: str | None) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path = Path(scratch, "trace")
        if nsight_steps:
            kernels = write_nsight_export(path, nsight_steps)
        else:
            kernels = write_trace(path, gigabytes * 1e9)
        gigabytes = path.stat().st_size / 1e9
        run = measured("report", path, "--json")
    if json.loads(run.output)["kernels"]["ranks"][0]["kernels"] != kernels:
        raise click.ClickException("the report did not count every kernel")
    print(f"{gigabytes:.2g} GB, {kernels:,} kernels: {run}")


if __name__ == "__main__":
    main()
