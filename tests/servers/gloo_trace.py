"""Two gloo ranks that profile a few steps, marked as a burst marks them and as vLLM does."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.autograd.profiler import profile, record_function

STEPS, VERIFY_CALLS, DRAFT_CALLS = 4, 5, 2


def run(folder, rank):
    dist.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    hidden = torch.ones(64)
    with profile() as profiler:
        for step in range(STEPS):
            with record_function(f"specprof step {step}"):
                with (
                    record_function("execute_context_0(0)_generation_1(4)"),
                    record_function("specprof verify"),
                ):
                    for _ in range(VERIFY_CALLS):
                        dist.all_reduce(hidden)
                    dist.all_gather([hidden.clone(), hidden.clone()], hidden)
                with record_function("specprof draft"):
                    for _ in range(DRAFT_CALLS):
                        dist.all_reduce(hidden)
        dist.barrier()  # gloo's thread closes a call's event after the caller has gone on
    profiler.export_chrome_trace(str(folder / f"rank{rank}.json"))


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    child = os.fork()
    run(Path(sys.argv[1]), rank=int(child == 0))
    if child:
        os.waitpid(child, 0)
    os._exit(0)
